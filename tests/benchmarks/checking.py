"""The time that a session of NSD's size takes to check, with its targets made already."""

import shutil
import time

import numpy as np

from tests.benchmarks.measuring import print_row
from tests.benchmarks.simulated import NSD_VOXELS, TRIALS
from tests.support.nothing import add
from voxelkeep import Study
from voxelkeep.simulation.scenes import choose_scenes, scene_features


def _timed_check(study, subject, number):
    study.jobs.drain(lambda job: None)
    time.sleep(10)  # so that the last worker has left, and the start of a new one is timed too
    started = time.perf_counter()
    session = study.check(subject, number)
    return f"{time.perf_counter() - started:.1f} s", session.signal


def main(folder):
    shutil.rmtree(root := folder / "checking", ignore_errors=True)
    (root / "images").mkdir(parents=True)
    scenes = choose_scenes(TRIALS, seed=0)
    for scene in scenes:
        scene.draw().save(root / "images" / scene.file_name)
    random = np.random.default_rng(0)
    features = scene_features(scenes)
    responses = features @ random.normal(size=(features.shape[1], NSD_VOXELS))
    study = Study.create(root / "study", root / "images")

    def add_session(subject, number, shift=0):
        order = random.permutation(TRIALS)
        betas = 0.1 * responses[order] / responses.std() + random.normal(size=responses.shape)
        add(study, number, np.roll(betas, shift, 0), [scenes[row].file_name for row in order], subject, runs=12)

    add_session("learned", 1)
    study.update(model="linear")
    print_row("session", "time", "signal")
    for title, subject, number, shift in (
        ("a subject's first", "new", 1, 0),
        ("a first one that is shifted", "shifted", 1, 2),
        ("a later one, also with the model", "learned", 2, 0),
    ):
        add_session(subject, number, shift)
        print_row(title, *_timed_check(study, subject, number))
