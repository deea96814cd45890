"""Makes the studies from which `routine` starts. It runs as a script, with the code of either release on the path.

Its arguments are the folder of inputs, a name for the studies, and the sessions after which a copy is kept.
"""

import os
import shutil
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

from tests.benchmarks.measuring import worker_in_this_process
from voxelkeep import Study
from voxelkeep.vision.clip import Clip

_REALLY_EMBEDDED = 128


def colours(images):
    """Each image's mean colours on a grid of 4 x 4, centred, as images x 48."""
    small = [np.asarray(image.resize((4, 4), Image.Resampling.BOX), np.float32).ravel() for image in images]
    return np.stack(small) / 128 - 1


def copy_study(source, target):
    """Copies a study. The files that are written only once are linked."""

    def copy(old, new):
        (os.link if old.endswith((".h5", ".npz", ".safetensors")) else shutil.copy)(old, new)

    shutil.rmtree(target, ignore_errors=True)
    return shutil.copytree(source, target, copy_function=copy)


def _imitation_of_clip(folder):
    """A regression from colours to CLIP's targets, plus noise. CLIP itself would take ten minutes for the history."""
    real, fits = Clip.targets, {}

    def design(images):
        return torch.nn.functional.pad(torch.from_numpy(colours(images)), (0, 1), value=1)

    def targets(clip, images, **options):
        if not fits:
            sample = [Image.open(path) for path in sorted(folder.iterdir())[:_REALLY_EMBEDDED]]
            known = design(sample)
            for kind, values in real(clip, sample, **options).items():
                weights = torch.tensordot(known.pinverse(), values, 1)
                fits[kind] = weights, (values - torch.tensordot(known, weights, 1)).std(0)
        made = {kind: torch.tensordot(design(images), fits[kind][0], 1) for kind in ("layered", "class")}
        return {kind: values + fits[kind][1] * torch.randn_like(values) for kind, values in made.items()}

    return patch.object(Clip, "targets", targets)


def main(folder, name, *stops):
    folder = Path(folder)
    study = Study.create(folder / f"{name}-growing", folder / "images")
    with worker_in_this_process(), _imitation_of_clip(folder / "images"):
        for number in range(1, int(stops[-1]) + 1):
            study.add_session("s", number, folder / f"history-{number}.npy", folder / f"history-{number}.csv")
            if str(number) in stops:
                study.update(together=True)
                copy_study(study.path, folder / f"{name}-{number}")
    shutil.rmtree(study.path)


if __name__ == "__main__":
    main(*sys.argv[1:])
