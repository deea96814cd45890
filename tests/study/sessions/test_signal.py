"""Only a session that was shown to hold a signal is good, also where there is no model yet."""

import json

import numpy as np
import pytest
from pypdf import PdfReader

from tests.support.lab import codes, states
from tests.support.nothing import add, drifting, write_kinds
from voxelkeep import Study
from voxelkeep_app.cli.main import run


def test_a_session_is_unknown_until_it_is_checked(study, lab, capsys):
    session = lab.add(study, 1)
    assert (session.signal, session.verdict, session.is_good) == ("unknown", "Not checked yet", False)
    assert "next update" in session.signal_reason and study.status().subject("s1").signal == "unknown"

    assert run(["check", str(study.path), "--subject", "s1", "--session", "1"]) == 0
    assert "Signal: present" in capsys.readouterr().out
    run(["status", str(study.path), "--json"])
    (subject,) = json.loads(capsys.readouterr().out)["subjects"]
    assert (subject["signal"], subject["sessions"][0]["signal"]) == ("present", "present")
    assert study.session("s1", 1).verdict == "No problems found"


@pytest.mark.parametrize("shift", [1, -5])
def test_a_first_session_that_is_shifted_is_held(scanner, shift):
    session = scanner.add(1, 300, shift=shift)
    assert (session.state, session.signal, codes(session)) == ("held", "absent", ["shifted_trials"])
    assert f"off by {abs(shift)} row" in session.flags[0].message


def test_swapped_runs_of_a_first_session_are_named(scanner):
    session = scanner.add(1, 400, change=lambda betas: betas[np.r_[200:300, 100:200, 0:100, 300:400]])
    assert codes(session) == ["swapped_runs"] and session.flags[0].message.startswith("Runs 1 and 3")


def test_a_run_without_a_response_is_named_and_given_no_made_up_cause(scanner):
    def asleep_in_run_3(betas):
        betas[300:450] = scanner.random.permutation(betas[300:450])
        return betas

    session = scanner.add(1, 600, noise=0.7, change=asleep_in_run_3)
    assert (session.state, codes(session)) == ("held", ["run_at_chance"]) and "run 3" in session.flags[0].message
    scanner.study.exclude("s1", 1, runs=[3])
    assert scanner.study.check("s1", 1).is_good


@pytest.mark.parametrize(("trials", "signal", "state"), [(600, "absent", "held"), (120, "unknown", "waiting")])
def test_noise_is_absent_only_with_enough_trials(scanner, trials, signal, state):
    session = scanner.add(1, trials, signal=0)
    assert (session.signal, session.state, scanner.subject.signal) == (signal, state, signal)
    assert ("it takes 400" in session.signal_reason) == (signal == "unknown")


def test_noise_adds_up_over_small_sessions_and_the_doubt_reaches_those_already_learned(scanner):
    for number in (1, 2):
        scanner.add(number, 170, signal=0)
    scanner.study.update(model="linear")
    scanner.add(3, 170, signal=0)
    assert states(scanner.study) == ["learned", "learned", "held"]
    assert (scanner.subject.signal, scanner.subject.undecided) == ("absent", [1, 2, 3])
    first = scanner.subject.sessions[0]
    assert (
        first.verdict == "Needs review, after training"
        and "Sessions 1–3 were tested together" in first.flags[0].message
    )
    assert run(["update", str(scanner.study.path), "--model", "linear"]) == 3


@pytest.mark.parametrize(("shift", "signal", "found"), [(0, "present", []), (1, "unknown", ["shifted_trials"])])
def test_sessions_too_small_to_judge_alone_are_judged_together(scanner, shift, signal, found):
    assert scanner.add(1, 20, noise=4, shift=shift).signal == "unknown"
    for number in range(2, 13):
        scanner.add(number, 20, noise=4, shift=shift)
    assert scanner.subject.signal == signal
    assert [codes(session) for session in scanner.subject.sessions] == [found] * 12


def test_names_that_lead_to_other_pictures_are_held_though_repeats_agree(scanner):
    shown = scanner.random.permutation(np.repeat(np.arange(300), 2))
    add(scanner.study, 1, scanner.responses[shown] + scanner.random.normal(size=(600, 100)), scanner.names[shown + 1])
    assert codes(scanner.study.check("s1", 1)) == ["wrong_pictures"]


