import shutil

import pytest

from tests.support.lab import weights
from voxelkeep import Study
from voxelkeep.jobs import dispatch


@pytest.mark.usefixtures("full_fits")
def test_subjects_run_side_by_side_each_on_a_gpu_of_its_own(study, lab, tmp_path, monkeypatch):
    """The GPUs are only names here: each process trains on the CPU."""
    lab.add(study, 1)
    lab.add(study, 2, subject="s2")
    (one_by_one := Study(shutil.copytree(study.path, tmp_path / "copy"))).update(model="mlp")
    started = {}
    start = dispatch.start_module

    def noting(arguments, output, CUDA_VISIBLE_DEVICES):
        assert all(process.poll() is None for process in started.values())
        started[CUDA_VISIBLE_DEVICES] = start(arguments, output)
        return started[CUDA_VISIBLE_DEVICES]

    monkeypatch.setattr(dispatch, "visible_gpus", lambda: ["3", "5"])
    monkeypatch.setattr(dispatch, "start_module", noting)
    assert sum("trained on session" in line for line in study.update(model="mlp")) == 2
    assert list(started) == ["3", "5"] and weights(study) == weights(one_by_one)
