"""Fields, probabilities and evidence, where the answer is known."""

import numpy as np
import pytest

from tests.benchmarks.measuring import calibration_error
from tests.support.retinotopy import CHANNELS, Participant, features_of
from voxelkeep.learning import ContinualNetwork, EncodingModel

LEARNED, NEW = np.arange(260), np.arange(260, 340)
GRID_STEP = 1 / 7


@pytest.fixture(scope="module")
def participant():
    return Participant(images=340)


@pytest.fixture(scope="module")
def model(participant):
    betas = np.column_stack([participant.betas(LEARNED), participant.random.normal(size=(len(LEARNED), 200))])
    return EncodingModel().fit(betas, participant.features[LEARNED])


def with_noise_voxels(participant, betas):
    return np.column_stack([betas, participant.random.normal(size=(len(betas), 200))])


def test_planted_fields_are_found_anywhere_in_the_image_and_noise_has_none(participant, model):
    x, y, size = model.fields_[:80].T
    has_field = np.isfinite(x)
    assert has_field.mean() > 0.95 and np.isnan(model.fields_[80:]).mean() > 0.99
    assert np.hypot(x - participant.x, y - participant.y)[has_field].max() < GRID_STEP
    assert np.nanmedian(size) < 0.15


def test_noise_has_no_fields_when_a_few_images_are_shown_many_times(participant):
    shown = np.arange(240) % 3
    model = EncodingModel().fit(np.random.default_rng(0).normal(size=(240, 200)), participant.features[shown])
    assert np.isnan(model.fields_).all()


def test_fields_beat_the_same_features_without_them(participant):
    betas, new_betas = (
        each + 1.5 * participant.random.normal(size=each.shape)
        for each in map(participant.betas, (LEARNED, NEW.repeat(5)))
    )
    hits = []
    for has_fields in (True, False):
        fitted = EncodingModel(receptive_fields=has_fields).fit(betas, participant.features[LEARNED])
        hits.append((fitted.predict(new_betas, participant.features[NEW]) == np.arange(len(NEW)).repeat(5)).mean())
        assert (fitted.fields_ is None) != has_fields
    assert hits[0] > 1.25 * hits[1]


def test_evidence_adds_up_to_the_score_and_lies_in_the_half_that_was_seen(participant, model):
    betas = with_noise_voxels(participant, participant.betas(NEW))
    candidates = participant.features[np.r_[NEW, LEARNED[:5]]]
    rest = model.decision_function(betas, candidates) - model.evidence(betas, candidates).sum((2, 3))
    assert np.allclose(rest, rest[:, :1], atol=0.05)

    grids = participant.grid[NEW]
    seen_on_the_left = features_of(np.concatenate([grids[:, :, :3], np.roll(grids, 1, 0)[:, :, 3:]], 2))
    evidence = model.evidence(betas, seen_on_the_left)[np.arange(len(NEW)), np.arange(len(NEW))]
    assert (evidence[:, :, :3].sum((1, 2)) > evidence[:, :, 4:].sum((1, 2))).mean() > 0.95


@pytest.mark.parametrize("estimator", [EncodingModel(), ContinualNetwork("mlp"), ContinualNetwork("dft")], ids=repr)
def test_probabilities_are_calibrated_on_single_trials_and_on_their_means(estimator):
    random = np.random.default_rng(0)
    features = random.normal(size=(900, 30))
    # Part of each image's response is not in its features, and repeats.
    responses = features @ random.normal(size=(30, 60)) / 30**0.5 + random.normal(size=(900, 60))

    def betas(images):
        return responses[images] + 2.5 * random.normal(size=(len(images), 60))

    learned, new = np.arange(700).repeat(3), np.arange(200).repeat(15)
    estimator.fit(betas(learned), features[learned])
    for repeats in (1, 3):
        means = np.mean([betas(700 + new) for _ in range(repeats)], 0)
        probabilities = estimator.predict_proba(means, features[700:], repeats=repeats)
        assert np.allclose(probabilities.sum(1), 1)
        assert calibration_error(probabilities.max(1), probabilities.argmax(1) == new) < 0.05, repeats


def test_betas_without_a_response_give_no_confidence():
    random = np.random.default_rng(0)
    features = random.normal(size=(400, 50 * CHANNELS))
    model = EncodingModel().fit(random.normal(size=(300, 500)), features[:300])
    assert model.predict_proba(random.normal(size=(200, 500)), features[300:]).max(1).mean() < 0.04
