import errno
import shutil
import zipfile

import pytest

from tests.store.released import FIXTURES
from tests.support.damage import spoil, sql, zero_a_page
from tests.support.errors import refused
from tests.support.foreign import write
from tests.support.lab import fingerprint, weights
from voxelkeep import Study
from voxelkeep.errors import DamagedDatabase, Fix, VoxelkeepError, explain_failure
from voxelkeep.maintenance import backups
from voxelkeep.progress import Progress
from voxelkeep.views import Views
from voxelkeep_app.cli.main import run


def repacked(archive, out, change):
    """Copies an archive with valid checksums. `change` gives each member's content, or None to leave it out."""
    with zipfile.ZipFile(archive) as source, zipfile.ZipFile(out, "w") as target:
        for name in source.namelist():
            if (content := change(name, source.read(name))) is not None:
                target.writestr(name, content)
    return out


def test_a_backup_taken_during_an_update_restores_whole(learned, lab, tmp_path):
    lab.add(learned, 5, 6)
    archive = tmp_path / "backup.zip"
    learned.update(watcher=lambda job: job.results and not archive.exists() and learned.backup(archive))
    restored = Study.restore(archive, tmp_path / "restored")
    assert restored.verify() == []
    restored.update()
    assert weights(restored) == weights(learned)
    with refused("folder_not_empty"):
        Study.restore(archive, learned.path)


def test_a_backup_taken_during_a_pruning_is_whole(learned, tmp_path):
    def prune_once(tick):
        if tick.message.startswith("Saving") and len(weights(learned)) == 8:
            learned.prune(keep=1)

    assert learned.backup(tmp_path / "backup.zip", Progress(prune_once)).missing == []
    assert weights(Study.restore(tmp_path / "backup.zip", tmp_path / "restored")) == weights(learned)


