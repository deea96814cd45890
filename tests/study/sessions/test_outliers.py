import numpy as np
import pytest

from tests.support.lab import codes, exported, model
from tests.support.nothing import add
from voxelkeep.qc.outliers import find_outliers


def two_way(study, lab, betas):
    lab.add(study, 1, betas=betas, replace=True)
    study.update(model="linear")
    return model(study, "linear").active.brain_to_image.two_way


@pytest.mark.parametrize(("runs", "factor"), [([2], 12), ([2], 0.1), ([1, 4, 5], 3)])
def test_ruined_runs_are_held_and_named(study, lab, runs, factor):
    betas = lab.sessions[1].betas.copy()
    betas[np.isin(lab.sessions[1].runs, runs)] *= factor
    session = lab.add(study, 1, betas=betas)
    assert (session.state, codes(session)) == ("held", ["ruined_run"])
    assert [run for run in range(1, 7) if f"Run {run} varies" in session.flags[0].message] == runs


def test_one_wild_trial_is_left_out_and_flattens_nothing(study, lab):
    betas = lab.sessions[1].betas.copy()
    clean = two_way(study, lab, betas)
    row = np.flatnonzero(~lab.is_test(1))[17]
    betas[row] *= 300
    assert two_way(study, lab, betas) == pytest.approx(clean, abs=0.01)
    session = study.session("s1", 1)
    assert session.is_good and session.flags[0].message.startswith("Left out 1 trial with extreme betas")
    assert row + 1 not in exported(study)["trials"] and session.used_trials == 359
    assert lab.add(study, 1, replace=True).used_trials == 360


@pytest.mark.parametrize("unit", [1e20, 1e-25])
def test_units_make_no_difference(study, lab, unit):
    plain = two_way(study, lab, lab.sessions[1].betas)
    assert two_way(study, lab, unit * lab.sessions[1].betas) == pytest.approx(plain, abs=0.002)
    assert study.session("s1", 1).verdict == "No problems found"


@pytest.mark.parametrize("voxels", [1, 3, 25, 500])
def test_clean_noise_has_no_outliers_however_few_its_voxels(voxels):
    everything = np.ones(120, bool)
    for seed in range(30):
        betas = np.random.default_rng(seed).normal(size=(120, voxels)).astype(np.float32)
        found = find_outliers(betas, np.arange(120) // 10, everything, everything)
        assert found.ruined_runs == [] and not found.extreme_trials.any()


def test_a_few_fillers_do_not_become_the_reference_of_a_test_session(study, lab):
    rows = np.flatnonzero(lab.is_test(2))
    fillers = np.flatnonzero(~lab.is_test(2))[:12]
    names = [lab.names[image] for image in lab.sessions[2].images[rows]] + [lab.names[-1]] * 12
    session = add(study, 2, lab.sessions[2].betas[np.r_[rows, fillers]], names)
    assert "z_scored_with_test_trials" in codes(session)


def test_a_run_that_is_in_the_matrix_twice_is_held_and_counts_once(study, lab):
    betas = lab.sessions[1].betas.copy()
    betas[-30:] = betas[:30]
    session = lab.add(study, 1, betas=betas)
    assert (session.state, codes(session), session.used_trials) == ("held", ["copied_trials"], 330)
    study.exclude("s1", 1, trials=range(1, 31))
    assert codes(study.session("s1", 1)) == [] and study.session("s1", 1).used_trials == 330


def test_one_beta_copied_to_each_repeat_is_no_signal(study, lab):
    random = np.random.default_rng(0)
    session = lab.add(study, 1, betas=random.normal(size=(300, 120))[lab.sessions[1].images])
    assert "copied_trials" in codes(session)
    study.accept("s1", 1)
    assert study.check("s1", 1).signal != "present" and study.maps.ceiling("s1").ceiling is None


@pytest.mark.parametrize("empty", [np.nan, 0])
def test_a_run_that_lost_most_voxels_is_held(study, lab, empty):
    betas = lab.sessions[1].betas.copy()
    betas[lab.sessions[1].runs == 2, 50:] = empty
    session = lab.add(study, 1, betas=betas)
    assert session.state == "held" and "lost_coverage" in codes(session)


def test_extreme_test_trials_are_left_out_however_many_and_hold_nothing(study, lab):
    betas = lab.sessions[1].betas.copy()
    extreme = np.flatnonzero(lab.is_test(1))[::4]
    betas[extreme] *= 30
    session = lab.add(study, 1, betas=betas)
    assert (session.state, session.used_trials) == ("waiting", 360 - len(extreme))
    assert f"{len(extreme)} test trials" in session.flags[0].message
