"""The operations that copy or delete. A fault must leave the old state or the new, and no hidden copy of any data.

The state is that of a whole folder: the study, the backups, the place for temporary files, and the user's cache.
"""

import os
import shutil
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from tests.support import withdrawing
from tests.support.foreign import NAMES, ForeignFiles
from tests.support.lab import fingerprint, without_times
from voxelkeep import Study
from voxelkeep.errors import InputError


def backup(lab, path):
    Study(path).backup(path.parent / "backups/nightly.zip")


def restore(lab, path):
    if not (path.parent / "restored").exists():
        Study.restore(path.parent / "backups/nightly.zip", path.parent / "restored")
    else:  # It was interrupted after its last rename. A restore beside it clears the empty draft.
        Study.restore(path.parent / "backups/nightly.zip", path.parent / "another")
        shutil.rmtree(path.parent / "another")


def prune(lab, path):
    Study(path).prune(keep=0)


def remove_subject(lab, path):
    try:
        Study(path).remove_subject(withdrawing.NAME)
    except InputError as error:  # It was interrupted after its commit.
        assert error.code == "unknown_subject"


def remove_gallery(lab, path):
    try:
        Study(path).remove_gallery("three")
    except InputError as error:
        assert error.code == "unknown_gallery"


OPERATIONS = (backup, restore, prune, remove_subject, remove_gallery)


def enter(path):
    os.environ["VOXELKEEP_CACHE"] = str(path.parent / "user cache")
    tempfile.tempdir = str(path.parent / "temporary")


def prepare(lab):
    template = lab.root / "upkeep"
    (template / "temporary").mkdir(parents=True)
    enter(template / "study")
    study, lab.traces = withdrawing.study_of_two(template, lab.clip)
    np.save(lab.root / "tokens.npy", np.eye(32)[:3])
    study.add_gallery("three", embeddings=lab.root / "tokens.npy")
    study.backup(template / "backups/nightly.zip")
    study.exclude("s1", 2, trials=[1])
    study.update()
    ForeignFiles().plant_everywhere(study.path)


def lay_out(lab, folder):
    shutil.copytree(lab.root / "upkeep", folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("images"))
    return folder / "study"


def _summary(path):
    study = Study(path)  # The next command.
    assert study.verify() == []
    return without_times(study.status()), study.galleries()


def _backup_summary(archive):
    with tempfile.TemporaryDirectory() as folder:
        return _summary(Study.restore(archive, Path(folder, "study")).path), zipfile.ZipFile(archive).namelist()


def _is_in_plain_sight(name):
    """A killed restore leaves a folder whose name says so, until the next restore or backup there."""
    return name.startswith("voxelkeep-unfinished-")


def state(lab, path):
    folder = path.parent
    studies = {place.name: _summary(place) for place in (path, folder / "restored") if place.exists()}
    # A temporary file in the study waits for the next update. `copies` shows that it holds nobody's data.
    files = {
        name: None if name.endswith(("study.sqlite", ".zip")) else digest
        for name, digest in fingerprint(folder).items()
        if not (_is_in_plain_sight(name) or (name.startswith("study/") and name.endswith((".partial", "-journal"))))
    }
    copies = [
        name
        for name in withdrawing.files_with(lab.traces[1:], folder)
        if not (_is_in_plain_sight(name) or name == "study/study.sqlite-journal")
    ]
    return studies, files, copies, _backup_summary(folder / "backups/nightly.zip")


def recover(operation, lab, path):
    operation(lab, path)
    assert {found.name for found in path.parent.rglob("*voxelkeep-*")} <= set(NAMES)
    if operation is remove_subject:
        left = withdrawing.files_with(lab.traces, path)
        assert not left, f"traces are left in {left}"
    return state(lab, path)
