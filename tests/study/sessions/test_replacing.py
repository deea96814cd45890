import numpy as np
import pytest

from tests.support.errors import refused
from tests.support.lab import exported, model
from voxelkeep.errors import Fix
from voxelkeep.views import Views
from voxelkeep_app.cli.main import run

RUN_2 = range(61, 121)


def left_out(study, count=360):
    return sorted(set(range(1, count + 1)) - set(exported(study)["trials"].tolist()))


@pytest.fixture
def curated(study, lab):
    lab.add(study, 1, notes="restless", scan_date="2026-03-01")
    study.exclude("s1", 1, "asleep", runs=[2])
    study.exclude("s1", 1, "cough", trials=[200])
    return study


def files(lab, folder, rows):
    """Session 1 with only these rows, counted from 0."""
    header, *lines = lab.table(1).read_text().splitlines()
    np.save(folder / "b.npy", lab.sessions[1].betas[rows])
    (folder / "t.csv").write_text("\n".join([header, *(lines[row] for row in rows)]))
    return folder / "b.npy", folder / "t.csv"


@pytest.mark.parametrize("scale", [1, 1.001], ids=["the original files", "a new fit"])
def test_exclusions_date_and_notes_outlive_a_replacement(curated, lab, scale):
    next(curated.path.rglob("*.h5")).unlink()
    session = lab.add(curated, 1, betas=scale * lab.sessions[1].betas, replace=True)
    assert left_out(curated) == [*RUN_2, 200]
    assert (session.notes, str(session.scan_date)) == ("restless", "2026-03-01")
    assert "Still excluded, as before the session was replaced: run 2 and trial 200." in session.imported.notes
    curated.update(model="linear")
    with refused("trial_excluded", "cough"):
        curated.retrieve("s1", 1, 200)


def test_an_exclusion_outlives_files_in_which_that_run_is_empty(curated, lab):
    betas = lab.sessions[1].betas.copy()
    betas[60:120] = np.nan
    lab.add(curated, 1, betas=betas, replace=True)
    lab.add(curated, 1, replace=True)
    assert left_out(curated) == [*RUN_2, 200]


def test_an_excluded_session_stays_excluded(learned, lab):
    learned.exclude("s1", 4, "wrong person")
    assert lab.add(learned, 4, replace=True).verdict == "Excluded: wrong person"
    learned.update(model="linear")
    assert model(learned, "linear").active.sessions == [1, 2, 3]


def test_exclusions_follow_their_runs_when_another_run_changes(curated, lab, tmp_path):
    curated.add_session("s1", 1, *files(lab, tmp_path, range(10, 360)), replace=True)
    assert left_out(curated, 350) == [*range(51, 111), 190]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([*range(60), *range(120, 360)], "have no run 2"),
        ([*range(190), *range(191, 360)], "run 4 has different trials"),
    ],
)
def test_exclusions_that_do_not_fit_are_asked_about(curated, lab, tmp_path, rows, words):
    before = curated.status()
    (betas, table) = files(lab, tmp_path, rows)
    with refused("exclusions_do_not_fit", f"run 2 and trial 200 .*{words}", Fix("exclusions", "keep")):
        curated.add_session("s1", 1, betas, table, replace=True)
    assert curated.status() == before
    handover = lab.handover(1).model_copy(update={"betas": (betas,), "trials": (table,), "replace": True})
    assert words in Views(curated).preview(handover).problem


def test_runs_that_were_put_in_another_order_are_asked_about(curated, lab):
    runs = np.split(lab.sessions[1].betas, 6)
    with refused("exclusions_do_not_fit", "belong to other trials"):
        lab.add(curated, 1, betas=np.concatenate([runs[run] for run in (0, 4, 2, 3, 1, 5)]), replace=True)


@pytest.mark.parametrize(("choice", "expected"), [("keep", [*RUN_2, 200]), ("drop", [])])
def test_the_answer_is_followed(curated, lab, tmp_path, choice, expected):
    betas, table = files(lab, tmp_path, [*range(190), *range(191, 360)])
    where = ["--subject", "s1", "--session", "1", "--betas", str(betas), "--trials", str(table)]
    assert run(["add", str(curated.path), *where, "--replace", "--exclusions", choice]) == 0
    assert left_out(curated, 359) == expected


def test_an_acceptance_holds_for_the_same_problem_and_another_is_asked_about(study, lab):
    betas = lab.sessions[1].betas.copy()
    betas[:30] *= 30
    assert lab.add(study, 1, betas=betas).state == "held"
    study.accept("s1", 1)
    assert lab.add(study, 1, betas=2 * betas, replace=True).verdict == "Accepted despite a problem"
    assert lab.add(study, 1, betas=np.roll(betas, 120, 0), replace=True).state == "held"


def test_an_accepted_shift_is_not_asked_about_again_for_the_same_files(learned, lab):
    shifted = np.roll(lab.sessions[5].betas, 1, 0)
    lab.add(learned, 5, betas=shifted)
    assert learned.check("s1", 5).state == "held"
    learned.accept("s1", 5)
    lab.add(learned, 5, betas=shifted, replace=True)
    assert learned.check("s1", 5).verdict == "Accepted despite a problem"


def test_an_update_follows_a_replacement_only_if_that_was_taken(learned, lab):
    lab.add(learned, 5)
    for table, versions in ((lab.betas(1), 4), (lab.table(4), 6)):
        handover = lab.handover(4).model_copy(update={"trials": (table,), "replace": True})
        learned.start_add(handover, then_update=True)
        learned.jobs.drain(lambda job: None)
        assert len(model(learned, "linear").versions) == versions
