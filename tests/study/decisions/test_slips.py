"""Each slip, its cure, and the cure's undoing."""

import shutil
from datetime import date

import numpy as np
import pytest

from tests.support.errors import refused
from tests.support.formats import nifti
from tests.support.lab import codes, exported, fingerprint, model, states
from tests.support.scanner import lab_scan
from voxelkeep import Study
from voxelkeep.jobs import dispatch
from voxelkeep.tasks import running
from voxelkeep.views import Views
from voxelkeep_app.cli.main import run


def numbers(study):
    return {subject.id: [session.number for session in subject.sessions] for subject in study.status().subjects}


def command(study, name, *arguments):
    return run([name, str(study.path), *map(str, arguments)])


def test_a_wrong_number_is_mended_without_learning_again_and_its_doubt_goes(learned, lab, tmp_path):
    named = shutil.copy(lab.betas(5), tmp_path / "ses-5_betas.npy")
    assert codes(learned.add_session("s1", 15, named, lab.table(5))) == ["other_session"]
    assert command(learned, "move", "--subject", "s1", "--session", 15, "--to-session", 5, "--reason", "a typo") == 0
    moved = learned.session("s1", 5)
    assert (moved.state, moved.flags, [each.reason for each in moved.decisions]) == ("waiting", [], ["a typo"])

    learned.update()
    learned.move("s1", 5, to_session=9)
    assert model(learned, "mlp").active.sessions == [1, 2, 3, 4, 9] and not learned.status().subject("s1").pending


def test_a_session_that_passes_others_is_learned_again_in_order(learned):
    assert learned.status().subject("s1").learned_since([2]) == [2, 3, 4]
    learned.move("s1", 2, to_session=7)
    assert learned.status().subject("s1").pending == [3, 4, 7]
    with refused("session_exists", "session 3"):
        learned.move("s1", 7, to_session=3)


@pytest.mark.usefixtures("full_lab")
def test_a_moved_session_takes_its_decisions_along_and_both_subjects_are_as_if_it_had_never_strayed(
    learned, lab, tmp_path
):
    learned.configure(borrow=False)
    learned.exclude("s1", 3, "moved", runs=[2])
    learned.set_notes("s1", 3, "coughed")
    moved = learned.move("s1", 3, "s2", 1)
    assert (moved.notes, moved.used_trials, len(moved.decisions)) == ("coughed", 300, 3)
    learned.update()

    right = lab.study(tmp_path / "right", borrow=False)
    lab.add(right, 1, 2, 4)
    right.add_session("s2", 1, lab.betas(3), lab.table(3))
    right.exclude("s2", 1, runs=[2])
    right.update(model="linear")
    for subject in ("s1", "s2"):
        ours, expected = (model(study, "linear", subject).active.brain_to_image for study in (learned, right))
        assert ours.two_way == pytest.approx(expected.two_way, abs=0.002) and ours.trials == expected.trials
    assert learned.verify() == []


def volumes(lab, folder):
    """Two sessions as volumes, and masks of the first and of the last 80 voxels."""
    betas = {
        number: nifti(folder / f"betas{number}.nii.gz", lab.sessions[number].betas.T.reshape(4, 5, 6, -1))
        for number in (1, 2)
    }
    masks = {
        name: nifti(folder / f"{name}.nii.gz", inside.reshape(4, 5, 6).astype(np.uint8))
        for name, inside in (
            ("front", np.arange(120) < 80),
            ("back", np.arange(120) >= 40),
            ("few", np.arange(120) < 30),
        )
    }
    return betas, masks


@pytest.mark.usefixtures("full_lab")
def test_a_session_of_a_subject_with_other_voxels_is_read_again(study, lab, tmp_path):
    betas, masks = volumes(lab, tmp_path)
    study.add_session("s1", 1, betas[1], lab.table(1), mask=masks["front"])
    study.add_session("wrong", 1, betas[2], lab.table(2), mask=masks["back"])
    study.move("wrong", 1, "s1", 2)
    assert numbers(study) == {"s1": [1, 2]}
    assert np.array_equal(exported(study, 2)["betas"], lab.sessions[2].betas[:, :80])
    study.undo()
    assert numbers(study) == {"s1": [1], "wrong": [1]}

    shutil.copy(betas[1], betas[2])
    with refused("source_changed", r"betas2.nii.gz has changed .* import it again"):
        study.move("wrong", 1, "s1", 2)


