import json
import os
import shutil
import sqlite3
import time
from contextlib import closing

import numpy as np
import pytest
from nibabel.cifti2 import BrainModelAxis

from tests.store.released import FIXTURES, contents
from tests.support.errors import refused
from tests.support.future_format import future_format
from tests.support.lab import codes, fingerprint
from voxelkeep import Study
from voxelkeep.errors import WouldOverwrite
from voxelkeep.io.masks import Geometry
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
    for table in reports.glob("*/checksums.csv"):  # That release wrote none.
        table.unlink()
    (table := reports / "edited_tables/runs.csv").write_bytes(table.read_bytes() + b"my own row")
    os.utime(table, (0, time.time() + 3600))
    (reports / "mine.html").write_text("<!doctype html><title>s1: summary</title>")

    study = Study(root)
    study.report("s1", 2, reports / "a.html")
    with pytest.raises(WouldOverwrite):
        study.report("s1", 2, reports / "edited.html")
    study.remove_subject("s1")
    assert fingerprint(reports).keys() == {"edited_tables/runs.csv", "mine.html"}


def flag(code, message="Found."):
    return {"code": code, "message": message, "holds": True, "accepted": False}


def with_old_flags(root, columns, kept_for_undo):
    """Opens format 0002 with these flags in session 4's columns, and a decision that changed them from the others."""
    shutil.unpack_archive(FIXTURES / "format-0002.zip", root)
    with closing(sqlite3.connect(root / "study.sqlite")) as connection, connection:
        connection.row_factory = sqlite3.Row
        row = connection.execute("SELECT * FROM session WHERE number = 4").fetchone()
        records = {
            "check": {"model": "linear", "version": 1, "trials": 9, "two_way": 0.4},
            "evidence": {"signal": "unknown", "basis": "faint", "strength": 3, "trials": 9, "picture_trials": 9}
            | {"judged_with": [], "is_blocked": False},
            "imported": json.loads(row["imported"]),
            "quality": json.loads(row["quality"]),
        }

        def value(column, flags):
            return json.dumps(records[column] | {"flags": flags} if column in records else flags)

        for column, flags in columns.items():
            connection.execute(f'UPDATE session SET "{column}" = ? WHERE number = 4', [value(column, flags)])
        journal = {
            "changes": [["session", row["id"], column, value(column, old)] for column, old in kept_for_undo.items()],
            "new_sessions": [],
            "current_sessions": [row["id"]],
            "last_version": 99,
            "last_session": row["id"],
            "test_images_listed": None,
        }
        connection.execute(
            "INSERT INTO decision (time, user, what, reason, subjects, scans, undone, journal)"
            " VALUES ('2025-01-01 00:00:00', 'operator', 'Decided', '', '[1]', ?, 0, ?)",
            [json.dumps([row["scan"]]), json.dumps(journal)],
        )
    return Study(root)


def test_flags_from_the_old_columns_are_shown_and_their_acceptance_is_undone(tmp_path):
    scan, files, model = flag("ruined_run"), flag("other_subject"), flag("at_chance")
    columns = {"quality": [scan], "imported": [files], "check": [model], "accepted_flags": [model, scan, files]}
    study = with_old_flags(tmp_path, columns, kept_for_undo={"accepted_flags": []})
    session = study.session("s1", 4)
    assert [each.code for each in session.flags if each.accepted] == ["at_chance", "ruined_run", "other_subject"]
    nested = json.loads(session.model_dump_json())
    for record, expected in {"quality": scan, "imported": files, "check": model}.items():
        assert nested[record]["flags"] == [expected | {"fixes": [], "correction": None}]

    study.undo()
    session = study.session("s1", 4)
    assert session.state == "held" and not any(each.accepted for each in session.flags)
    assert codes(session)[:3] == ["at_chance", "ruined_run", "other_subject"]


@pytest.mark.parametrize(
    ("column", "code"),
    [("imported", "same_betas"), ("check", "at_chance"), ("evidence", "no_signal"), ("earlier_flags", "swapped_runs")],
)
def test_undo_brings_back_a_flag_that_an_older_format_kept(tmp_path, column, code):
    study = with_old_flags(tmp_path, {"evidence": []}, kept_for_undo={column: [flag(code)]})
    assert code not in codes(study.session("s1", 4))
    study.undo()
    session = study.session("s1", 4)
    assert (session.state, codes(session)[0]) == ("held", code)


def test_erasing_reaches_the_flags_of_an_older_format(tmp_path):
    named = [flag("other_subject", "The files' names say subject zelda.")]
    columns = dict.fromkeys(["imported", "accepted_flags", "earlier_flags"], named)
    study = with_old_flags(tmp_path, columns, kept_for_undo=columns)
    study.move("s1", 3, "zelda")
    study.remove_subject("zelda")
    assert b"zelda" not in (tmp_path / "study.sqlite").read_bytes()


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


def test_the_migration_reads_labels_spaces_and_ciftis_volume_from_what_was_stored(tmp_path):
    affine = np.diag([-2.0, 2, 2, 1])
    geometry = Geometry(brain_models=BrainModelAxis.from_mask(np.ones((2, 2, 2), bool), "thalamus_left", affine))
    names = ["sub-s1_ses-test01_task-a_space-fsLR_den-91k_bold.dtseries.nii", "sub-s1_ses-anat_space-T1w_mask.nii"]
    shutil.unpack_archive(FIXTURES / "format-0002.zip", root := tmp_path / "study")
    with closing(sqlite3.connect(root / "study.sqlite")) as connection, connection:
        (imported,) = connection.execute("SELECT imported FROM session WHERE number = 4").fetchone()
        imported = json.dumps(json.loads(imported) | {"sources": [[name, "0"] for name in names]})
        connection.execute("UPDATE session SET imported = ? WHERE number = 4", [imported])
        connection.execute("UPDATE subject SET geometry = ? WHERE id = 1", [geometry.to_bytes()])
    session = Study(root).session("s1", 4)
    assert (session.title, session.imported.space) == ("4 (test01)", "fsLR:den-91k")
    with closing(sqlite3.connect(root / "study.sqlite")) as connection:
        assert json.loads(*connection.execute("SELECT affine FROM subject WHERE id = 1").fetchone()) == affine.tolist()
