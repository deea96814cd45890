"""The operations of a lab's day. After a fault, doing one again must give what an undisturbed run gives."""

import shutil
import sqlite3
from contextlib import closing

from tests.support.future_format import future_format
from tests.support.lab import fingerprint, without_times
from voxelkeep import Study
from voxelkeep.errors import InputError
from voxelkeep.store import database
from voxelkeep.store.layout import DATABASE


def add(lab, path):
    try:
        lab.add(Study(path), 3)
    except InputError as error:  # It was interrupted after its commit.
        assert error.code == "session_exists" and "session 3" in error.message


def update(lab, path):
    Study(path).update()


def report(lab, path):
    Study(path).report("s1", 1, path.parent / "out/report.html")


def migration(lab, path):
    vars(database).update(lab.future)
    Study(path)


OPERATIONS = (add, update, report, migration)


def prepare(lab):
    lab.future = future_format(lab.root / "migrations")
    warm = lab.study(lab.root / "warm")  # Fills the user's cache, so that no child has to load CLIP.
    lab.add(warm, 1, 2, 3)
    warm.update()
    study = lab.study(lab.root / "template")
    lab.add(study, 1)
    study.update()
    lab.add(study, 2)


def lay_out(lab, folder):
    return shutil.copytree(lab.root / "template", folder / "study")


def enter(path):
    """A child process needs no settings of its own."""


def state(lab, path):
    """An update keeps its finished steps, so these operations have more states than an old and a new one."""


def outcome(path):
    """Everything that an undisturbed run and a recovered one must share."""
    study = Study(path)
    assert study.verify() == []
    study.jobs.wait(study.start_update("s1", "linear"))  # Any next update clears leftovers.
    files = {name: digest for name, digest in fingerprint(path).items() if name.startswith(("subjects", "targets"))}
    assert not [left for pattern in ("*.partial*", "*voxelkeep-*") for left in path.parent.rglob(pattern)]
    with closing(sqlite3.connect(path / DATABASE)) as connection:
        schema = connection.execute("SELECT name, sql FROM sqlite_master ORDER BY name").fetchall()
    tables = {name: digest for name, digest in fingerprint(path.parent / "out").items() if name.endswith(".csv")}
    page = [page.read_text().count("<img") for page in path.parent.glob("out/*.html")]
    return without_times(study.status()), files, schema, tables, page


def recover(operation, lab, path):
    if operation is migration:
        vars(database).update(lab.future)
    assert Study(path).verify() == []
    operation(lab, path)
    return outcome(path)
