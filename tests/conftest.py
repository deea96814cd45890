import gc
import os
import shutil
import threading
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.brief_fits import are_brief, fits
from tests.support.lab import Lab, start_worker_thread, write_tiny_clip
from tests.support.remembering import remember_images
from voxelkeep import Study
from voxelkeep.jobs.launcher import Launcher

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
settings.register_profile(
    "seeded", derandomize=True, max_examples=25, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_start_process = Launcher._start
_keep_warm = Launcher.keep_warm
_NOT_ABOUT_SCORES = (
    "cli",
    "decisions",
    "experiments",
    "faults",
    "gui",
    "inbox",
    "jobs",
    "maintenance",
    "searches",
)


def pytest_collection_modifyitems(items):
    """Real data comes first, so that one process embeds its pictures. Other long tests must not come last."""
    items.sort(key=lambda item: ("data" not in item.fixturenames, item.path.parent.name not in ("jobs", "faults")))


def pytest_collection_finish():
    """Keeps the garbage collector from walking through torch and the other modules again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """Workers run as threads, to load torch once. `worker_process` brings the real ones back."""
    with pytest.MonkeyPatch.context() as patch, fits(brief=True):
        patch.setenv("VOXELKEEP_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("VOXELKEEP_DEVICE", "cpu")
        patch.setattr(Launcher, "_start", start_worker_thread)
        patch.setattr(Launcher, "keep_warm", lambda launcher, is_wanted: None)
        remember_images(patch)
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
    monkeypatch.setattr(Launcher, "keep_warm", _keep_warm)


@pytest.fixture
def full_fits():
    with fits(brief=False):
        yield


@pytest.fixture
def no_worker(monkeypatch):
    monkeypatch.setattr(Launcher, "_start", lambda launcher: None)


@pytest.fixture
def data(tmp_path_factory, worker_id, monkeypatch, full_fits):
    """The folder of real data. All processes of a run share one cache for it, so CLIP embeds each picture once."""
    if not (folder := os.environ.get("VOXELKEEP_DATA")):
        pytest.skip("VOXELKEEP_DATA does not name the folder of real data")
    if worker_id != "master":
        monkeypatch.setenv("VOXELKEEP_CACHE", str(tmp_path_factory.getbasetemp().parent / "cache"))
    return Path(folder)


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    return write_tiny_clip(tmp_path_factory.mktemp("clip") / "clip")


@pytest.fixture(scope="session")
def full_lab(tiny_clip, tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("lab"), tiny_clip)


@pytest.fixture(scope="session")
def small_lab(tiny_clip, tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("lab"), tiny_clip, image_count=100, voxels=48, trials=120)


@pytest.fixture
def lab(request):
    """The simulated lab. Tests that are not about scores get a small one, unless they use `full_lab`."""
    needs_scores = request.path.parent.name not in _NOT_ABOUT_SCORES or "full_lab" in request.fixturenames
    return request.getfixturevalue("full_lab" if needs_scores else "small_lab")


@pytest.fixture
def study(lab, tmp_path):
    return lab.study(tmp_path / "study")


@pytest.fixture(scope="session")
def learned_once(tmp_path_factory):
    """Gives the path of a study whose subject s1 has learned four of a lab's sessions. Change only a copy."""
    paths = {}

    def path_for(lab):
        key = (lab.root, are_brief())
        if key not in paths:
            study = lab.study(tmp_path_factory.mktemp("learned") / "study")
            lab.add(study, 1, 2, 3, 4)
            study.update()
            paths[key] = study.path
        return paths[key]

    return path_for


@pytest.fixture
def learned(learned_once, lab, tmp_path):
    """A study whose subject s1 has learned four sessions."""
    return Study(shutil.copytree(learned_once(lab), tmp_path / "learned"))
