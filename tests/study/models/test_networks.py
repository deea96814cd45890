"""The networks as a lab meets them: their own retrievals, their record, and the study's choice of encoder."""

import json
import shutil
import zipfile

import numpy as np
import pytest

from tests.store.released import FIXTURES
from tests.support.damage import sql
from tests.support.errors import refused
from tests.support.lab import Lab, model, states, weights, write_tiny_clip
from voxelkeep import Study
from voxelkeep.learning.recipes import RECIPES, named_recipe
from voxelkeep.study.curves import forgetting_chart, training_summary


@pytest.mark.usefixtures("full_fits")
def test_a_network_has_its_own_scores_and_record_and_linear_stays_the_headline(learned, tmp_path):
    linear, network = (model(learned, name).active for name in ("linear", "mlp"))
    assert network.brain_to_image != linear.brain_to_image
    assert network.brain_to_image.top1 > 0.85 * linear.brain_to_image.top1
    assert learned.status().subject("s1").best_model == "linear"
    assert linear.training is None and linear.parameters == 120 * 120
    assert network.training.session_weights == [learned.session("s1", 4).weight]
    assert network.weights_bytes == next(learned.path.glob("subjects/1/models/2/v4/weights.*")).stat().st_size

    learned.report("s1", 4, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    for words in ("Forgetting curves of mlp", "Loss terms of version 4", "Layer movement", f"{network.parameters:,}"):
        assert words in page


@pytest.mark.parametrize(("low", "headline"), [(0.79, "linear"), (0.81, "mlp")])
def test_a_network_is_the_headline_only_if_it_is_better_by_more_than_noise(learned, low, headline):
    change = (
        "UPDATE version SET facts = json_set(facts, '$.validation.two_way.value', {}, '$.validation.two_way.low', {})"
    )
    sql(learned, change.format(0.8, 0.75) + " WHERE model_id = 1")
    sql(learned, change.format(0.85, low) + " WHERE model_id = 2")
    assert learned.status().subject("s1").best_model == headline


def test_a_sessions_response_accuracy_changes_the_network_that_is_learned_and_not_linear(learned, lab, tmp_path):
    inattentive = Study(shutil.copytree(learned.path, tmp_path / "inattentive"))
    names = np.array(lab.names)[lab.sessions[5].images]
    for study, every in ((learned, 20), (inattentive, 2)):
        rows = [f"{name},{int(place % every > 0)}" for place, name in enumerate(names)]
        (tmp_path / "trials.csv").write_text("\n".join(["image,correct", *rows]))
        study.add_session("s1", 5, lab.betas(5), tmp_path / "trials.csv")
        study.accept("s1", 5)
        study.update()
    assert [name.split("/weights")[0] for name in weights(learned).keys() - weights(inattentive).keys()] == [
        "subjects/1/models/2/v5"
    ]
    first, second = (study.retrieve("s1", 5, 1, model="mlp").top[0].score for study in (learned, inattentive))
    assert abs(first - second) > 0.005


def test_a_weight_from_the_activation_of_z_scored_betas_is_said_to_carry_nothing(study, lab, tmp_path):
    betas = lab.sessions[1].betas
    np.save(tmp_path / "z.npy", (betas - betas.mean(0)) / betas.std(0))
    (tmp_path / "trials.csv").write_text("\n".join(["image", *np.array(lab.names)[lab.sessions[1].images]]))
    session = study.add_session("s1", 1, tmp_path / "z.npy", tmp_path / "trials.csv")
    study.update()
    network = study.curves("s1")[1]
    assert "carries no information" in session.weight_in_words
    assert session.weight_in_words in training_summary(network, network.versions[-1], [session])


def test_forgetting_curves_name_their_trials_and_are_faint_on_a_handful(learned, learned_once, small_lab):
    def curves(study):
        series = forgetting_chart(study.curves("s1")[1], "brain_to_image", "two_way").series
        assert sum(each.points[-1].trials for each in series) == model(study, "mlp").active.test_trials
        assert all(f"({each.points[-1].trials} trials)" in each.label for each in series)
        return [(len(each.points), each.is_faint) for each in series]

    assert curves(learned) == [(4, False), (3, False), (2, False), (1, False)]
    small = Study(shutil.copytree(learned_once(small_lab), learned.path.with_name("small")))
    assert curves(small) == [(3, False), (1, False)]
    small.activate("s1", "mlp", 2)
    assert curves(small) == [(2, True), (1, False)]


def test_another_encoder_takes_over_for_every_subject_and_the_first_can_come_back(learned, lab):
    lab.add(learned, 6, subject="s2")
    learned.configure(encoder="dft")
    lab.add(learned, 5)
    learned.update(together=True)
    assert states(learned) == ["learned"] * 5 and states(learned, "s2") == ["learned"]
    assert model(learned, "dft").active.sessions == [1, 2, 3, 4, 5] and model(learned, "dft", "s2").active
    paused = model(learned, "mlp")
    assert (paused.paused, paused.pending_sessions, paused.active.sessions) == (True, [], [1, 2, 3, 4])
    assert learned.retrieve("s1", 1, 1, model="mlp").version == 4
    with refused("model_paused"):
        learned.update(model="mlp")

    learned.configure(encoder="mlp")
    assert model(learned, "mlp").pending_sessions == [5] and model(learned, "dft").paused


def test_the_versions_of_format_0002_still_retrieve_and_their_models_move_on(tmp_path):
    root = tmp_path / "study"
    with zipfile.ZipFile(FIXTURES / "format-0002.zip") as archive:
        archive.extractall(root)
    Lab(root, write_tiny_clip(root / "clip"), image_count=30, voxels=8, session_count=4, trials=24)
    study = Study(root)
    sql(study, "UPDATE study SET clip_key = NULL")
    study.exclude("s1", 4)
    assert model(study, "dft").recipe == RECIPES["dft"]
    assert model(study, "mlp").recipe == named_recipe("mlp", "mlp", {"width": 8})

    assert len(study.update()) == 3
    retrieved = json.loads((FIXTURES / "format-0002.json").read_text())["retrieved"]
    for name, expected in zip(("linear", "dft", "mlp"), retrieved, strict=True):
        *_, old, moved = model(study, name).versions
        assert (moved.verdict, moved.sessions, old.training) == ("new_decoder", old.sessions, None)
        assert study.retrieve("s1", 1, 2, 2, name).probability and bool(moved.training) == (name != "linear")
        assert [match.image for match in study.retrieve("s1", 1, 2, 2, name, old.version).top] == expected
    assert study.update() == [] and study.verify() == []

    # Without the stored targets, an old version runs on the same features made anew.
    sql(study, "DELETE FROM target_file WHERE kind = 'layered-0.2'")
    shutil.rmtree(root / "cache")
    again = study.retrieve("s1", 1, 2, 2, "linear", old.version)
    assert ([match.image for match in again.top], again.probability, again.evidence) == (retrieved[0], None, None)
    with refused("retired_setting"):
        study.create_model("s1", "old", "linear", {"target": "layered-0.2"})
