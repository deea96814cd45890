import numpy as np
import pytest

from voxelkeep.qc.table_alignment import check_alignment


def code(signal, expected, seed):
    random = np.random.default_rng(seed)
    scores = (random.normal(size=(24, 24)) + signal * np.eye(24)).astype(np.float32)
    problem = check_alignment(scores, np.arange(24), np.ones(24, bool), np.arange(24) // 4, expected).problem
    return problem and problem.code


@pytest.mark.parametrize(("signal", "expected"), [(0, 0.5), (0.5, 0.55), (1.5, 0.8)], ids=["useless", "weak", "good"])
def test_a_sound_session_is_rarely_flagged_whatever_the_model(signal, expected):
    assert sum(bool(code(signal, expected, seed)) for seed in range(200)) <= 2


def test_a_session_at_chance_is_not_given_a_made_up_cause():
    found = [code(0, 0.9, seed) for seed in range(200)]
    assert found.count("at_chance") >= 197
