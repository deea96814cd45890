"""`EncodingModel` and `ContinualNetwork` as a script uses them."""

import doctest
import pickle
from importlib import import_module

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from tests.support.errors import refused
from voxelkeep.errors import InputError, NotFitted
from voxelkeep.learning import ContinualNetwork, EncodingModel, encoding_model

RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.normal(size=(260, 12))
SIGNAL = FEATURES @ RANDOM.normal(size=(12, 30))
BETAS = SIGNAL + 4 * RANDOM.normal(size=SIGNAL.shape)
LEARNED, NEW = slice(200), slice(200, None)
both = pytest.mark.parametrize("make", [EncodingModel, ContinualNetwork])


def scores(estimator, betas=BETAS, features=FEATURES):
    return estimator.fit(betas[LEARNED], features[LEARNED]).decision_function(betas[NEW], features[NEW])


def top1(found):
    return (found.argmax(1) == np.arange(len(found))).mean()


@pytest.mark.parametrize("module", ["learning.encoding_model", "learning.continual_network", "vision.features"])
def test_the_examples_in_the_docstrings_run(module):
    result = doctest.testmod(import_module(f"voxelkeep.{module}"))
    assert result.attempted and not result.failed


@pytest.mark.parametrize(
    ("scale", "offset"), [(1e-12, 0), (300, 20_000), (1e20, 0), (1, 1e9), (np.arange(1, 31), -np.arange(30))]
)
def test_betas_may_be_in_any_units(scale, offset):
    plain, scaled = EncodingModel(), EncodingModel()
    assert np.allclose(scores(scaled, scale * BETAS + offset), scores(plain), atol=0.02)
    responses = (scaled.predict_responses(FEATURES[NEW]) - offset) / scale
    assert np.allclose(responses, plain.predict_responses(FEATURES[NEW]), atol=0.02)
    assert np.square(responses - SIGNAL[NEW]).mean() < 0.2 * SIGNAL.var()


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_features_may_be_of_any_size(scale):
    assert top1(scores(EncodingModel(), features=scale * (FEATURES + 1e9))) > 0.6


@both
def test_a_session_at_a_time_is_as_good_as_all_at_once_whatever_each_sessions_units(make):
    stepwise = make()
    for number, rows in enumerate(np.arange(200).reshape(4, -1)):
        stepwise.partial_fit(10.0**-number * BETAS[rows] + number, FEATURES[rows])
    found = stepwise.decision_function(BETAS[NEW], FEATURES[NEW], baseline=BETAS[LEARNED])
    assert top1(found) == pytest.approx(top1(scores(make())), abs=0.07)
    assert top1(stepwise.decision_function(1e-3 * BETAS[NEW] + 3, FEATURES[NEW])) > 0.6


@both
def test_they_follow_scikit_learns_conventions(make):
    betas, features, random_state = BETAS.copy(), FEATURES.copy(), torch.get_rng_state()
    estimator = make().set_params(**{"axes": 9} if make is EncodingModel else {"epochs": 2})
    first = scores(estimator, betas, features)
    assert np.array_equal(betas, BETAS) and np.array_equal(features, FEATURES)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert repr(estimator) in ("EncodingModel(axes=9)", "ContinualNetwork(epochs=2)")

    check_is_fitted(estimator)
    copy = pickle.loads(pickle.dumps(estimator))
    assert np.array_equal(copy.decision_function(BETAS[NEW], FEATURES[NEW]), first)
    assert np.array_equal(scores(estimator), first)
    with pytest.raises(NotFitted):
        clone(estimator).predict(BETAS, FEATURES)
    assert np.array_equal(scores(clone(estimator)), first)


@pytest.mark.parametrize("conditions", [2, 4, 40])
def test_conditions_that_were_all_learned_are_told_apart_in_new_trials(conditions):
    random = np.random.default_rng(0)
    patterns, shown = random.normal(size=(conditions, 50)), np.arange(240) % conditions
    first, second = patterns[shown] + random.normal(size=(2, 240, 50))
    model = EncodingModel().fit(first, np.eye(conditions)[shown])
    assert (model.predict(second, np.eye(conditions)) == shown).mean() > 0.9


