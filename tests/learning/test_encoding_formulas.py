"""The encoding model against its formulas in plain NumPy, and against scikit-learn."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from tests.support.retinotopy import CHANNELS, Participant
from voxelkeep.learning import EncodingModel
from voxelkeep.learning.algebra import quadratic_forms
from voxelkeep.learning.data import Trials
from voxelkeep.learning.encoding import fitting, receptive_fields
from voxelkeep.learning.encoding.receptive_fields import Kernels, Mixture, WindowedRidge
from voxelkeep.learning.encoding.statistics import PseudoTrials, ReducedFeatures, SufficientStatistics

IMAGES = 120
SHOWN = np.concatenate([np.arange(IMAGES), np.arange(40), np.arange(15)])
COUNTS = np.bincount(SHOWN)
NEW = np.arange(IMAGES, IMAGES + 30)


def windows():
    """Yields each window's terms, as shares of the variance and covariances over the 50 tokens."""
    positions = np.arange(7) - 3
    for size, centres in ((0.8, 1.35 * np.arange(-2, 3)), (1.5, 1.9 * np.arange(-1, 2)), (3.5, [0])):
        for y, x in product(centres, centres):
            window = np.append(np.exp(-((positions - x) ** 2 + (-positions[:, None] - y) ** 2) / (2 * size**2)), 0)
            if size == 0.8:
                yield [(1.0, np.diag(window))]
            else:
                yield [(0.6, np.diag(window)), (0.25, np.outer(window, window)), (0.15, np.diag(np.eye(50)[49]))]


def ridge_by_window(features, responses, tuning, penalty):
    """Yields each window's weights, hat matrix and log determinant. The data are centred, and weighted by √count."""
    tuned = features.reshape(IMAGES, 50, CHANNELS) @ tuning
    for terms in windows():
        times_prior = 0
        for share, over_tokens in terms:
            term = (over_tokens @ tuned).reshape(IMAGES, -1)
            times_prior += share * term * len(SHOWN) / (term * features).sum()
        kernel = times_prior @ features.T
        inverse = np.linalg.inv(kernel + penalty * np.eye(IMAGES))
        yield times_prior.T @ inverse @ responses, kernel @ inverse, -np.linalg.slogdet(inverse)[1]


def matrix_power(matrix, power):
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values**power @ vectors.T


def plain_scores(betas, all_features, new_betas, settings):
    betas, new_betas = ((each - betas.mean(0)) / betas.std(0) for each in (betas, new_betas))
    all_features = all_features - all_features[SHOWN].mean(0)
    means = np.array([betas[image == SHOWN].mean(0) for image in range(IMAGES)])
    roots = np.sqrt(COUNTS)[:, None]
    features, responses = roots * all_features[:IMAGES], roots * means

    # Receptive fields, by marginal likelihood.
    first_fit = ridge_by_window(features, responses, np.eye(CHANNELS), settings["penalty"])
    weights, hats, log_determinants = map(np.array, zip(*first_fit, strict=True))
    unexplained = (responses * (responses - hats @ responses)).sum(1)
    evidence = -((IMAGES - 1) * np.log(unexplained) + log_determinants[:, None]) / 2
    mixture = np.exp((evidence - evidence.max(0)) / 4) * (evidence >= np.sort(evidence, 0)[-6])
    mixture /= mixture.sum(0)
    weights = np.einsum("wfv,wv->fv", weights, mixture)

    # The noise, from leave-one-image-out errors, and each voxel's weight.
    fitted = all_features[:IMAGES] @ weights
    leverages = hats.diagonal(axis1=1, axis2=2).T @ mixture + COUNTS[:, None] / len(SHOWN)
    errors = betas - ((fitted - leverages * means) / (1 - leverages))[SHOWN]
    left_out = roots * fitted - np.trace(hats, axis1=1, axis2=2) @ mixture / (IMAGES - 1) * responses
    correlations = (left_out * responses).sum(0) / np.linalg.norm(left_out, axis=0) / np.linalg.norm(responses, axis=0)
    importance = correlations.clip(min=0.02) ** 2
    noise = errors.T @ errors / len(errors)
    noise += np.diag(settings["whitening"] * noise.diagonal() * importance.mean() / importance)

    # The second fit, with the voxels' tuning as the prior.
    by_place = (weights * np.sqrt(correlations.clip(min=0))).reshape(50, CHANNELS, -1)
    tuning = np.einsum("pcv,pdv->cd", by_place, by_place)
    tuning = matrix_power(tuning / np.trace(tuning) + 0.01 / CHANNELS * np.eye(CHANNELS), settings["tuning"])
    second_fit = [each for each, _, _ in ridge_by_window(features, responses, tuning, settings["penalty"])]
    weights = np.einsum("wfv,wv->fv", np.array(second_fit), mixture)

    whitener = matrix_power(noise, -0.5)
    axes = whitener @ np.linalg.svd(features @ weights @ whitener)[2][: settings["axes"]].T
    trials, predictions = new_betas @ axes, settings["trust"] * all_features[NEW] @ weights @ axes
    return trials @ predictions.T - (predictions**2).sum(1) / 2


