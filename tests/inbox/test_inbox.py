import shutil

import numpy as np
import pytest

from tests.support.errors import refused
from tests.support.lab import exchange_ids, states
from voxelkeep import Study
from voxelkeep.errors import Fix


def deliver(lab, study, folder, number):
    (place := study.path / "inbox" / folder).mkdir(parents=True)
    shutil.copy(lab.betas(number), place / "betas.npy")
    shutil.copy(lab.table(number), place / "trials.csv")
    return place


def poll(study, times=2):
    jobs = [job for _ in range(times) for job in study.poll_inbox()]
    while open_jobs := [job for job in study.jobs.recent() if job.is_open]:
        study.jobs.follow(open_jobs[0].id)
    return jobs


def test_a_session_is_imported_once_it_is_whole_and_has_stopped_changing(study, lab):
    place = deliver(lab, study, "sub-s1/ses-01", 1)
    (place / "trials.csv").rename(place / "trials.csv.part")
    assert poll(study) == []
    (place / "trials.csv.part").rename(place / "trials.csv")
    assert poll(study, 1) == []
    assert len(poll(study, 1)) == 1
    assert states(study) == ["waiting"]


@pytest.mark.usefixtures("full_lab")
def test_a_half_copied_session_waits_with_its_reason_and_blocks_nobody(study, lab):
    betas = deliver(lab, study, "sub-s1_ses-1", 1) / "betas.npy"
    betas.write_bytes(betas.read_bytes()[:50_000].ljust(betas.stat().st_size, b"\0"))
    deliver(lab, study, "sub-s2_ses-1", 2)
    poll(study)
    status = study.status()
    assert [subject.id for subject in status.subjects] == ["s2"]
    assert [(problem.folder, "all zeros" in problem.reason) for problem in status.inbox_problems] == [
        ("sub-s1_ses-1", True)
    ]
    assert poll(study) == []
    shutil.copy(lab.betas(1), betas)
    poll(study)
    assert (states(study), study.status().inbox_problems) == (["waiting"], [])


def test_an_inbox_that_goes_away_and_returns_imports_nothing_twice(study, lab, tmp_path):
    deliver(lab, study, "sub-s1/ses-1", 1)
    poll(study)
    revision = study.revision()
    away = (study.path / "inbox").rename(tmp_path / "away")
    assert poll(study) == []
    shutil.copytree(away, study.path / "inbox", copy_function=shutil.copy)
    poll(study)
    poll(Study(study.path))
    assert (study.revision(), study.status().inbox_problems) == (revision, [])


def test_changed_files_never_replace_a_session_by_themselves(study, lab):
    place = deliver(lab, study, "sub-s1/ses-1", 1)
    poll(study)
    np.save(place / "betas.npy", lab.sessions[1].betas + 1)
    poll(study)
    problem = study.status().inbox_problems[0]
    assert (problem.code, problem.fixes) == (
        "session_exists",
        (Fix("replace", True),),
    ) and "session 1" in problem.reason


def test_unattended_it_learns_and_reports_but_holds_what_is_flagged(learned, lab):
    learned.configure(inbox_updates=True, inbox_reports=True)
    np.save(deliver(lab, learned, "sub-s1/ses-5", 5) / "betas.npy", np.roll(lab.sessions[5].betas, 1, 0))
    deliver(lab, learned, "sub-s1/ses-6", 6)
    poll(learned)
    assert states(learned)[4:] == ["held", "learned"]
    assert "off by 1 row" in (learned.path / "reports/s1_session-05.html").read_text()
    assert "Example retrievals" in (learned.path / "reports/s1_session-06.html").read_text()


def test_a_folder_of_sessions_is_added_in_one_step(study, lab):
    for number in (1, 2):
        deliver(lab, study, f"sub-s1/ses-{number}", number)
    for job in study.start_add_dataset(study.path / "inbox"):
        study.jobs.wait(job)
    assert states(study) == ["waiting", "waiting"]


def test_a_cancelled_import_is_shown_and_tried_again_at_the_next_start(study, lab, monkeypatch):
    deliver(lab, study, "sub-s1/ses-1", 1)
    monkeypatch.setattr(study.jobs, "resume", lambda: None)
    study.jobs.cancel(*study.poll_inbox(), *study.poll_inbox())
    assert [problem.folder for problem in study.status().inbox_problems] == ["sub-s1/ses-1"]
    poll(Study(study.path))
    assert states(study) == ["waiting"]


