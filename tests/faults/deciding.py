"""The decisions, and their undoing. A fault must leave the old state or the new, and no file that nothing names."""

import shutil

import numpy as np

from tests.faults import routine
from tests.support.lab import fingerprint, without_times
from voxelkeep import Study

_DECIDED_BEFORE = 1


def _once(decide):
    """Makes an operation that decides, unless it was interrupted after its commit."""

    def operation(lab, path):
        study = Study(path)
        if [decision.undone for decision in study.decisions()] == [False] * _DECIDED_BEFORE:
            decide(lab, study)

    operation.__name__ = operation.__qualname__ = decide.__name__
    return operation


@_once
def move(lab, study):
    study.move("s1", 1, "s2")


@_once
def include(lab, study):
    study.include("s1", 2, runs=[1])


@_once
def remove_session(lab, study):
    study.remove_session("s1", 1)


@_once
def rename_subject(lab, study):
    study.rename_subject("s1", "s2")


@_once
def set_mask(lab, study):
    study.set_mask("s1", lab.root / "mask.npy")


@_once
def undo(lab, study):
    study.undo()


OPERATIONS = (move, include, remove_session, rename_subject, set_mask, undo)
enter = routine.enter


def prepare(lab):
    np.save(lab.root / "mask.npy", np.arange(lab.voxels) < 8)
    Study(shutil.copytree(lab.root / "template", lab.root / "decided")).exclude("s1", 2, runs=[1])


def lay_out(lab, folder):
    return shutil.copytree(lab.root / "decided", folder / "study")


def state(lab, path):
    study = Study(path)  # The next command.
    assert study.verify() == [] and study.unlisted_files().own == []
    # A temporary file in the study waits for the next update.
    files = [name for name in fingerprint(path) if name.startswith("subjects") and not name.endswith(".partial")]
    # A new subject passes over the number of a folder that an interrupted try has made.
    return without_times(study.status()), sorted(name.split("/", 2)[2] for name in files)


def recover(operation, lab, path):
    operation(lab, path)
    return state(lab, path)
