import json
import os
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from tests.store.released import FIXTURES, contents
from tests.support.errors import refused
from tests.support.future_format import future_format
from tests.support.lab import fingerprint
from voxelkeep import Study
from voxelkeep.errors import WouldOverwrite
from voxelkeep.store import database


def test_todays_format_has_a_fixture():
    assert (FIXTURES / f"format-{database.FORMAT}.zip").exists()


@pytest.mark.parametrize("archive", sorted(FIXTURES.glob("*.zip")), ids=lambda path: path.stem)
def test_every_released_format_opens_whole(archive, tmp_path):
    study = Study.restore(archive, tmp_path / "study")
    assert study.verify() == []
    assert contents(study) == json.loads(archive.with_suffix(".json").read_text())
    study.report("s1", 3, tmp_path / "report.html")
    assert "Example retrievals" in (tmp_path / "report.html").read_text()


def test_the_migration_takes_earlier_reports_into_the_record(tmp_path):
    writer = Study.restore(FIXTURES / "format-0002.zip", tmp_path / "writer")
    for name in ("a.html", "b.pdf", "edited.html"):
        writer.report("s1", 1, writer.path / "reports" / name)
    shutil.unpack_archive(FIXTURES / "format-0002.zip", root := tmp_path / "study")
    reports = shutil.copytree(writer.path / "reports", root / "reports", dirs_exist_ok=True)
    (table := reports / "edited_tables/runs.csv").write_bytes(table.read_bytes() + b"my own row")
    os.utime(table, (0, time.time() + 3600))
    (reports / "mine.html").write_text("<!doctype html><title>s1: summary</title>")

    study = Study(root)
    study.report("s1", 2, reports / "a.html")
    with pytest.raises(WouldOverwrite):
        study.report("s1", 2, reports / "edited.html")
    study.remove_subject("s1")
    assert fingerprint(reports).keys() == {"edited_tables/runs.csv", "mine.html"}


def test_an_older_study_is_backed_up_then_migrated_and_a_newer_one_refused(learned, tmp_path, monkeypatch):
    before = learned.status()
    today = database.FORMAT
    with monkeypatch.context() as patch:
        for name, value in future_format(tmp_path / "migrations").items():
            patch.setattr(database, name, value)
        patch.setattr("importlib.metadata.version", lambda name: "7.1")
        assert Study(learned.path).status() == before
    with closing(sqlite3.connect(learned.path / f"old_formats/format-{today}.sqlite")) as kept:
        assert kept.execute("SELECT version_num, (SELECT count(*) FROM trial) FROM alembic_version").fetchall() == [
            (today, 1440)
        ]
    with refused("newer_format", r"format 9000.*Voxelkeep 7\.1"):
        Study(learned.path)