@pytest.mark.parametrize("tuning", [0.0, 0.6])
def test_the_whole_fit_is_its_formulas(tuning, monkeypatch):
    def choose(search, recipe, donors_share):
        search.best = replace(search.best, tuning=tuning)

    monkeypatch.setattr(fitting.HyperparameterSearch, "choose", choose)
    monkeypatch.setattr(receptive_fields, "_CHEAP_REGRESSIONS", 0)
    participant = Participant(IMAGES + len(NEW), voxels=30)
    betas, new_betas = participant.betas(SHOWN), participant.betas(NEW)
    model = EncodingModel(axes=20, penalty=1.5, whitening=0.5, trust=0.9).fit(betas, participant.features[SHOWN])

    ours = model.decision_function(new_betas, participant.features[NEW])
    expected = plain_scores(betas, participant.features.astype(float), new_betas, model.settings_)
    # Calibration leaves a factor open, and each trial has a term that is the same for all candidates.
    ours, expected = (each - each.mean(1, keepdims=True) for each in (ours, expected))
    assert np.allclose(ours / ours.std(), expected / expected.std(), atol=0.01)


def ridge_of(participant, betas, penalty, components=512):
    statistics = SufficientStatistics(betas.shape[1], torch.device("cpu"))
    statistics.add(Trials(torch.from_numpy(betas).half(), torch.from_numpy(SHOWN)), torch.arange(IMAGES))
    by_place = torch.from_numpy(participant.features).unflatten(1, (50, CHANNELS))
    features = ReducedFeatures.of(by_place, torch.arange(IMAGES), components, torch.device("cpu"))
    data = PseudoTrials(statistics, features, features.images)
    return WindowedRidge(Kernels(data), penalty), (by_place - features.mean) @ features.basis


@pytest.mark.parametrize("window", [0, 12, 18])
def test_the_ridge_step_under_one_window_is_scikit_learns(window):
    participant = Participant(IMAGES + len(NEW), voxels=10)
    betas = participant.betas(SHOWN) + 0.5
    ridge, features = ridge_of(participant, betas, penalty=2.0)
    only = Mixture.of(torch.eye(35)[window].repeat(10, 1))
    predictions = ridge.predict(only, features[NEW])[1].T + ridge.data.mean_responses

    ((_, prior),) = list(windows())[window]
    windowed = participant.features * np.sqrt(prior.diagonal()).repeat(CHANNELS)
    windowed /= np.sqrt(windowed[SHOWN].var(0).sum())
    expected = Ridge(alpha=2.0).fit(windowed[SHOWN], betas).predict(windowed[NEW])
    assert np.allclose(predictions, expected, atol=2e-3)


def test_a_learned_image_is_predicted_as_a_fit_without_it_predicts_it(monkeypatch):
    monkeypatch.setattr(fitting.HyperparameterSearch, "choose", lambda *arguments: None)
    participant = Participant(IMAGES, voxels=10)
    features, betas = participant.features[:, :40], participant.betas(SHOWN)
    model = EncodingModel(penalty=2.0, trust=1.0).fit(betas, features[SHOWN])

    scaled = features / np.sqrt(features[SHOWN].var(0).sum())
    voxel_weights = model._decoder.voxel_weights.float().numpy()

    def score_of(response):
        trials, prediction = ((each - betas.mean(0)) / betas.std(0) @ voxel_weights for each in (betas, response[0]))
        return trials @ prediction - prediction @ prediction / 2

    for image in (3, 30, 100):  # shown three times, twice and once
        others = image != SHOWN
        expected = Ridge(alpha=2.0).fit(scaled[SHOWN][others], betas[others]).predict(scaled[[image]])
        among_new = model.decision_function(betas, np.stack([features[image], features.mean(0)]))
        assert np.allclose(
            among_new[:, 0] - among_new[:, 1],
            score_of(expected) - score_of(model.predict_responses(features.mean(0)[None])),
            atol=0.02,
        )


@pytest.mark.parametrize("size", [0, 1, 64, 150])
def test_quadratic_forms_by_triangles_equal_the_full_products(size):
    random = torch.Generator().manual_seed(0)
    rows, roots = torch.randn(2100, size, generator=random), torch.randn(3, size, size, generator=random)
    expected = (rows @ roots).square().sum(2)
    assert torch.allclose(quadratic_forms(rows, roots @ roots.mT), expected, rtol=1e-3, atol=1e-4)
