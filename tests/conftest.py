import os
import shutil
import threading
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.lab import Lab, start_worker_thread, write_tiny_clip
from voxelkeep import Study
from voxelkeep.jobs.launcher import Launcher

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
settings.register_profile(
    "seeded", derandomize=True, max_examples=25, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_start_process = Launcher._start


def pytest_collection_modifyitems(items):
    """Real data comes first, so that one process embeds its pictures. Other long tests must not come last."""
    items.sort(key=lambda item: ("data" not in item.fixturenames, item.path.parent.name not in ("compute", "faults")))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """Workers run as threads, to load torch once. `worker_process` brings the real ones back."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VOXELKEEP_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("VOXELKEEP_DEVICE", "cpu")
        patch.setattr(Launcher, "_start", start_worker_thread)
        yield


@pytest.fixture(autouse=True)
def _no_worker_left_behind():
    yield
    for thread in threading.enumerate():
        if thread.name == "worker":
            thread.join(120)
            if thread.is_alive():  # Left alone, it would slow down and fail every later test.
                for job in (jobs := Study(thread.store.root).jobs).recent():
                    jobs.cancel(job.id)
                pytest.fail("a job is still running")


@pytest.fixture
def worker_process(monkeypatch):
    monkeypatch.setattr(Launcher, "_start", _start_process)


@pytest.fixture
def no_worker(monkeypatch):
    monkeypatch.setattr(Launcher, "_start", lambda launcher: None)


@pytest.fixture
def data(tmp_path_factory, worker_id, monkeypatch):
    """The folder of real data. All processes of a run share one cache for it, so CLIP embeds each picture once."""
    if not (folder := os.environ.get("VOXELKEEP_DATA")):
        pytest.skip("VOXELKEEP_DATA does not name the folder of real data")
    if worker_id != "master":
        monkeypatch.setenv("VOXELKEEP_CACHE", str(tmp_path_factory.getbasetemp().parent / "cache"))
    return Path(folder)


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    root = tmp_path_factory.mktemp("lab")
    return Lab(root, write_tiny_clip(root / "clip"))


@pytest.fixture
def study(lab, tmp_path):
    return lab.study(tmp_path / "study")


@pytest.fixture(scope="session")
def _learned_once(lab, tmp_path_factory):
    study = lab.study(tmp_path_factory.mktemp("learned") / "study")
    lab.add(study, 1, 2, 3, 4)
    study.update()
    return study.path


@pytest.fixture
def learned(_learned_once, tmp_path):
    """A study whose subject s1 has learned four sessions."""
    return Study(shutil.copytree(_learned_once, tmp_path / "learned"))
