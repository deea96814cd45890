import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.support.damage import spoil, sql
from tests.support.errors import refused
from tests.support.foreign import write
from tests.support.lab import fingerprint
from tests.support.withdrawing import NAME, draw_images, files_with, study_of_two, write_session
from voxelkeep import Study
from voxelkeep.errors import VoxelkeepError
from voxelkeep.maintenance import erasing
from voxelkeep.store.database import Store


@pytest.fixture(scope="module")
def _two_once(tiny_clip, tmp_path_factory):
    root = tmp_path_factory.mktemp("two")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VOXELKEEP_CACHE", str(root / "user cache"))
        _, traces = study_of_two(root, tiny_clip)
    return root, traces


@pytest.fixture
def two(_two_once, tmp_path, monkeypatch):
    root, traces = _two_once
    shutil.copytree(root, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("VOXELKEEP_CACHE", str(tmp_path / "user cache"))
    study = Study(tmp_path / "study")
    study.configure(images=tmp_path / "images")
    return study, traces


def look(study):
    study.poll_inbox()
    study.poll_inbox()
    study.jobs.drain(lambda job: None)
    return [subject.id for subject in study.status().subjects]


def test_a_removed_subject_leaves_nothing_behind(learned, lab):
    before = learned.status()
    name = "withdrawn77"
    (place := learned.path / f"inbox/sub-{name}/ses-1").mkdir(parents=True)
    for path in (lab.betas(5), lab.table(5)):
        shutil.copy(path, place)
    learned.configure(inbox_reports=True)
    learned.jobs.wait(*learned.poll_inbox(), *learned.poll_inbox())
    learned.update()
    learned.set_notes(name, 1, "private remark")
    learned.retrieve(name, 1, 1, k=30)
    learned.remove_subject(name)
    assert files_with([name.encode(), b"private remark", lab.sessions[5].betas[0].tobytes()], learned.path) == []
    assert not (learned.path / "subjects/2").exists() and not (learned.path / "cache/2").exists()
    assert learned.status() == before and learned.verify() == []


def test_their_inbox_folders_go_at_any_depth_and_nobody_elses(two):
    study, traces = two
    inbox = study.path / "inbox"
    write(inbox / f"sub-{NAME.lower()}/ses-2/betas.npy")
    write(inbox / f"sub-{NAME}_ses-3.zip")
    write(inbox / f"2026-03-01/sub-{NAME}0/notes.txt")
    spoil(study, "subjects/1/sessions/*")
    study.remove_subject(NAME)
    assert files_with(traces, study.path) == [f"inbox/2026-03-01/sub-{NAME}0{end}" for end in ("", "/notes.txt")]
    assert sorted(path.name for path in inbox.glob("sub-*")) == ["sub-s1"]
    assert look(study) == ["s1"]


def test_the_images_that_only_they_saw_go_with_their_thumbnails_and_targets(two, tmp_path):
    study, traces = two
    personal = dict(sql(study, f"SELECT id, identity FROM image WHERE name LIKE 'sub-{NAME}/%'"))
    thumbnails = list(study.thumbnails(personal.keys()).values())
    stored = [np.load(path) for path in study.path.glob("targets/*")]
    targets = [
        row.tobytes()
        for file in stored
        for image, row in zip(file["images"], file["values"], strict=True)
        if image in personal
    ]
    draw_images(tmp_path / f"images/sub-{NAME}/never shown", 60, seed=3)
    scores = study.curves("s1")[0].matrix
    assert len(thumbnails) == 40 and len(targets) >= 40 and files_with(targets, tmp_path / "user cache")
    assert (study.path / "reports/s1_session-01.html").exists()

    inbox, images, reports = study.remove_subject(NAME)
    assert f"inbox/2026-03-01/sub-{NAME}_ses-1" in inbox and "reports/s1_session-01.html" in reports
    assert images == "The files of the 40 images that only this subject saw are still in the image folder."
    assert files_with([*traces, *(jpeg[-200:] for jpeg in thumbnails), *targets], study.path) == []
    assert files_with(targets, tmp_path / "user cache") == []
    assert not (study.path / "reports/s1_session-01.html").exists()  # It showed some of them.
    assert study.verify() == [] and study.curves("s1")[0].matrix == scores

    # The other subject's work goes on, and the images stay out of it although their files are still there.
    test_trial = next(entry for entry in study.trials("s1") if entry.role == "test")
    found = study.retrieve("s1", test_trial.session, test_trial.trial, k=20)
    assert "(erased image)" in [match.image for match in found.top] and found.top[found.rank - 1].is_shown
    study.report("s1", 1, tmp_path / "report.pdf")
    study.retrieve("s1", 1, 1, k=30)
    write_session(study.path / "inbox/sub-s1/ses-3", [f"shared/{index}.png" for index in range(40)], seed=4)
    look(study)
    study.search("s1")
    assert study.session("s1", 3).state == "learned" and files_with(traces, study.path) == []


def test_an_erased_image_that_is_shown_again_has_its_old_split(two, tmp_path):
    study, _ = two
    splits = dict(sql(study, "SELECT identity, split FROM image"))
    study.remove_subject(NAME)
    write_session(study.path / "inbox/sub-new/ses-1", [f"sub-{NAME}/{index}.png" for index in range(40)], seed=5)
    assert look(study) == ["new", "s1"]
    assert dict(sql(study, "SELECT identity, split FROM image")) == splits and study.verify() == []


def test_listed_test_images_stay_unless_they_are_named_after_the_subject(lab, tmp_path):
    personal = draw_images(tmp_path / f"images/sub-{NAME}", 10, seed=1)
    shared = draw_images(tmp_path / "images/shared", 10, seed=2)
    (tmp_path / "list.txt").write_text("\n".join(personal[:2] + shared[:3]))
    study = Study.create(tmp_path / "study", tmp_path / "images", tmp_path / "list.txt", clip=lab.clip)
    write_session(study.path / f"inbox/sub-{NAME}/ses-1", personal[1:] + shared, seed=1)
    look(study)
    study.add_gallery("everything", tmp_path / "images")
    _, kept, _, gallery = study.remove_subject(NAME)
    assert "3 images" in kept and "everything has 17 of those" in gallery
    assert sql(study, "SELECT name, split FROM image ORDER BY name") == [
        (name, "test") for name in ("", "", *shared[:3])
    ]


def test_an_image_that_others_saw_too_loses_the_name_that_it_had_from_them(two, tmp_path):
    study, traces = two
    shutil.copy(tmp_path / "images/shared/20.png", tmp_path / f"images/sub-{NAME}/copy.png")
    write_session(study.path / f"inbox/sub-{NAME}/ses-2", [f"sub-{NAME}/copy.png", "shared/1.png"], seed=6)
    look(study)
    study.remove_subject(NAME)
    assert files_with(traces, study.path) == [] and sql(study, "SELECT 1 FROM image WHERE name = 'shared/20.png'")


def test_a_removal_that_is_killed_after_its_commit_is_finished_by_the_next_command(two):
    study, traces = two
    program = (
        "import os, sys; from voxelkeep import Study; from voxelkeep.maintenance import erasing;"
        "erasing.finish_removal = lambda *_: os._exit(9); Study(sys.argv[1]).remove_subject(sys.argv[2])"
    )
    assert subprocess.run([sys.executable, "-c", program, study.path, NAME]).returncode == 9
    assert len(files_with(traces, study.path)) > 10
    assert look(study) == ["s1"]  # A window that was open all along does not import them again.
    assert files_with(traces, study.path) == [] and study.verify() == []


@pytest.mark.parametrize("last_to_go", ["inner/their report_tables", "inner"])
def test_a_removal_that_is_killed_between_a_file_and_its_folder_leaves_no_folder_in_their_name(two, last_to_go):
    study, traces = two
    folder = study.path / "reports" / NAME
    (folder / "inner").mkdir(parents=True)
    study.report(NAME, 1, folder / "inner/their report.html")
    program = (
        "import os, sys; from voxelkeep import Study; rmdir = os.rmdir;"
        "is_next = lambda path: str(path) == sys.argv[3] and not os.listdir(path);"
        "os.rmdir = lambda path, **options: os._exit(9) if is_next(path) else rmdir(path, **options);"
        "Study(sys.argv[1]).remove_subject(sys.argv[2])"
    )
    assert subprocess.run([sys.executable, "-c", program, study.path, NAME, folder / last_to_go]).returncode == 9
    assert folder.exists()
    assert Study(study.path).verify() == []
    assert files_with(traces, study.path) == []


def test_a_removal_that_cannot_be_finished_says_so_until_it_is(two, monkeypatch):
    study, traces = two

    def no_room(store):
        raise OSError(28, os.strerror(28))

    with monkeypatch.context() as patch:
        patch.setattr(Store, "vacuum", no_room)
        with refused("erasure_unfinished", "disk is full", kind=VoxelkeepError):
            study.remove_subject(NAME)
        assert "not finished" in Study(study.path).verify()[0].message
    assert study.verify() == [] and files_with(traces, study.path) == []


def test_a_removal_that_fails_before_its_commit_changes_nothing(two, monkeypatch):
    study, _ = two
    before = fingerprint(study.path)
    monkeypatch.setattr(erasing.json, "dumps", lambda *_, **__: 1 / 0)
    with pytest.raises(Exception, match="division by zero"):
        study.remove_subject(NAME)
    monkeypatch.undo()
    assert fingerprint(Study(study.path).path) == before


def refuses(study, code, facts=""):
    before = fingerprint(study.path)
    with refused(code, facts):
        study.remove_subject(NAME)
    assert fingerprint(study.path) == before


def test_it_is_refused_while_it_could_not_be_whole_or_would_take_too_much(two, tmp_path):
    study, _ = two
    misfiled = write(study.path / f"inbox/sub-{NAME}/sub-s1_ses-9/betas.npy")
    refuses(study, "inbox_has_other_subject", "sub-s1_ses-9")
    shutil.rmtree(misfiled.parent)

    draw_images(study.path / f"inbox/sub-{NAME}/photos", 3, seed=7)
    study.add_gallery("family", study.path / f"inbox/sub-{NAME}/photos")
    refuses(study, "inbox_has_gallery", "gallery family")
    study.remove_gallery("family")

    outside = write(tmp_path / f"drive/2026/sub-{NAME}_ses-5/betas.npy")
    (study.path / "inbox/linked").symlink_to(tmp_path / "drive/2026")
    refuses(study, "inbox_not_cleared")
    study.configure(inbox=tmp_path / "drive")
    refuses(study, "inbox_not_cleared")
    assert outside.exists()
    shutil.rmtree(tmp_path / "drive")
    refuses(study, "inbox_unreachable")


def test_their_reports_go_whatever_they_were_saved_as_and_the_labs_others_are_named(two):
    study, _ = two
    for subject, name in ((NAME, "final.pdf"), (NAME, "progress.html"), ("s1", "for the paper.html")):
        study.report(subject, 1, study.path / "reports" / name)
    write(study.path / f"inbox/sub-{NAME} (copy)/notes.txt")
    *_, others, left = study.remove_subject(NAME)
    kept = {path.name for path in study.path.glob("reports/*")}
    assert kept == {"for the paper.html", "for the paper_tables", "s1_session-01_tables", "s1_session-02_tables"}
    assert "for the paper.html" in others and left.endswith(f"may belong to this subject: inbox/sub-{NAME} (copy).")


def test_their_reports_go_at_any_depth_and_those_saved_elsewhere_are_listed(study, lab):
    for subject, sessions in (("zq1", (1, 2)), ("zq1_pilot", (3, 4))):
        lab.add(study, *sessions, subject=subject)
        study.jobs.wait(study.start_all_reports(subject, study.path / "reports/march"))
        study.report(subject, None, study.path / f"reports/{subject}_summary.html")
        study.compare(subject, study.path / f"reports/{sessions[0]}", protocol="1,1", methods=["linear"], seeds=1)
    study.export("zq1", 1, study.path / "reports/betas.npz")
    study.report("zq1", 1, study.path / "for the head.html")
    write(study.path / "raw/sub-zq1_pilot/betas.npy")
    before = [name for name in fingerprint(study.path) if name.startswith("reports/")]

    *_, left = study.remove_subject("zq1")
    after = [name for name in fingerprint(study.path) if name.startswith("reports/")]
    assert set(after) == {name for name in before if "pilot" in name or "/3/" in name}
    listed = left.partition("may belong to this subject: ")[2].removesuffix(".").split(", ")
    assert [name for name in listed if "for the head_tables/" not in name] == ["for the head.html"]


def test_someone_whom_the_inbox_only_ever_refused_can_be_erased(study, lab):
    lab.add(study, 1)
    write_session(study.path / f"inbox/sub-{NAME}/ses-1", ["no such image.png"] * 5, seed=1)
    assert look(study) == ["s1"] and study.status().inbox_problems
    study.remove_subject(NAME)
    assert files_with([NAME.encode()], study.path) == [] and not study.status().inbox_problems
    theirs = write(study.path / "inbox/sub-s1/notes.txt")
    for name in (NAME, "S1"):
        with refused("unknown_subject"):
            study.remove_subject(name)
    assert theirs.exists() and study.verify() == []


def test_an_inbox_that_is_the_whole_study_loses_only_their_sessions(two):
    study, _ = two
    study.configure(inbox=study.path)
    session = write(study.path / f"sub-{NAME}/ses-2/betas.npy")
    script = write(study.path / f"analysis/sub-{NAME}/mine.R")
    study.remove_subject(NAME)
    assert script.exists() and not session.exists()


def test_the_images_that_an_earlier_removal_left_go_too(two):
    study, _ = two
    sql(study, "INSERT INTO image (id, identity, name, split) VALUES (999, 'ab', 'family.png', 'train')")
    sql(study, "INSERT INTO thumbnail VALUES (999, x'00')")
    study.remove_subject(NAME)
    assert files_with([b"family.png"], study.path) == []


def test_images_that_were_deleted_with_them_do_not_come_back_from_the_earlier_backup(two, tmp_path):
    study, _ = two
    photos = shutil.copytree(tmp_path / "images", study.path / "photos")
    study.add_gallery("photos", photos)
    study.backup(tmp_path / "nightly.zip")
    study.remove_subject(NAME)
    shutil.rmtree(photos / f"sub-{NAME}")
    saved = study.backup(tmp_path / "nightly.zip")
    assert (len(saved.missing), saved.rescued) == (40, [])
