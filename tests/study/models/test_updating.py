import shutil
from unittest.mock import Mock

import numpy as np
import pytest

from tests.support.errors import refused
from tests.support.lab import codes, exported, fingerprint, model, states, weights
from voxelkeep import Study
from voxelkeep.store.arrays import HeldOutRanks
from voxelkeep.tasks import loading, scratch


def lines(study, name="linear"):
    return [(version.parent, version.sessions) for version in model(study, name).versions]


@pytest.mark.usefixtures("full_fits")
def test_each_session_is_one_step_for_every_model(learned):
    assert states(learned) == ["learned"] * 4
    for name in ("linear", "mlp"):
        assert lines(learned, name) == [(None, [1]), (1, [1, 2]), (2, [1, 2, 3]), (3, [1, 2, 3, 4])]
        version = model(learned, name).active
        assert version.brain_to_image.two_way > 0.8 and version.image_to_brain.two_way > 0.8
        assert version.repeats_averaged.two_way > version.brain_to_image.two_way
        assert version.device.startswith("CPU")
    assert learned.update() == []


@pytest.mark.usefixtures("full_fits")
def test_every_trial_that_is_not_a_test_trial_has_a_held_out_rank(learned):
    (path,) = learned.path.glob("subjects/1/models/1/v4/rankings.*")
    held_out = HeldOutRanks.from_bytes(path.read_bytes())
    trained = {(trial.session, trial.trial, trial.image_id) for trial in learned.trials("s1") if trial.role != "test"}
    assert {trial.role for trial in learned.trials("s1")} == {"test", "trained"}
    assert set(zip(held_out.held_out_session, held_out.held_out_trial, held_out.held_out_image, strict=True)) == trained
    version = model(learned, "linear").active
    assert version.cross_validation.two_way == pytest.approx(held_out.ranks().hits(pool=2).mean())
    assert version.cross_validation.two_way == pytest.approx(version.brain_to_image.two_way, abs=0.04)


def test_a_network_is_the_same_whether_it_fits_its_guide_or_is_handed_it(learned, lab, tmp_path):
    twin = Study(shutil.copytree(learned.path, tmp_path / "twin"))
    for study in (learned, twin):
        lab.add(study, 5)
    learned.update()
    twin.update(model="mlp")
    twin.update()
    assert weights(learned) == weights(twin)


def test_every_version_has_the_same_pool_and_a_row_of_the_matrix(learned, lab):
    curves = learned.curves("s1")[0]
    assert {version.brain_to_image.pool for version in curves.versions} == {60}
    assert [list(row) for row in curves.matrix] == [[1], [1, 2], [1, 2, 3], [1, 2, 3, 4]]
    assert curves.matrix[-1][2]["brain_to_image"].trials == lab.is_test(2).sum()
    assert curves.forgetting["brain_to_image"].trials == sum(lab.is_test(number).sum() for number in (1, 2, 3))


def test_without_a_list_the_pool_is_filled_with_test_images_not_yet_shown(lab, tmp_path):
    study = Study.create(tmp_path / "study", lab.images, clip=lab.clip)
    lab.add(study, 1, 2, 3)
    study.update(model="linear")
    pools = {version.brain_to_image.pool for version in model(study, "linear").versions}
    assert len(pools) == 1 and 15 < pools.pop() < 45


def test_together_makes_one_step_and_a_late_session_is_the_next(study, lab):
    lab.add(study, 3, 1)
    study.update(together=True)
    lab.add(study, 2)
    study.update()
    assert lines(study) == lines(study, "mlp") == [(None, [1, 3]), (1, [1, 2, 3])]


def test_subjects_are_updated_apart(study, lab):
    lab.add(study, 1)
    lab.add(study, 2, subject="s2")
    study.update("s2")
    assert (states(study), states(study, "s2")) == (["waiting"], ["learned"])


@pytest.mark.parametrize("encoder", ["mlp", "dft"])
@pytest.mark.usefixtures("full_fits")
def test_changing_the_test_trials_betas_changes_no_weight(lab, tmp_path, encoder):
    studies = [lab.study(tmp_path / name, encoder=encoder) for name in ("plain", "changed")]
    for number in range(1, 5):
        betas = lab.sessions[number].betas.copy()
        noise = betas.mean(0) + betas.std(0) * np.random.default_rng(number).normal(size=betas.shape)
        noise[::4] *= 100  # These are left out as extreme, and the others are scored.
        betas[lab.is_test(number)] = noise[lab.is_test(number)]
        # Without responses, so that voxel activation sets the weight.
        for study, values in zip(studies, (None, betas), strict=True):
            lab.add(study, number, betas=values, columns={"image": "image", "correct": None})
    for study in studies:
        study.update(together=encoder == "dft")
    assert weights(studies[0]) == weights(studies[1]) != {}
    assert model(studies[0], encoder).active.validation.trials >= 100
    assert model(studies[1], encoder).active.brain_to_image.two_way < 0.65


