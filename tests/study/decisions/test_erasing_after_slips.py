"""Erasing takes what is the person's, under whatever id it came, and nothing that proved to be someone else's."""

import shutil

from tests.support.errors import refused


def drop(study, lab, subject, number):
    folder = study.path / f"inbox/sub-{subject}/ses-{number}"
    folder.mkdir(parents=True)
    shutil.copy(lab.betas(number), folder / "betas.npy")
    shutil.copy(lab.table(number), folder / "trials.csv")
    return folder


def test_the_files_of_a_session_that_was_moved_away_are_not_erased(study, lab):
    folder = drop(study, lab, "s1", 2)
    lab.add(study, 1)
    study.poll_inbox()
    study.poll_inbox()
    study.jobs.drain(lambda job: None)
    study.move("s1", 2, "s2", 1)
    with refused("inbox_has_other_subject"):
        study.remove_subject("s1")
    assert (folder / "betas.npy").exists()


def test_what_lies_under_a_former_id_is_asked_about(study, lab):
    lab.add(study, 1)
    study.rename_subject("s1", "p7")
    folder = drop(study, lab, "s1", 2)
    (folder.parent / "T1.nii").write_text("a head")
    with refused("inbox_owner_unclear"):
        study.remove_subject("p7")
    shutil.rmtree(folder)
    assert "inbox/sub-s1" in " ".join(study.remove_subject("p7"))


def test_outputs_under_an_id_that_is_in_use_again_go_with_their_participant(study, lab):
    lab.add(study, 1)
    study.report("s1", 1, study.path / "reports/first.html")
    study.rename_subject("s1", "p7")
    lab.add(study, 2)
    study.maps.export(study.maps.measure("p7"), study.path / "reports/ceiling.csv")
    study.report("s1", 2, study.path / "reports/second.html")
    study.remove_subject("p7")
    assert {path.name for path in study.path.glob("reports/*")} == {"second.html", "second_tables"}


def test_decisions_about_others_and_about_the_study_stay_and_can_be_undone(study, lab):
    lab.add(study, 1, 2)
    study.move("s1", 2, "s2")
    lab.add(study, 3, subject="s2")
    study.set_test_images(None)
    study.exclude("s2", 2, "slept", runs=[1])
    study.remove_subject("s1")
    kept = [decision.what for decision in study.decisions()]
    assert kept == ["Chose the test images by hash", "Excluded run 1 in session 2 of s2"]
    study.undo()
    study.undo()
    assert study.settings.test_images_listed and study.verify() == []
    assert study.session("s2", 2).used_trials == lab.trials


def test_a_comparison_that_used_their_session_under_another_id_goes(study, lab):
    lab.add(study, 1, 2)
    out = study.path / "reports/compared"
    study.compare("s1", out, protocol="1,1", methods=["linear"], seeds=1)
    study.move("s1", 2, "s2")
    study.remove_subject("s2")
    assert not (out / "results.csv").exists()