@pytest.mark.usefixtures("full_lab")
def test_a_wrong_mask_is_mended_in_every_session(study, lab, tmp_path):
    betas, masks = volumes(lab, tmp_path)
    for number in (1, 2):
        study.add_session("s1", number, betas[number], lab.table(number), mask=masks["front"])
    study.exclude("s1", 2, trials=[1])
    study.update(model="linear")
    before = study.status()
    assert command(study, "set-mask", "--subject", "s1", "--mask", masks["back"]) == 0
    assert np.array_equal(exported(study, 2)["betas"], lab.sessions[2].betas[1:, 40:])
    assert states(study) == ["waiting"] * 2 and study.verify() == []
    study.undo()
    assert study.status() == before

    for path in betas.values():
        path.unlink()
    with refused("missing_file"):
        study.set_mask("s1", masks["back"])
    study.set_mask("s1", masks["few"])  # Those voxels are stored.
    assert np.array_equal(exported(study, 1)["betas"], lab.sessions[1].betas[:, :30])


@pytest.mark.usefixtures("full_lab")
def test_time_series_are_fitted_again_for_another_mask(study, lab, tmp_path):
    scan, names = lab_scan(lab)
    files = scan.write(tmp_path / "func", names)
    wrong = nifti(tmp_path / "wrong.nii.gz", (np.arange(180) >= 100).reshape(2, 2, -1).astype(np.uint8), np.eye(4))
    study.add_session("s1", 1, **files | {"mask": wrong})
    study.set_mask("s1", files["mask"])
    assert scan.agreement(exported(study)["betas"]) > 0.7


@pytest.mark.usefixtures("full_lab")
def test_a_removed_session_frees_its_number_and_its_subject(study, lab):
    lab.add(study, 1)
    assert command(study, "remove-session", "--subject", "s1", "--session", 1) == 2
    assert command(study, "remove-session", "--subject", "s1", "--session", 1, "--yes") == 0
    assert numbers(study) == {}
    assert lab.add(study, 1, betas=lab.sessions[1].betas[:, :50]).voxels == 50
    with refused("subject_exists", "'s1'"):
        study.undo()
    study.move("s1", 1, "s2")
    study.undo(study.decisions()[0].id)
    assert numbers(study) == {"s1": [1], "s2": [1]} and study.verify() == []


def test_a_renamed_subject_keeps_their_models(learned, lab, tmp_path):
    before = learned.status().subject("s1")
    assert command(learned, "rename-subject", "--subject", "s1", "--to", "S1") == 0
    assert learned.status().subject("S1").models == before.models
    lab.add(learned, 5, subject="s2")
    with refused("subject_exists", "'s2'. If both are the same person"):
        learned.rename_subject("S1", "S2")


@pytest.mark.usefixtures("full_lab")
def test_excluded_runs_and_trials_come_back(learned, lab):
    learned.exclude("s1", 2, runs=[1, 3], trials=[70])
    assert command(learned, "include", "--subject", "s1", "--session", 2, "--run", 1, "--trial", 70) == 0
    assert np.array_equal(exported(learned, 2)["betas"], np.delete(lab.sessions[2].betas, np.s_[120:180], 0))
    with refused("trials_not_excluded", "run 2"):
        learned.include("s1", 2, runs=[2])
    with refused("session_not_excluded"):
        learned.include("s1", 2)


def test_a_date_is_corrected(learned):
    assert command(learned, "set-date", "--subject", "s1", "--session", 2, "--date", "2025-03-04") == 0
    assert command(learned, "set-date", "--subject", "s1", "--session", 2, "--date", "03/04/25") == 2
    assert learned.session("s1", 2).scan_date == date(2025, 3, 4)


def test_the_test_list_can_change_until_something_is_learned(study, lab, tmp_path):
    lab.add(study, 1)
    before = study.status()
    (tmp_path / "other.txt").write_text("\n".join(lab.names[-50:]))
    assert command(study, "set-test-images", "--test-images", tmp_path / "other.txt") == 0
    stored = exported(study)
    assert np.array_equal(stored["splits"] == "test", np.isin(stored["images"], lab.names[-50:]))
    assert study.session("s1", 1).quality.test_trials == (stored["splits"] == "test").sum()
    study.undo()
    assert study.status() == before

    study.set_test_images(None)
    assert not study.settings.test_images_listed
    study.update(model="linear")
    for change in (study.undo, lambda: study.set_test_images(lab.test_list)):
        with refused("test_images_fixed"):
            change()


