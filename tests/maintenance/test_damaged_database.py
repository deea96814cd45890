import shutil

import pytest

from tests.support.damage import sql, zero_a_page
from tests.support.errors import refused
from tests.support.lab import fingerprint
from voxelkeep import Study
from voxelkeep.errors import DamagedDatabase, Fix
from voxelkeep_app.cli.main import run


def contents(study):
    return {name: digest for name, digest in fingerprint(study.path).items() if not name.startswith(".voxelkeep")}


@pytest.mark.parametrize("table", ["trial", "thumbnail", "ix_job_state"])
def test_no_command_writes_to_it_and_each_names_the_fix(learned, lab, capsys, table):
    lab.add(learned, 5)
    zero_a_page(learned, table)
    before = contents(learned)
    where = ["--subject", "s1", "--session", "1"]
    for command, *options in (
        ["update"],
        ["add", "--subject", "s1", "--session", "6", "--betas", lab.betas(6), "--trials", lab.table(6)],
        ["exclude", *where],
        ["note", *where, "text"],
        ["settings", "inbox_updates=true"],
        ["prune", "--keep", "0"],
        ["remove-subject", "--subject", "s1", "--yes"],
        ["verify"],
    ):
        for marker in learned.path.glob(".voxelkeep-*"):  # Each command has to find the damage by itself.
            marker.unlink()
        assert run([command, str(learned.path), *map(str, options)]) == 1, command
        assert "Restore your latest backup" in "".join(capsys.readouterr()), command
        assert contents(learned) == before, command


def test_what_one_process_finds_stops_the_others_until_a_sound_database_is_back(learned, tmp_path):
    learned.set_notes("s1", 1, "This window has written before.")
    sound = shutil.copy(learned.path / "study.sqlite", tmp_path)
    sql(learned, "DELETE FROM trial WHERE session_id = 2 AND number = 7")
    assert "session 2 of s1 lacks some of its trials" in Study(learned.path).verify()[0].message
    with pytest.raises(DamagedDatabase):
        learned.set_notes("s1", 1, "refused")
    assert learned.session("s1", 1).notes == "This window has written before."
    shutil.copy(sound, learned.path)
    learned.set_notes("s1", 1, "taken")
    assert learned.verify() == [] and not list(learned.path.glob(".voxelkeep-*"))


def test_a_job_that_was_queued_before_the_damage_does_not_run(learned, lab, monkeypatch, worker_process):
    lab.add(learned, 5)
    with monkeypatch.context() as patch:
        patch.setattr(learned.jobs, "resume", lambda: None)
        job = learned.start_update()
    zero_a_page(learned, "thumbnail")
    before = contents(learned)
    with pytest.raises(DamagedDatabase):
        learned.jobs.wait(job)
    assert contents(learned) == before


@pytest.mark.parametrize("content", [b"", b"not a database" * 100], ids=["emptied", "overwritten"])
def test_a_database_that_cannot_be_opened_names_the_fix(study, content):
    (study.path / "study.sqlite").write_bytes(content)
    with refused("damaged_database", fix=Fix("restore"), kind=DamagedDatabase):
        Study(study.path)


@pytest.mark.parametrize(
    ("table", "change"),
    [
        ("study", "settings = 'x' || settings"),
        ("study", "settings = replace(settings, 'inbox', 'inbax')"),
        ("target_file", "images = 'x' || images"),
        ("version", "by_session = 'x' || by_session"),
        ("job", "arguments = 'x' || arguments"),
        ("event", "time = 'x' || time"),
        ("trial", "image_name = CAST(x'ff' AS TEXT)"),
    ],
)
def test_a_value_that_cannot_be_read_is_damage(learned, tmp_path, table, change):
    sql(learned, f"UPDATE {table} SET {change} WHERE rowid = 1")
    with refused("damaged_database", "a row cannot be read", kind=DamagedDatabase):
        Study(learned.path).set_notes("s1", 1, "refused")
    with refused("damaged_database", "No backup was made", kind=DamagedDatabase):
        learned.backup(tmp_path / "backup.zip")


def test_a_command_that_only_reads_names_the_fix_too(study):
    sql(study, "UPDATE study SET settings = 'x' || settings")
    with refused("damaged_database", fix=Fix("restore"), kind=DamagedDatabase):
        study.status()
