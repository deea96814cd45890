"""Sessions are compared with each other, and the odd one out is held, whenever it came."""

import numpy as np
import pytest

from tests.support.lab import codes, model, states
from tests.support.nothing import add
from voxelkeep.qc.agreement import have_same_tuning, image_components, tuning_of_halves


def stranger(betas):
    return betas[:, ::-1]


@pytest.mark.parametrize("odd", [1, 2, 3])
@pytest.mark.parametrize("together", [False, True])
def test_the_odd_one_of_a_first_step_is_held(scanner, odd, together):
    for number in (1, 2, 3):
        shown = scanner.random.permutation(600)[:200]
        betas = scanner.responses[shown] + 1.5 * scanner.random.normal(size=(200, 100))
        add(scanner.study, number, stranger(betas) if number == odd else betas, scanner.names[shown])
    scanner.study.update(model="linear", together=together)
    for session in scanner.subject.sessions:
        assert (session.state, session.is_good) == (("held", False) if session.number == odd else ("learned", True))


@pytest.mark.usefixtures("full_fits")
def test_a_first_session_that_was_learned_is_outvoted_by_the_next_two(scanner):
    study = scanner.study
    scanner.add(1, 300, change=stranger)
    study.update(model="linear")
    scanner.add(2, 300)
    assert states(study) == ["learned", "held"] and scanner.subject.undecided == [1, 2]

    scanner.add(3, 300)
    study.update(model="linear")
    assert states(study) == ["held", "learned", "learned"] and model(study, "linear").active.sessions == [2, 3]
    assert [session.is_good for session in scanner.subject.sessions] == [False, True, True]


@pytest.mark.parametrize("decide", ["exclude", "accept"])
def test_deciding_about_one_of_two_clears_the_other_until_that_is_undone(scanner, decide):
    scanner.add(1, 300)
    scanner.add(2, 300, change=stranger)
    assert states(scanner.study) == ["held", "held"]
    getattr(scanner.study, decide)("s1", 2)
    assert scanner.study.session("s1", 1).is_good
    scanner.study.undo()
    assert states(scanner.study) == ["held", "held"]


def test_a_session_is_checked_once_the_model_no_longer_knows_it(scanner):
    study = scanner.study
    for number in (1, 2, 3):
        scanner.add(number, 200)
    study.update(model="linear", together=True)
    assert study.check("s1", 3).check is None
    study.exclude("s1", 2)
    study.update(model="linear")
    checker = model(study, "linear").versions[study.session("s1", 3).check.version - 1]
    assert checker.sessions == [1]


@pytest.mark.usefixtures("full_fits")
def test_scrambled_voxels_are_held_though_there_are_few_images(scanner):
    for number in (1, 2):
        shown = scanner.random.permutation(500) % 50
        betas = scanner.responses[shown] + scanner.random.normal(size=(500, 100))
        add(scanner.study, number, stranger(betas) if number == 2 else betas, scanner.names[shown])
        scanner.study.update(model="linear")
    assert "at_chance" in codes(scanner.study.session("s1", 2))


@pytest.mark.parametrize("seed", range(5))
def test_sessions_of_different_categories_do_not_disagree(seed):
    random = np.random.default_rng(seed)
    kinds = np.arange(600) // 50
    features = (random.normal(size=(12, 24))[kinds] + 0.7 * random.normal(size=(600, 24))).astype(np.float32)
    betas = random.normal(size=(12, 100))[kinds] + random.normal(size=(600, 100))
    components = image_components(features)
    first, second = (tuning_of_halves(betas[rows], rows, 0 * rows, components) for rows in np.split(np.arange(600), 2))
    assert have_same_tuning(first, second) is not False