def test_versions_never_change_and_are_the_same_wherever_the_betas_wait(learned, lab, tmp_path, monkeypatch):
    in_scratch_file, read_again = (Study(shutil.copytree(learned.path, tmp_path / name)) for name in "ab")
    before = {name: digest for name, digest in fingerprint(learned.path).items() if "/" in name}
    for study in (learned, in_scratch_file, read_again):
        lab.add(study, 5)
        if study is read_again:
            monkeypatch.setattr(scratch, "tempfile", Mock(TemporaryFile=Mock(side_effect=OSError("The disk is full"))))
        study.update()
        monkeypatch.setattr(loading, "_MAX_HOST_BYTES", 0)
    assert before.items() <= fingerprint(learned.path).items()
    assert weights(learned) == weights(in_scratch_file) == weights(read_again)


def test_a_session_of_test_images_is_scored_and_not_learned(study, lab, tmp_path):
    rows = np.flatnonzero(lab.is_test(8))
    np.save(tmp_path / "b.npy", lab.sessions[8].betas[rows])
    (tmp_path / "t.csv").write_text("\n".join(["image", *(lab.names[i] for i in lab.sessions[8].images[rows])]))
    session = study.add_session("s1", 2, tmp_path / "b.npy", tmp_path / "t.csv")
    assert {"no_training_trials", "z_scored_with_test_trials"} <= set(codes(session))
    assert study.update() == []
    lab.add(study, 1)
    study.update()
    first, second = model(study, "mlp").versions
    assert second.test_trials == first.test_trials + len(rows)
    assert len(set(weights(study).values())) == 2


def learn_harmful_sessions(learned, lab):
    for number in (5, 6, 7, 8):
        lab.add(learned, number)
        sign = np.where(exported(learned, number)["splits"] == "train", -1, 1)[:, None]
        lab.add(learned, number, betas=sign * lab.sessions[number].betas, replace=True)
        learned.check("s1", number)
        learned.accept("s1", number)
    learned.update(model="linear", together=True)


def test_a_session_that_made_a_model_worse_is_learned_once_accepted(learned, lab):
    learn_harmful_sessions(learned, lab)
    for number in (5, 6, 7, 8):
        learned.accept("s1", number)
    learned.update(model="linear", together=True)
    version = model(learned, "linear").active
    assert (version.version, version.verdict, len(version.sessions)) == (6, "worse", 8)
    assert ("worse_update", True) in [(flag.code, flag.accepted) for flag in learned.session("s1", 5).flags]


def test_a_worse_update_is_kept_but_not_active_until_the_operator_says_so(learned, lab):
    learn_harmful_sessions(learned, lab)
    linear = model(learned, "linear")
    assert (linear.active_version, linear.versions[-1].verdict) == (4, "worse")
    assert "worse_update" in codes(learned.session("s1", 5))
    assert states(learned)[4:] == ["held"] * 4
    assert learned.update(model="linear") == []
    learned.activate("s1", "linear", 5)
    assert model(learned, "linear").active_version == 5
    assert "worse_update" not in codes(learned.session("s1", 5))


def test_after_going_back_sessions_are_retaken_only_when_asked(learned, lab):
    learned.activate("s1", "mlp", 3)
    assert (states(learned)[3], codes(learned.session("s1", 4))) == ("waiting", ["gone_back"])
    lab.add(learned, 5)
    learned.update()
    assert lines(learned, "mlp")[-1] == (3, [1, 2, 3, 5])
    learned.update(again=True)
    assert lines(learned, "mlp")[-1] == (5, [1, 2, 3, 4, 5])
    assert len(lines(learned)) == 5 and states(learned) == ["learned"] * 5


def test_a_new_model_catches_up_and_the_headline_model_answers(learned):
    learned.create_model("s1", "paper", "published", {"width": 16, "epochs": 1})
    learned.update(together=True)
    subject = learned.status().subject("s1")
    assert lines(learned, "paper") == [(None, [1, 2, 3, 4])]
    assert subject.best_model == "linear"
    assert learned.retrieve("s1", 1, 1).model == subject.best_model
    with refused("invalid_setting", "epochs"):
        learned.create_model("s1", "odd", "mlp", {"epochs": 0})