def test_a_damaged_or_escaping_archive_restores_nothing(learned, tmp_path):
    learned.backup(archive := tmp_path / "backup.zip")
    content = bytearray(archive.read_bytes())
    content[len(content) // 2] ^= 1
    (flipped := tmp_path / "flipped.zip").write_bytes(content)
    content = bytearray(archive.read_bytes())
    content[-3] ^= 64  # Where its list of files begins.
    (misplaced := tmp_path / "misplaced.zip").write_bytes(content)
    with zipfile.ZipFile(archive, "a") as opened:
        opened.writestr("../escaped.txt", "")
    for bad, code in ((flipped, "damaged_backup"), (misplaced, "incomplete_file"), (archive, "damaged_backup")):
        with refused(code, "damaged"):
            Study.restore(bad, tmp_path / "into/restored")
    assert list((tmp_path / "into").iterdir()) == []
    assert learned.backup(misplaced, overwrite=True).is_whole


def test_restore_refuses_the_current_folder_before_it_begins(study, tmp_path, monkeypatch):
    study.backup(tmp_path / "backup.zip")
    (tmp_path / "new").mkdir()
    with monkeypatch.context() as patch, refused("folder_not_replaceable"):
        patch.chdir(tmp_path / "new")
        Study.restore("../backup.zip", ".")
    assert Study.restore(tmp_path / "backup.zip", tmp_path / "new").verify() == []


def test_restore_checks_the_database_and_every_hash(learned, tmp_path):
    learned.backup(good := tmp_path / "good.zip")
    zero_a_page(learned, "trial")
    database = (learned.path / "study.sqlite").read_bytes()
    for words, change in {
        "database is damaged": lambda name, data: database if name == "study.sqlite" else data,
        "has changed": lambda name, data: data + b"x" if "v3/rankings" in name else data,
        "is missing": lambda name, data: None if "sessions/2." in name else data,
    }.items():
        with refused("damaged_backup", f"nothing was restored.*{words}"):
            Study.restore(repacked(good, tmp_path / "bad.zip", change), tmp_path / "into/restored")
        assert list((tmp_path / "into").iterdir()) == []


@pytest.mark.parametrize(
    "damage",
    [lambda study: zero_a_page(study, "thumbnail"), lambda study: sql(study, "DELETE FROM trial WHERE number = 7")],
    ids=["a bad block", "lost rows"],
)
def test_a_damaged_database_never_takes_a_good_backups_place(learned, tmp_path, damage):
    learned.backup(tmp_path / "backups/nightly.zip")
    before = fingerprint(tmp_path / "backups")
    damage(learned)
    with refused("damaged_database", "No backup was made", fix=Fix("restore"), kind=DamagedDatabase):
        learned.backup(tmp_path / "backups/nightly.zip")
    assert fingerprint(tmp_path / "backups") == before


def test_an_archive_that_the_drive_garbles_never_takes_a_good_backups_place(learned, tmp_path, monkeypatch):
    learned.backup(tmp_path / "backups/nightly.zip")
    before = fingerprint(tmp_path / "backups")
    add_file = backups._add_file

    def garbling(archive, path, name):
        if "sessions/3." in name:
            return archive.writestr(name, path.read_bytes()[:-1])
        return add_file(archive, path, name)

    monkeypatch.setattr(backups, "_add_file", garbling)
    with refused("backup_unverified", kind=VoxelkeepError):
        learned.backup(tmp_path / "backups/nightly.zip")
    assert fingerprint(tmp_path / "backups") == before


def test_with_a_lost_file_the_rest_is_saved_and_both_commands_say_what_is_missing(learned, lab, tmp_path, capsys):
    spoil(learned, "subjects/1/sessions/2.*")
    archive = str(tmp_path / "backup.zip")
    folder = str(tmp_path / "restored")
    for arguments in (["backup", str(learned.path), "--out", archive], ["restore", archive, folder]):
        assert run(arguments) == 1
        printed = capsys.readouterr().out
        assert "not complete" in printed.casefold() and "the betas of s1, session 2" in printed
    restored = Study(folder)
    assert restored.status() == learned.status() and len(restored.verify()) == 1
    lab.add(restored, 2, replace=True)
    assert restored.verify() == []


def test_the_last_good_copy_of_a_file_is_carried_over_from_the_earlier_backup(learned, lab, tmp_path):
    shutil.copytree(lab.images, learned.path / "stimuli")
    learned.configure(images=learned.path / "stimuli", clip=shutil.copytree(lab.clip, learned.path / "clip"))
    learned.backup(tmp_path / "nightly.zip")
    lab.add(learned, 5)
    spoil(learned, "subjects/1/sessions/2.*")
    (learned.path / "stimuli" / lab.names[0]).unlink()
    (learned.path / "stimuli" / lab.names[1]).write_bytes((lab.images / lab.names[1]).read_bytes()[:200])
    shutil.rmtree(learned.path / "clip")
    saved = learned.backup(tmp_path / "nightly.zip")
    assert saved.is_whole and "earlier backup: the betas of s1, session 2, clip/" in saved.summary
    restored = Study.restore(tmp_path / "nightly.zip", tmp_path / "restored")
    assert restored.verify() == [] and restored.status() == learned.status()
    assert fingerprint(restored.path / "stimuli") == fingerprint(lab.images)
    assert fingerprint(restored.path / "clip") == fingerprint(lab.clip)


def test_backup_verify_and_restore_agree_about_a_lost_image(learned, lab, tmp_path):
    shutil.copytree(lab.images, learned.path / "raw")
    (learned.path / "stimuli").mkdir()
    for name in lab.names:  # As DataLad keeps them.
        (learned.path / "stimuli" / name).symlink_to(f"../raw/{name}")
    learned.configure(images=learned.path / "stimuli")
    (learned.path / "raw" / lab.names[0]).write_bytes(b"")
    lost = f"stimuli/{lab.names[0]}"
    saved = learned.backup(tmp_path / "backup.zip")
    assert (
        not saved.is_whole and lost in saved.summary and lost in Views(learned).describe_findings(learned.verify())[0]
    )
    assert run(["verify", str(learned.path)]) == 0
    restored = Study.restore(saved.path, tmp_path / "restored")
    assert restored.not_restored == [lost] and len(fingerprint(restored.path / "stimuli")) == len(lab.names) - 1


def test_a_lost_file_of_a_session_that_was_since_replaced_spoils_nothing(study, lab, tmp_path):
    lab.add(study, 1)
    spoil(study, "subjects/1/sessions/1.*")
    lab.add(study, 1, betas=1.001 * lab.sessions[1].betas, replace=True)
    saved = study.backup(tmp_path / "backup.zip")
    assert saved.is_whole and "no longer needed: the betas of s1, session 1 from before" in saved.summary
    assert run(["restore", str(saved.path), str(tmp_path / "restored")]) == 0
    assert run(["verify", str(study.path)]) == 0


def test_a_backup_replaces_only_an_earlier_one_of_the_same_study(learned, study, lab, tmp_path):
    with zipfile.ZipFile(tmp_path / "scans.zip", "w") as scans:
        scans.write(learned.path / "study.sqlite", "study.sqlite")
        scans.write(lab.betas(1), "betas.npy")
    shutil.copy(FIXTURES / "format-0001.zip", tmp_path / "released.zip")
    older = shutil.copy(learned.path / "study.sqlite", tmp_path / "older")
    lab.add(learned, 5)
    learned.backup(tmp_path / "later.zip")
    study.backup(tmp_path / "other.zip")
    shutil.copy(older, learned.path / "study.sqlite")
    for _ in range(3):  # Its history is now the longer one.
        learned.set_notes("s1", 1, "Work goes on.")
    refusals = {
        "scans": "edited outside this study",
        "other": "another study",
        "released": "another study",
        "later": "contains work",
    }
    for name, words in refusals.items():
        before = (tmp_path / f"{name}.zip").read_bytes()
        with refused("would_overwrite", words):
            learned.backup(tmp_path / f"{name}.zip")
        assert (tmp_path / f"{name}.zip").read_bytes() == before
    assert learned.backup(tmp_path / "other.zip", overwrite=True).is_whole
    cut_short = write(tmp_path / "cut.zip", (tmp_path / "later.zip").read_bytes()[:9000])
    with refused("would_overwrite", "edited outside this study"):
        learned.backup(cut_short)
    assert learned.backup(cut_short, overwrite=True).is_whole


def test_a_disk_that_fills_during_the_last_check_is_named_as_the_cause(study, tmp_path, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    study.backup(archive := tmp_path / "backup.zip")
    before = archive.read_bytes()
    monkeypatch.setattr(backups, "_read_back", lambda *_: monkeypatch.setattr(shutil, "copyfileobj", no_room))
    with pytest.raises(OSError) as failure:
        study.backup(archive)
    assert explain_failure(failure.value).code == "disk_full" and archive.read_bytes() == before


def test_a_removal_lets_a_backup_lose_that_subjects_work_and_nobody_elses(study, lab, tmp_path):
    nightly = tmp_path / "nightly.zip"
    lab.add(study, 1)
    study.backup(tmp_path / "monday.zip")
    lab.add(study, 2, subject="second")
    study.backup(nightly)
    restored = Study.restore(tmp_path / "monday.zip", tmp_path / "restored")
    lab.add(restored, 3, 4, subject="pilot")  # Who gets the id that `second` has in the other copy.
    restored.remove_subject("pilot")
    with refused("would_overwrite", "contains work"):
        restored.backup(nightly)
    study.remove_subject("second")
    assert study.backup(nightly).is_whole


def test_images_among_the_studys_own_files_are_saved_once(learned, lab, tmp_path):
    shutil.copytree(lab.images, learned.path / "galleries")
    learned.add_gallery("here", learned.path / "galleries")
    names = zipfile.ZipFile(learned.backup(tmp_path / "backup.zip").path).namelist()
    assert len(names) == len(set(names)) and f"galleries/{lab.names[0]}" in names