def test_a_problem_that_was_solved_by_hand_stays_solved(study, lab):
    (deliver(lab, study, "sub-s1/ses-1", 1) / "trials.csv").write_text("image\nunknown.png")
    poll(study)
    lab.add(study, 1)
    assert (poll(Study(study.path)), study.status().inbox_problems) == ([], [])


def with_a_missing_image(lab, study):
    table = deliver(lab, study, "sub-s1/ses-1", 1) / "trials.csv"
    table.write_text(table.read_text().replace(lab.names[lab.sessions[1].images[0]], "unknown.png"))
    (job,) = poll(study)
    assert "unknown.png" in study.status().inbox_problems[0].reason
    return job


def test_a_retry_takes_the_settings_as_they_are_now(study, lab):
    job = with_a_missing_image(lab, study)
    study.configure(inbox_skips_missing_images=True)
    study.jobs.retry(job)
    study.jobs.wait(job)
    assert (states(study), poll(study)) == (["waiting"], [])


def test_a_changed_setting_makes_the_inbox_try_again_by_itself(study, lab):
    with_a_missing_image(lab, study)
    study.configure(inbox_skips_missing_images=True)
    poll(study)
    assert states(study) == ["waiting"]


def test_a_retry_takes_the_files_that_are_there_now(study, lab):
    job = with_a_missing_image(lab, study)
    place = study.path / "inbox/sub-s1/ses-1"
    (place / "trials.csv").unlink()
    with refused("incomplete_session", "has not arrived yet"):
        study.jobs.retry(job)
    shutil.copy(lab.table(1), place / "corrected.csv")
    study.jobs.retry(job)
    assert study.jobs.wait(job).results == ["s1: session 1 was added."]


def test_a_retry_of_a_folder_that_is_refused_at_once_keeps_its_reason(study, lab):
    deliver(lab, study, f"sub-{'s' * 65}/ses-1", 1)
    (job,) = poll(study)
    (before,) = study.status().inbox_problems
    with refused("invalid_name"):
        study.jobs.retry(job)
    assert study.status().inbox_problems == [before] and before.code == "invalid_name"


def test_a_copy_of_the_study_imports_nothing_again(study, lab, tmp_path):
    for number in (1, 2):
        deliver(lab, study, f"sub-s1/ses-{number}", number)
    poll(study)
    study.remove_session("s1", 2, "another person's scan")
    copy = Study(shutil.copytree(study.path, tmp_path / "copy", copy_function=shutil.copyfile))
    (copy.path / "inbox/done").mkdir()
    (copy.path / "inbox/sub-s1").rename(copy.path / "inbox/done/sub-s1")
    assert poll(copy) == []
    assert copy.status().subjects == study.status().subjects


def test_a_folder_under_a_former_id_is_asked_about(study, lab):
    lab.add(study, 1)
    study.rename_subject("s1", "p7")
    deliver(lab, study, "sub-s1/ses-2", 2)
    poll(study)
    status = study.status()
    assert [subject.id for subject in status.subjects] == ["p7"]
    assert "s1 was renamed to p7" in status.inbox_problems[0].reason


def test_a_refused_folder_never_goes_to_whoever_has_its_id_later(study, lab):
    lab.add(study, 1)
    lab.add(study, 2, subject="s2")
    table = deliver(lab, study, "sub-s1/ses-3", 3) / "trials.csv"
    table.write_text("image\nnothing.png")
    poll(study)
    exchange_ids(study, "s1", "s2")
    shutil.copy(lab.table(3), table)
    for _ in range(2):
        poll(study := Study(study.path))
        assert study.status().inbox_problems[0].code == "reused_subject_id"
    assert [len(subject.sessions) for subject in study.status().subjects] == [1, 1]

    exchange_ids(study, "s1", "s2")
    refused_job = next(job for job in study.jobs.recent() if job.state == "refused")
    study.jobs.retry(refused_job.id)
    poll(study)
    assert study.session("s1", 3).used_trials
