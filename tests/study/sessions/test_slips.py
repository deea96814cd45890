import shutil

import pytest

from tests.support.errors import refused
from tests.support.lab import codes, states


def test_the_same_betas_are_refused_under_another_number_and_held_under_another_subject(study, lab):
    lab.add(study, 1)
    with refused("duplicate_session", "session 1"):
        study.add_session("s1", 2, lab.betas(1), lab.table(1))
    session = lab.add(study, 1, subject="s2")
    assert (session.state, codes(session)) == ("held", ["same_betas"])
    study.exclude("s1", 1)
    assert states(study, "s2") == ["waiting"]


@pytest.mark.parametrize(
    "change", [lambda betas: 300 * betas, lambda betas: (300 * betas + 7).round(), lambda betas: betas.astype("f2")]
)
def test_the_same_betas_in_other_units_are_held(study, lab, change):
    lab.add(study, 1)
    session = lab.add(study, 2, betas=change(lab.sessions[1].betas))
    assert session.state == "held" and "same_betas" in codes(session)


def test_two_scans_with_a_spike_in_the_same_trial_are_not_copies(study, lab):
    for number in (1, 2):
        betas = lab.sessions[number].betas.copy()
        betas[5] = 1e6
        assert "same_betas" not in codes(lab.add(study, number, betas=betas))


def test_bringing_back_a_scan_that_was_added_again_holds_it(study, lab):
    study.add_session("s1", 14, lab.betas(4), lab.table(4))
    study.exclude("s1", 14)
    lab.add(study, 4)
    study.accept("s1", 14)
    assert states(study) == ["waiting", "held"] and codes(study.session("s1", 14)) == ["same_betas"]


def add_named(study, lab, name, subject, number):
    path = study.path.parent / name
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(lab.betas(number), path)
    return codes(study.add_session(subject, number, path, lab.table(number)))


@pytest.mark.parametrize(
    ("name", "subject", "found"),
    [
        ("sub-05_ses-4_betas.npy", "03", ["other_subject"]),
        ("sub-05/ses-4/func/betas.npy", "subj03", ["other_subject"]),
        ("sub-AB_betas.npy", "CD", ["other_subject"]),
        ("sub-03_ses-14_betas.npy", "03", ["other_session"]),
        ("subj03/betas_session14.npy", "subj03", ["other_session"]),
        ("sub-03_ses-04_betas.npy", "S3", []),
        ("sub-05/sub-03_betas.npy", "sub-03", []),
        ("sub-03_betas.npy", "Anna", []),
        ("sub-03_ses-20260301_betas.npy", "03", []),
        ("sub-03_ses-imagery01_responses2.npy", "03", []),
    ],
)
def test_files_named_for_another_subject_or_session_are_held(study, lab, name, subject, found):
    assert add_named(study, lab, name, subject, 4) == found


def test_a_labs_own_way_of_naming_is_asked_about_once(study, lab):
    assert add_named(study, lab, "sub-117_ses-2.npy", "01", 1) == ["other_subject", "other_session"]
    study.accept("01", 1)
    assert add_named(study, lab, "sub-117_ses-3.npy", "01", 2) == []
    assert add_named(study, lab, "sub-118_ses-7.npy", "01", 3) == ["other_subject", "other_session"]


def test_another_subjects_id_is_never_taken_for_a_way_of_naming(study, lab):
    add_named(study, lab, "sub-05.npy", "05", 3)
    assert add_named(study, lab, "sub-05.npy", "03", 1) == ["other_subject"]
    study.accept("03", 1)
    assert add_named(study, lab, "sub-05.npy", "03", 2) == ["other_subject"]


def test_erasing_a_subject_names_the_copies_of_their_betas(study, lab):
    for subject in ("s1", "s2"):
        lab.add(study, 1, subject=subject)
    assert any("session 1 of s2" in remark for remark in study.remove_subject("s1"))
    assert states(study, "s2") == ["held"]
