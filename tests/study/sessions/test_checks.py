import re

import numpy as np
import pytest

from tests.support.errors import refused
from tests.support.lab import codes, exported, model, states, weights


def held_for(study, lab, betas):
    lab.add(study, 5, betas=betas)
    lab.add(study, 6)
    study.update(model="linear")
    assert states(study)[4:] == ["held", "waiting"]  # for the other model
    assert model(study, "linear").active.sessions == [1, 2, 3, 4, 6]
    (flag,) = [flag for flag in study.session("s1", 5).flags if flag.holds]
    return f"{flag.code}: {flag.message}"


@pytest.mark.parametrize(("shift", "words"), [(1, "1 row. Shifting it down"), (-3, "3 rows. Shifting it up")])
@pytest.mark.usefixtures("full_fits")
def test_a_shifted_table_is_named_as_that(learned, lab, shift, words):
    assert re.match(f"shifted_trials: .*{words}", held_for(learned, lab, np.roll(lab.sessions[5].betas, shift, 0)))


@pytest.mark.usefixtures("full_fits")
def test_a_slip_part_way_is_located(learned, lab):
    betas = lab.sessions[5].betas.copy()
    betas[200:] = np.roll(betas[200:], 1, 0)
    assert abs(int(re.search(r"from about trial (\d+)", held_for(learned, lab, betas))[1]) - 200) < 10


@pytest.mark.usefixtures("full_fits")
def test_a_shift_in_one_run_alone_is_located(learned, lab):
    betas = lab.sessions[5].betas.copy()
    betas[60:120] = np.roll(betas[60:120], -2, 0)
    assert re.search(r"2 rows from about trial 6\d up to about trial 1[12]\d", held_for(learned, lab, betas))


@pytest.mark.usefixtures("full_fits")
def test_swapped_runs_are_named(learned, lab):
    runs = np.split(lab.sessions[5].betas, 6)
    swapped = np.concatenate([runs[run] for run in (0, 4, 2, 3, 1, 5)])
    assert held_for(learned, lab, swapped).startswith("swapped_runs: Runs 2 and 5")


@pytest.mark.usefixtures("full_fits")
def test_another_sessions_betas_are_at_chance(learned, lab):
    assert held_for(learned, lab, lab.sessions[8].betas).startswith("at_chance")


def test_voxels_in_another_order_are_held_before_any_model(study, lab):
    lab.add(study, 1)
    session = lab.add(study, 2, betas=lab.sessions[2].betas[:, ::-1])
    assert (session.state, codes(session)) == ("held", ["unlike_earlier"])


def test_a_held_session_is_learned_once_accepted_or_replaced(learned, lab):
    for number in (5, 6):
        lab.add(learned, number, betas=np.roll(lab.sessions[number].betas, 1, 0))
        assert learned.check("s1", number).state == "held"
    learned.accept("s1", 5)
    lab.add(learned, 6, replace=True)
    learned.update()
    assert states(learned)[4:] == ["learned", "learned"]
    assert codes(learned.session("s1", 6)) == []


def test_voxels_missing_in_one_session_are_counted_and_survived(learned, lab):
    betas = lab.sessions[5].betas.copy()
    betas[:, :7] = np.nan
    betas[3, 50] = np.inf
    betas[9] = np.nan
    session = lab.add(learned, 5, betas=betas)
    assert (session.voxels, session.quality.missing_voxels, session.used_trials) == (120, 7, 359)
    learned.update()
    version = model(learned, "mlp").active
    assert version.version == 5 and np.isfinite(version.record.chosen["loss"])


def test_a_run_with_motion_is_shown_and_can_be_excluded(study, lab, tmp_path):
    betas = lab.sessions[1].betas.copy()
    confounds = [tmp_path / f"run-{run}_confounds.tsv" for run in range(1, 7)]
    betas[120:145] *= 30
    for run, path in enumerate(confounds, 1):
        path.write_text(f"csf\tframewise_displacement\n1\tn/a\n1\t0.1\n1\t{2.9 if run == 3 else 0.1}\n")
    session = lab.add(study, 1, betas=betas, confounds=confounds, scan_date="2025-02-03")
    assert (session.state, codes(session)) == ("held", ["extreme_trials", "motion"])
    assert "25 in run 3" in session.flags[0].message and session.imported.motion[3] == pytest.approx((1.5, 2.9))

    study.exclude("s1", 1, "head motion", runs=[3], trials=[1])
    session = study.session("s1", 1)
    kept = np.r_[1:120, 180:360]
    assert (session.state, session.used_trials, str(session.scan_date)) == ("waiting", 299, "2025-02-03")
    assert session.response_accuracy == pytest.approx(lab.sessions[1].correct[kept].mean())
    assert np.array_equal(exported(study)["betas"], betas[kept])
    with refused("unknown_run", "run 9"):
        study.exclude("s1", 1, runs=[9])


def test_weights_come_from_responses_or_else_from_activation(study, lab):
    session = lab.add(study, 1, 2)
    assert (session.weight_source, session.weight) == (
        "response_accuracy",
        pytest.approx(np.exp(1 - lab.sessions[2].correct.mean())),
    )
    session = lab.add(study, 3, columns={"image": "image", "correct": None})
    above_zero = (lab.sessions[3].betas[~lab.is_test(3)] > 0).mean()
    assert (session.weight_source, session.weight) == ("voxel_activation", pytest.approx(np.exp(1 - above_zero)))
    assert (session.response_accuracy, codes(session)) == (None, ["weight_source_differs"])


@pytest.mark.parametrize(
    ("is_silent", "state", "code"),
    [(lambda row: row < 60, "waiting", "responses_not_logged"), (lambda row: row % 3, "held", "low_response_rate")],
    ids=["a dead button box", "a dozing participant"],
)
def test_missing_presses_do_not_quietly_raise_the_weight(study, lab, tmp_path, is_silent, state, code):
    rows = [
        f"{1 + row // 60},{lab.names[image]},{'None,0' if is_silent(row) else '1,1'}"
        for row, image in enumerate(lab.sessions[1].images)
    ]
    (table := tmp_path / "t.csv").write_text("\n".join(["run,image,key.keys,key.corr", *rows]))
    session = study.add_session("s1", 1, lab.betas(1), table)
    assert (session.state, codes(session), session.weight == 1) == (state, [code], state == "waiting")


def test_excluding_a_learned_session_rebuilds_the_later_versions(learned, study, lab):
    learned.exclude("s1", 2, "asleep")
    assert states(learned) == ["learned", "excluded", "waiting", "waiting"]
    learned.update()
    versions = model(learned, "mlp").versions
    assert [(v.parent, v.sessions, v.outdated) for v in versions[3:]] == [
        (3, [1, 2, 3, 4], True),
        (1, [1, 3], False),
        (5, [1, 3, 4], False),
    ]
    lab.add(study, 1, 3, 4)
    study.update()
    assert set(weights(study).values()) < set(weights(learned).values())
    with refused("outdated_version"):
        learned.activate("s1", "mlp", 4)


def test_replacing_a_learned_session_rebuilds_and_keeps_the_old_versions(learned, lab):
    before = weights(learned)
    lab.add(learned, 3, betas=lab.sessions[3].betas + np.float32(0.1) * lab.sessions[8].betas, replace=True)
    learned.update()
    linear = model(learned, "linear")
    assert (linear.active_version, linear.active.sessions, linear.versions[4].parent) == (6, [1, 2, 3, 4], 2)
    assert before.items() < weights(learned).items()
