"""A study's version as a fitted estimator."""

import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from tests.store.released import FIXTURES
from tests.support.errors import refused
from tests.support.lab import exported, model
from voxelkeep import Study
from voxelkeep.learning import ContinualNetwork, EncodingModel
from voxelkeep.store.database import Store
from voxelkeep.study.estimators import load_estimator
from voxelkeep.vision import embed_images

both = pytest.mark.parametrize("name", ["linear", "mlp"])


def load(study, name, version=None):
    return load_estimator(Store.open(study.path), "s1", name, version)


@pytest.fixture(scope="module")
def features(full_lab):
    """A row for each of the lab's images. The test images come first."""
    return embed_images([full_lab.images / name for name in full_lab.names], full_lab.clip)


@both
@pytest.mark.parametrize(("version", "number", "needs_baseline"), [(None, 4, False), (None, 2, True), (3, 3, False)])
def test_it_ranks_test_trials_as_the_study_does(learned, lab, features, name, version, number, needs_baseline):
    estimator = load(learned, name, version)
    session = exported(learned, number)
    is_test = session["splits"] == "test"
    arguments = (session["betas"][is_test], features[: len(lab.test_names)])
    baseline = session["betas"][~is_test] if needs_baseline else None
    scores = estimator.decision_function(*arguments, baseline)
    probabilities = estimator.predict_proba(*arguments, baseline)
    evidence = estimator.evidence(*arguments, baseline)
    best = estimator.predict(*arguments, baseline)

    assert is_test.sum() > 30
    for row, trial in enumerate(session["trials"][is_test].tolist()):
        expected = learned.retrieve("s1", number, trial, model=name, version=version)
        shown = lab.test_names.index(expected.shown)
        assert (expected.rank, expected.pool) == ((scores[row] >= scores[row, shown]).sum(), scores.shape[1])
        assert lab.test_names[best[row]] == expected.top[0].image
        assert probabilities[row, shown] == pytest.approx(expected.probability, abs=2e-3)
        assert np.allclose(evidence[row, shown], expected.evidence, atol=0.01)


@both
def test_it_predicts_responses_in_the_units_of_the_latest_session(learned, lab, features, name):
    estimator = pickle.loads(pickle.dumps(load(learned, name)))
    assert type(estimator) is {"linear": EncodingModel, "mlp": ContinualNetwork}[name]
    assert estimator.fields_.shape == (lab.voxels, 3)
    assert estimator.settings_ == model(learned, name).active.record.chosen

    session = exported(learned, 4)
    is_test = session["splits"] == "test"
    betas = session["betas"][is_test]
    predicted = estimator.predict_responses(features[[lab.names.index(image) for image in session["images"][is_test]]])
    assert np.square(betas - predicted).sum() < np.square(betas - session["betas"][~is_test].mean(0)).sum()


@both
def test_a_learned_image_among_new_ones_is_scored_as_a_search_scores_it(learned, lab, features, name):
    """A search leaves a learned image's own trials out. Among learned images alone, the estimator does not."""
    learned.add_gallery("all", lab.images)
    (expected,) = learned.search("s1", gallery="all", model=name, session=4, trials=[1], k=len(lab.names)).trials
    session = exported(learned, 4)
    estimator = load(learned, name)
    (scores,) = estimator.decision_function(session["betas"][:1], features)
    assert len(expected.top) == len(lab.names)
    for hit in expected.top:
        assert scores[lab.names.index(hit.image)] == pytest.approx(hit.score, abs=0.02)

    rows = [lab.names.index(image) for image in session["images"][session["splits"] == "train"]]
    assert not np.allclose(estimator.decision_function(session["betas"][:1], features[rows]), scores[rows], atol=0.1)


@both
def test_it_refuses_to_continue_but_can_be_fitted_afresh(learned, lab, features, name):
    estimator = load(learned, name)
    betas = lab.sessions[5].betas[:60]
    shown = features[lab.sessions[5].images[:60], :40]
    before = estimator.decision_function(betas, features[:5])
    with refused("stored_version", "call fit"):
        estimator.partial_fit(betas, shown)
    assert np.array_equal(estimator.decision_function(betas, features[:5]), before)
    assert estimator.fit(betas, shown).partial_fit(betas, shown).predict(betas, shown).shape == (60,)


def test_a_network_without_a_guide_is_wrapped_unless_it_takes_other_features(study, lab, features):
    lab.add(study, 1)
    for name, target in (("alone", "layered"), ("paper", "class")):
        study.create_model("s1", name, "published", {"target": target, "width": 8, "epochs": 1, "batch_size": 128})
        study.update(model=name)
    assert load(study, "alone").predict_proba(lab.sessions[1].betas[:3], features).shape == (3, len(features))
    with refused("unsupported_target", "'class'"):
        load(study, "paper")


@pytest.mark.parametrize("format", ["0001", "0002"])
def test_a_version_of_an_earlier_release_is_refused(tmp_path, format):
    with zipfile.ZipFile(FIXTURES / f"format-{format}.zip") as archive:
        archive.extractall(tmp_path / "study")
    with refused("retired_version", "Update the study"):
        load(Study(tmp_path / "study"), "linear")


def test_importing_the_module_loads_no_torch():
    program = "import sys, voxelkeep.study.estimators; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
