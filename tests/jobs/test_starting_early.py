"""Work that is done before a scan: a worker that stands by, and images that are embedded ahead."""

import shutil
import threading
import time

import psutil
import pytest

from tests.support.errors import refused
from tests.support.lab import model
from voxelkeep import Study, processes
from voxelkeep.vision.clip import Clip


def workers_of(study):
    found = psutil.process_iter(["cmdline"])
    return [process for process in found if str(study.path) in (process.info["cmdline"] or ())]


def test_a_worker_that_stands_by_takes_the_job_and_is_replaced_until_it_is_dismissed(study, lab, worker_process):
    lab.add(study, 1)
    study.jobs.keep_warm()
    (first,) = workers_of(study)
    assert study.update(model="linear")
    while not (later := set(workers_of(study)) - {first}):
        time.sleep(0.05)
    assert not first.is_running()
    (second,) = later
    second.kill()  # As the system may, when memory is short.
    assert study.update(model="mlp")
    study.jobs.keep_warm(False)
    _, alive = psutil.wait_procs(workers_of(study), timeout=120)
    assert not alive and not workers_of(study)


@pytest.fixture
def embedded(tmp_path, monkeypatch):
    """Starts with an empty cache, and collects every image that CLIP embeds."""
    monkeypatch.setenv("VOXELKEEP_CACHE", str(tmp_path / "cache"))
    seen, targets = [], Clip.targets
    monkeypatch.setattr(
        Clip, "targets", lambda clip, images, **how: seen.extend(images) or targets(clip, images, **how)
    )
    return seen


def test_prepared_images_are_not_embedded_again(study, lab, embedded):
    assert study.prepare_images(lab.test_list) == ["Prepared 20 images."] and len(embedded) == 20
    assert study.prepare_images() == ["Prepared 100 images."] and len(embedded) == 100
    lab.add(study, 1)
    study.update(model="linear")
    assert len(embedded) == 100 and model(study, "linear").active.sessions == [1]


def test_preparing_names_an_unreadable_image_and_refuses_a_missing_one(lab, tmp_path, embedded):
    images = shutil.copytree(lab.images, tmp_path / "images")
    (images / "broken.png").write_text("no image")
    study = Study.create(tmp_path / "study", images, clip=lab.clip)
    done, warning = study.prepare_images()
    assert done == "Prepared 100 images." and "broken.png" in warning
    (tmp_path / "list.txt").write_text("absent.png")
    with refused("missing_images"):
        study.prepare_images(tmp_path / "list.txt")


def test_preparing_is_refused_if_nothing_can_be_saved(study, tmp_path, embedded):
    (tmp_path / "cache").write_text("a file in place of the folder")
    with refused("cache_not_writable"):
        study.prepare_images()


def test_computing_ahead_keeps_the_order_and_holds_few_results():
    started, threads = [], threading.active_count()
    results = processes.computed_ahead(lambda item: started.append(item) or -item, range(100))
    assert next(results) == 0 and len(started) < 10
    assert list(results) == [-item for item in range(1, 100)] and threading.active_count() <= threads


@pytest.mark.parametrize(("choice", "visible"), [("cpu", ""), ("auto", "3")])
def test_a_worker_that_may_not_use_a_gpu_hides_it(monkeypatch, choice, visible):
    monkeypatch.setenv("VOXELKEEP_DEVICE", choice)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    processes.hide_forbidden_gpus()
    assert processes.os.environ["CUDA_VISIBLE_DEVICES"] == visible
