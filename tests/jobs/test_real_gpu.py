"""What a pretend device cannot show: real kernels, their rounding, and a real lack of memory."""

import os
import shutil
import subprocess
import sys

import pytest
import torch
from PIL import Image

from tests.support.lab import model, weights
from voxelkeep import Study
from voxelkeep.jobs import dispatch
from voxelkeep.tasks import running, update
from voxelkeep.vision.clip import Clip

pytestmark = pytest.mark.gpu


@pytest.fixture
def two_sessions(full_lab, tmp_path):
    study = full_lab.study(tmp_path / "study")
    full_lab.add(study, 1, 2)
    study.create_model("s1", "dft", "dft")
    return study


def copy_of(study, path):
    return Study(shutil.copytree(study.path, path))


def test_an_update_scores_like_the_cpus_and_twice_the_same(two_sessions, tmp_path, monkeypatch):
    on_cpu, again = (copy_of(two_sessions, tmp_path / name) for name in ("cpu", "again"))
    on_cpu.update()
    monkeypatch.delenv("VOXELKEEP_DEVICE")
    assert not [line for line in two_sessions.update() if line.startswith("Warning")]
    again.update()
    for name in ("linear", "mlp", "dft"):
        ours, expected = (model(study, name).active for study in (two_sessions, on_cpu))
        assert ours.device.startswith("CUDA") and expected.device.startswith("CPU")
        assert ours.brain_to_image.two_way == pytest.approx(expected.brain_to_image.two_way, abs=0.01)
    assert weights(two_sessions) == weights(again)


def test_a_version_from_the_gpu_is_a_parent_on_the_cpu(two_sessions, full_lab, monkeypatch):
    monkeypatch.delenv("VOXELKEEP_DEVICE")
    two_sessions.update()
    monkeypatch.setenv("VOXELKEEP_DEVICE", "cpu")
    full_lab.add(two_sessions, 3)
    two_sessions.update()
    active = model(two_sessions, "mlp").active
    assert active.sessions == [1, 2, 3] and active.device.startswith("CPU") and active.brain_to_image.two_way > 0.7


def test_a_gpu_that_runs_out_of_memory_leaves_the_work_to_the_cpu(two_sessions, monkeypatch):
    monkeypatch.delenv("VOXELKEEP_DEVICE")
    run_update_task = update.run_update_task

    def with_no_memory_left(*arguments):
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(0.0)
        return run_update_task(*arguments)

    monkeypatch.setattr(running, "run_update_task", with_no_memory_left)
    try:
        job = two_sessions.jobs.wait(two_sessions.start_update(model="linear"))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    active = model(two_sessions, "linear").active
    assert job.message.startswith("Done. Warning:") and active.sessions == [1, 2] and active.device.startswith("CPU")


def test_subjects_side_by_side_train_in_processes_on_the_gpu(two_sessions, full_lab, monkeypatch):
    monkeypatch.delenv("VOXELKEEP_DEVICE")
    uuid = torch.cuda.get_device_properties(0).uuid
    monkeypatch.setattr(dispatch, "visible_gpus", lambda: ["0", f"GPU-{uuid}"])  # Two names for the one card.
    full_lab.add(two_sessions, 3, subject="s2")
    two_sessions.update(model="linear")
    assert all(model(two_sessions, "linear", subject).active.device.startswith("CUDA") for subject in ("s1", "s2"))


def test_clips_targets_are_the_cpus(lab):
    images = [Image.open(lab.images / name) for name in lab.names[:16]]
    expected = Clip(lab.clip, torch.device("cpu")).targets(images)
    for kind, targets in Clip(lab.clip, torch.device("cuda")).targets(images).items():
        assert (targets - expected[kind]).norm() < 0.002 * expected[kind].norm()


_TRAIN_ON_THE_CPU = """
import numpy as np, torch
from voxelkeep.learning import ContinualNetwork
random = np.random.default_rng(0)
ContinualNetwork(device="cpu").fit(random.normal(size=(200, 50)), random.normal(size=(200, 20)))
assert torch.cuda.is_available() and not torch.cuda.is_initialized()
"""


def test_training_on_the_cpu_opens_no_gpu():
    environment = {name: value for name, value in os.environ.items() if name != "VOXELKEEP_DEVICE"}
    subprocess.run([sys.executable, "-c", _TRAIN_ON_THE_CPU], env=environment, check=True)
