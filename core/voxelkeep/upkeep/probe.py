"""Prints what a worker process would train on, for `voxelkeep doctor`."""

import json
import os
import warnings

import torch

from voxelkeep.tasks.loading import this_device

if __name__ == "__main__":
    with warnings.catch_warnings(record=True) as caught:  # torch warns of a driver that it cannot use.
        warnings.simplefilter("always")
        name = this_device().name
    facts = {
        "name": name,
        "is_kept_off": os.environ.get("VOXELKEEP_DEVICE") == "cpu",
        "cuda_build": torch.version.cuda,
        "warning": " ".join(str(warning.message) for warning in caught),
    }
    print(json.dumps(facts))
