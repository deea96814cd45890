"""A participant is their row. What happens to their id confuses nothing."""

import shutil

import numpy as np
import pytest

from tests.support.errors import refused
from tests.support.lab import exchange_ids, exported, model
from tests.support.withdrawing import files_with, write_session
from voxelkeep.progress import Progress


def ids(study):
    return [subject.id for subject in study.status().subjects]


def trace(lab, number):
    return [lab.sessions[number].betas[0].tobytes()]


@pytest.mark.parametrize(
    "change", [lambda study: study.remove_subject("s1"), lambda study: study.rename_subject("s1", "s7")]
)
def test_an_import_notices_that_its_subject_was_erased_or_renamed_meanwhile(study, lab, change):
    lab.add(study, 1)
    done = []

    def meanwhile(tick):
        if tick.fraction > 0.5 and not done:
            done.append(change(study))

    with refused("subject_changed", "s1"):
        lab.add(study, 2, progress=Progress(meanwhile))
    assert done and "s1" not in ids(study) and study.verify() == []


@pytest.mark.parametrize(("erased", "gone", "kept"), [("P01", 1, 2), ("P02", 2, 1)])
def test_two_people_who_had_one_id_are_erased_apart(study, lab, erased, gone, kept):
    lab.add(study, 1, subject="P01")
    study.remove_session("P01", 1)
    lab.add(study, 2, subject="P01")
    study.rename_subject("P01", "P02")
    study.remove_subject(erased)
    assert files_with(trace(lab, gone), study.path) == []
    assert files_with(trace(lab, kept), study.path) != []


def test_after_two_ids_are_exchanged_each_keeps_their_own_reports(study, lab):
    for number, subject in enumerate(("A1", "B2"), 1):
        lab.add(study, number, subject=subject)
        study.report(subject, number, study.path / f"reports/{number}.html")
    exchange_ids(study, "A1", "B2")
    study.remove_subject("A1")
    assert [path.name for path in study.path.glob("reports/*.html")] == ["1.html"]
    assert np.array_equal(exported(study, 1, "B2")["betas"], lab.sessions[1].betas)


def test_a_job_that_was_refused_before_their_first_session_is_still_theirs(study, lab, tmp_path):
    job = study.start_add(lab.handover(2).model_copy(update={"trials": (tmp_path / "late.csv",)}))
    assert study.jobs.follow(job).state == "refused"
    lab.add(study, 1)
    study.rename_subject("s1", "s9")
    with refused("unknown_subject"):
        study.remove_subject("s1")
    lab.add(study, 3)
    shutil.copy(lab.table(2), tmp_path / "late.csv")
    with refused("subject_changed", "no longer s1"):
        study.jobs.retry(job)


@pytest.mark.parametrize("erased", ["s1", "s2"])
def test_a_folder_that_waits_under_an_exchanged_id_is_asked_about(study, lab, erased):
    lab.add(study, 1)
    lab.add(study, 2, subject="s2")
    write_session(folder := study.path / "inbox/sub-s1/ses-3", lab.names, seed=0)
    exchange_ids(study, "s1", "s2")
    with refused("inbox_owner_unclear"):
        study.remove_subject(erased)
    assert (folder / "betas.npy").exists()


def test_someone_whom_the_inbox_refused_goes_from_the_report_on_the_study(study, lab):
    lab.add(study, 1)
    write_session(study.path / "inbox/sub-ZQX7/ses-1", ["nothing.png"] * 20, seed=0)
    study.jobs.follow(*study.poll_inbox(), *study.poll_inbox())
    study.report_study(study.path / "reports/all.html")
    assert "reports/all.html" in files_with([b"ZQX7"], study.path)
    study.remove_subject("ZQX7")
    assert files_with([b"ZQX7"], study.path) == []


def test_an_erased_id_goes_from_what_was_typed_about_others(study, lab):
    lab.add(study, 1, subject="ZQX7")
    lab.add(study, 2, notes="Scanned after ZQX7.")
    study.exclude("s1", 2, "It may be zqx7's scan.", trials=[1])
    study.report("s1", 2, study.path / "reports/s1.html")
    study.remove_subject("ZQX7")
    assert files_with([b"ZQX7", b"zqx7"], study.path) == []
    assert study.session("s1", 2).notes == "Scanned after (erased)."


def test_erasing_cancels_the_participants_running_job(learned, lab):
    lab.add(learned, 5, subject="s2")
    learned.create_model("s2", "slow", "mlp", {"epochs": 100_000})
    job = learned.start_update("s2", "slow")
    erased = []

    def erase_once_training(current):
        if current.curve and not erased:
            erased.append(learned.remove_subject("s2"))
            raise StopIteration

    with pytest.raises(StopIteration):
        learned.jobs.follow(job, erase_once_training)
    assert ids(learned) == ["s1"] and learned.verify() == []
    assert not any(job.is_open for job in learned.jobs.recent())
    assert model(learned, "linear").active_version == 4


def test_a_session_that_comes_back_follows_the_test_images_of_today(study, lab, tmp_path):
    lab.add(study, 1, 2)
    study.remove_session("s1", 2)
    removal = study.decisions()[-1]
    (listing := tmp_path / "other.txt").write_text("\n".join(lab.names[-50:]))
    study.set_test_images(listing)
    study.undo(removal.id)
    tested = np.isin(exported(study, 2)["images"], lab.names[-50:]).sum()
    assert study.session("s1", 2).quality.test_trials == tested


def test_undoing_a_mask_under_which_sessions_were_added_names_the_cause(study, lab, tmp_path):
    lab.add(study, 1)
    np.save(tmp_path / "mask.npy", np.arange(lab.voxels) > 3)
    study.set_mask("s1", tmp_path / "mask.npy")
    change = study.decisions()[-1]
    lab.add(study, 2)
    with refused("sessions_under_new_mask"):
        study.undo(change.id)