def test_undo_brings_the_models_back_without_learning_and_outlives_a_restart(learned, capsys):
    before = learned.status().subject("s1")
    learned.exclude("s1", 2, "the wrong one")
    learned.update()
    files = fingerprint(learned.path)
    assert Views(learned).preview_undo().to_learn == {} and fingerprint(learned.path) == files
    assert command(learned, "undo") == 0 and "Excluded session 2" in capsys.readouterr().out
    after = Study(learned.path).status().subject("s1")
    assert after.sessions == before.sessions and after.best.active == before.best.active
    assert command(learned, "undo") == 2 and "Undid" in learned.history()[-1].what


def test_undoing_an_acceptance_takes_the_session_out_of_the_models(learned, lab):
    lab.add(learned, 5, betas=np.roll(lab.sessions[5].betas, 1, 0))
    learned.check("s1", 5)
    learned.accept("s1", 5)
    lab.add(learned, 6)
    learned.update()
    assert learned.undo().to_learn == {"s1": [6]}
    assert states(learned)[4:] == ["held", "waiting"] and model(learned, "linear").active.sessions == [1, 2, 3, 4]


def test_a_replacement_is_undone_also_after_pruning(learned, lab):
    lab.add(learned, 4, betas=lab.sessions[4].betas + 1, replace=True)
    learned.update()
    learned.prune(keep=0)
    assert learned.undo().to_learn == {"s1": [1, 2, 3, 4]}
    assert np.array_equal(exported(learned, 4)["betas"], lab.sessions[4].betas) and learned.verify() == []


@pytest.mark.usefixtures("full_lab")
def test_an_earlier_decision_is_undone_unless_a_later_one_builds_on_it(learned):
    learned.exclude("s1", 2, runs=[1])
    learned.exclude("s1", 4)
    learned.exclude("s1", 2, runs=[2])
    first, second, _ = learned.decisions()
    with refused("later_decision", "“Excluded run 2 in session 2 of s1”"):
        learned.undo(first.id)
    learned.undo(second.id)
    learned.update()
    assert states(learned) == ["learned"] * 4 and learned.session("s1", 2).used_trials == 240


def test_a_removed_session_that_was_added_elsewhere_comes_back_held(learned, lab):
    learned.remove_session("s1", 4)
    lab.add(learned, 4, subject="s2")
    learned.undo()
    assert "same_betas" in codes(learned.session("s1", 4))


def test_the_inbox_does_not_bring_back_what_was_moved(study, lab):
    folder = study.path / "inbox/sub-s1/ses-1"
    folder.mkdir(parents=True)
    shutil.copy(lab.betas(1), folder / "betas.npy")
    shutil.copy(lab.table(1), folder / "trials.csv")
    study.poll_inbox()
    study.poll_inbox()
    study.jobs.drain(lambda job: None)
    study.move("s1", 1, "s2")
    again = Study(study.path)
    assert again.poll_inbox() + again.poll_inbox() == []

    again.remove_subject("s2")
    assert not folder.exists() and again.poll_inbox() + again.poll_inbox() == []


def test_an_acceptance_that_is_undone_while_it_is_learned_leaves_the_session_held(study, lab, tmp_path, monkeypatch):
    study.add_session("s1", 1, shutil.copy(lab.betas(1), tmp_path / "ses-9_betas.npy"), lab.table(1))
    study.accept("s1", 1)
    run_task = running.run_task

    def undo_first(*arguments):
        study.undo()
        return run_task(*arguments)

    monkeypatch.setattr(dispatch, "run_task", undo_first)
    study.update("s1", model="linear")
    assert states(study) == ["held"] and model(study, "linear").active is None


def test_renaming_cancels_an_update_of_everyone(study, lab, no_worker):
    lab.add(study, 1)
    job = study.start_update()
    study.rename_subject("s1", "p7")
    assert study.jobs.get(job).state == "cancelled"


def test_undoing_a_removal_brings_back_a_subject_whose_other_session_is_erased(study, lab):
    lab.add(study, 1, 2)
    study.remove_session("s1", 1)
    study.move("s1", 2, "s2")
    study.remove_subject("s2")
    study.undo()
    assert numbers(study) == {"s1": [1]} and study.verify() == []