@both
def test_a_fit_that_is_interrupted_or_refused_leaves_no_trace(make, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    plain, interrupted = (make().fit(BETAS[:100], FEATURES[:100]) for _ in range(2))
    with monkeypatch.context() as for_now, pytest.raises(KeyboardInterrupt):
        for_now.setattr(encoding_model, "fit_encoding_model", interrupt)
        interrupted.partial_fit(1000 * BETAS[100:200], FEATURES[100:200])
    with pytest.raises(InputError):
        interrupted.fit(BETAS, FEATURES[1:])
    for _ in range(2):
        assert np.array_equal(*(each.decision_function(BETAS[NEW], FEATURES[NEW]) for each in (plain, interrupted)))
        for each in (plain, interrupted):
            each.partial_fit(BETAS[100:200], FEATURES[100:200])


def test_missing_and_constant_voxels_are_ignored():
    betas = np.column_stack([BETAS, np.full(260, np.nan), np.ones(260)])
    betas[::7, 0] = np.nan
    assert top1(scores(EncodingModel(), betas)) > 0.6


def test_equal_rows_of_features_are_repeats_and_are_never_split_across_folds():
    """Each image has a pattern of its own that its features do not explain. A split image would give it away."""
    features, patterns = RANDOM.normal(size=(150, 400)), RANDOM.normal(size=(150, 60))
    shown = np.arange(100).repeat(4)
    model = EncodingModel().fit(patterns[shown] + 0.1 * RANDOM.normal(size=(400, 60)), features[shown])
    assert model.predict_proba(patterns[100:], features[100:]).max(1).mean() < 0.15


@pytest.mark.parametrize(("accuracy", "offset", "rate"), [(0.9, 0, 0.9), (None, 1000, 1.0), (None, -1000, 0.0)])
def test_dcl_weighs_a_session_by_response_accuracy_or_else_by_activation(accuracy, offset, rate):
    network = ContinualNetwork(epochs=1).partial_fit(BETAS + offset, FEATURES, response_accuracy=accuracy)
    assert network.training_.session_weights == [pytest.approx(np.exp(1 - rate))]


def test_a_network_without_a_guide_scores_but_predicts_no_responses():
    network = ContinualNetwork(guide="none", temperature=0.1, width=32, epochs=30)
    assert top1(scores(network)) > 0.3
    assert np.allclose(network.predict_proba(BETAS[NEW], FEATURES[NEW]).sum(1), 1)
    with refused("no_encoding_model"):
        network.predict_responses(FEATURES)


def test_a_donor_must_be_fitted_on_the_same_kind_of_features():
    donor = EncodingModel().fit(BETAS, FEATURES)
    newcomer = EncodingModel().fit(BETAS[:15, :5], FEATURES[:15], donors=[donor])
    assert newcomer.partial_fit(BETAS[:15, :5], FEATURES[:15]).settings_["borrowing"] > 0.9
    assert newcomer.partial_fit(BETAS[:15, :5], FEATURES[:15], donors=[]).settings_["borrowing"] == 0
    with refused("donor_feature_mismatch"):
        EncodingModel().fit(BETAS, FEATURES[:, :5], donors=[donor])
    with refused("invalid_donor"):
        EncodingModel().fit(BETAS, FEATURES, donors=[ContinualNetwork().fit(BETAS, FEATURES)])


@both
@pytest.mark.parametrize(
    ("betas", "features", "code", "facts"),
    [
        (BETAS[:-1], FEATURES, "trial_count_mismatch", "259 rows and features has 260"),
        (BETAS[:, 0], FEATURES, "invalid_shape", r"\(trials, voxels\), but its shape is \(260,\)"),
        (BETAS[:5], FEATURES[:5], "too_few_trials", "at least 10 trials"),
        (BETAS[:, :7], FEATURES, "voxel_count_mismatch", "fitted on 30 voxels"),
        (BETAS, FEATURES[:, :7], "feature_count_mismatch", "fitted on 12 features"),
        (BETAS * 0, FEATURES, "constant_betas", ""),
        (BETAS * np.inf, FEATURES, "not_finite", "betas holds infinite"),
        (BETAS * np.nan, FEATURES, "empty_trial", "Row 0 of betas"),
        (BETAS, FEATURES * np.nan, "not_finite", "features holds NaN"),
        (BETAS, np.full((260, 12), "a.png"), "invalid_dtype", ""),
        ([[1, 2], [3]], FEATURES, "invalid_array", ""),
    ],
)
def test_a_session_that_is_refused_says_why_and_changes_nothing(make, betas, features, code, facts):
    estimator = make()
    before = scores(estimator)
    with refused(code, facts):
        estimator.partial_fit(betas, features)
    assert np.array_equal(estimator.decision_function(BETAS[NEW], FEATURES[NEW]), before)


@pytest.mark.parametrize(
    ("call", "code", "facts"),
    [
        (lambda: EncodingModel(penalty=-1).fit(BETAS, FEATURES), "invalid_setting", "penalty"),
        (lambda: EncodingModel(device="tpu").fit(BETAS, FEATURES), "invalid_setting", "'auto' or 'cpu'"),
        (lambda: EncodingModel(receptive_fields=True).fit(BETAS, FEATURES), "no_token_grid", "50 tokens"),
        (lambda: EncodingModel().fit(BETAS, np.ones((260, 3))), "too_few_images", "two different images"),
        (lambda: EncodingModel().fit(BETAS, FEATURES * np.r_[1e4, np.ones(11)]), "unscaled_features", "standardise"),
        (lambda: EncodingModel().fit(BETAS, FEATURES, donors=EncodingModel()), "invalid_argument", "a list"),
        (lambda: ContinualNetwork(target="class"), "unknown_setting", "no setting target"),
        (lambda: EncodingModel().set_params(width=3), "unknown_setting", "width"),
        (
            lambda: EncodingModel().fit(BETAS, FEATURES).evidence(BETAS, FEATURES),
            "no_token_grid",
            "features on a spatial grid",
        ),
        (
            lambda: EncodingModel().fit(BETAS, FEATURES).predict_proba(BETAS, FEATURES, repeats=0),
            "invalid_argument",
            "at least 1",
        ),
        (lambda: ContinualNetwork("linear").fit(BETAS, FEATURES), "invalid_setting", "'mlp' or 'dft'"),
        (lambda: ContinualNetwork(epoch=3), "unknown_setting", "no setting epoch"),
        (lambda: ContinualNetwork().fit(BETAS, FEATURES, response_accuracy=90), "invalid_argument", "from 0 to 1"),
        (
            lambda: ContinualNetwork().fit(BETAS, FEATURES).set_params(width=8).partial_fit(BETAS, FEATURES),
            "setting_fixed",
            "from scratch",
        ),
    ],
)
def test_settings_that_cannot_be_met_are_refused(call, code, facts):
    with refused(code, facts):
        call()