def test_a_sound_session_in_blocks_or_in_a_fixed_order_is_not_held(lab, tmp_path):
    kinds = write_kinds(tmp_path / "images", kinds=6, each=100)
    study = Study.create(tmp_path / "study", tmp_path / "images", clip=lab.clip)
    random = np.random.default_rng(0)
    patterns = random.normal(size=(6, 60))
    add(study, 1, drifting(random, 600) + np.repeat(patterns, 100, 0), np.concatenate(kinds), runs=6)
    add(study, 1, drifting(random, 600) + np.tile(patterns, (100, 1)), [kind[0] for kind in kinds] * 100, "s2")
    for subject in ("s1", "s2"):
        session = study.check(subject, 1)
        assert session.state == "waiting", (subject, session.flags)
        assert "blocks or in a fixed order" in session.signal_reason


def test_an_accepted_doubt_stays_visible_after_a_run_is_excluded(scanner, tmp_path):
    study = scanner.study
    scanner.add(1, 300, shift=1)
    study.accept("s1", 1)
    study.exclude("s1", 1, runs=[2])
    assert codes(study.session("s1", 1)) == ["shifted_trials"]
    study.update(model="linear")
    session = study.session("s1", 1)
    assert (session.state, session.verdict, session.is_good) == ("learned", "Accepted despite a problem", False)
    study.report("s1", 1, tmp_path / "report.pdf")
    assert "looks off" in PdfReader(tmp_path / "report.pdf").pages[0].extract_text()


def test_accepting_one_doubt_does_not_wave_a_later_one_through(study, lab):
    betas = np.roll(lab.sessions[1].betas, 1, 0)
    betas[:60] *= 10
    assert codes(lab.add(study, 1, betas=betas)) == ["ruined_run"]
    study.accept("s1", 1)
    study.exclude("s1", 1, runs=[1])
    session = study.check("s1", 1)
    assert [(flag.code, flag.holds, flag.accepted) for flag in session.flags] == [
        ("shifted_trials", True, False),
        ("ruined_run", False, True),
    ]
    assert session.state == "held"


def test_a_one_back_task_is_no_blocked_design(scanner):
    shown = np.repeat(scanner.random.permutation(540), [2 if index % 9 == 0 else 1 for index in range(540)])
    betas = scanner.responses[shown] + scanner.random.normal(size=(600, 100))
    betas[330:] = np.roll(betas[330:], 1, 0)
    add(scanner.study, 1, betas, scanner.names[shown])
    assert codes(scanner.study.check("s1", 1)) == ["shifted_trials"]


def test_a_run_for_each_trial_hides_no_signal(scanner):
    add(scanner.study, 1, scanner.responses + scanner.random.normal(size=(600, 100)), scanner.names, runs=600)
    assert scanner.study.check("s1", 1).is_good


def test_leaving_out_trials_does_not_clear_a_doubt(scanner):
    assert codes(scanner.add(1, 540, signal=0)) == ["no_signal"]
    scanner.study.exclude("s1", 1, runs=[1])
    assert scanner.study.update() == [] and codes(scanner.subject.sessions[0]) == ["no_signal"]


@pytest.mark.usefixtures("full_fits")
def test_a_models_doubt_outlives_that_model_unless_all_that_it_learned_is_excluded(scanner):
    study = scanner.study
    scanner.add(1, 300)
    study.update(model="linear")
    assert codes(scanner.add(2, 300, change=lambda betas: betas[:, ::-1])) == ["at_chance"]
    for number in (1, 2):
        study.exclude("s1", number, trials=[1])
    study.update(model="linear", together=True)
    assert [codes(session) for session in scanner.subject.sessions] == [["sessions_disagree"], ["at_chance"]]

    study.check("s1", 2)
    study.exclude("s1", 1)
    assert states(study) == ["excluded", "waiting"]


@pytest.mark.parametrize(("shift", "signal"), [(0, "present"), (1, "absent")])
def test_a_large_session_settles_a_small_one_before_it(scanner, shift, signal):
    assert scanner.add(1, 24, noise=3.5, shift=shift).signal == "unknown"
    scanner.add(2, 500)
    assert scanner.subject.sessions[0].signal == signal


def test_a_joint_verdict_goes_with_the_session_that_it_came_from(scanner):
    scanner.add(1, 60, signal=0)
    scanner.add(2, 420, signal=0)
    assert states(scanner.study) == ["held", "held"]
    scanner.study.exclude("s1", 2)
    assert scanner.study.check("s1", 1).verdict == "Signal not shown yet"
