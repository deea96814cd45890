"""A participant who does a continuous recognition task, and whose voxels are tuned to image features."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_NOISE_SOURCES = 30
_SHOWINGS = 3


@dataclass(frozen=True)
class SimulatedSession:
    number: int
    betas: NDArray[np.float32]
    images: NDArray[np.int64]
    runs: NDArray[np.int64]
    old: NDArray[np.bool_]
    pressed: NDArray[np.bool_]
    correct: NDArray[np.bool_]
    changed_mind: NDArray[np.bool_]


def _standardised(values: NDArray[np.float32]) -> NDArray[np.float32]:
    result: NDArray[np.float32] = (values - values.mean(0)) / (values.std(0) + 1e-6)
    return result


def _showings(images: int, total: int, random: np.random.Generator) -> NDArray[np.int64]:
    """Each image about three times, some repeats soon after the first showing and some months later."""
    repeats = max(_SHOWINGS, -(-total // images))
    first = random.uniform(size=(images, 1))
    later = first + random.exponential(size=(images, repeats - 1)) * random.choice(
        [0.01, 0.3], size=(images, repeats - 1)
    )
    times = np.hstack([first, later % 1]).ravel()
    return np.repeat(np.arange(images), repeats)[np.argsort(times)][:total]


def simulate_sessions(
    features: NDArray[np.float32],
    voxels: int,
    sessions: int,
    trials: int,
    signal: float | NDArray[np.float32],
    runs: int = 6,
    seed: int = 0,
) -> Iterator[SimulatedSession]:
    """`features` is images x anything. `signal` is a typical voxel's signal over its noise, in amplitude.

    Responses saturate, tuning drifts from session to session, and signal fades as recognition gets worse.
    Noise is shared between voxels, carries over between trials, and shifts with each run.
    """
    random = np.random.default_rng(seed)

    def normal(*shape: int) -> NDArray[np.float32]:
        return random.standard_normal(shape, dtype=np.float32)

    features = features - features.mean(0)
    features = features / np.sqrt(np.square(features).sum(1).mean())
    tuning = normal(features.shape[1], voxels)
    strength = signal * random.gamma(2, 0.5, voxels).astype(np.float32)
    baseline, scale = 0.4 + 0.5 * normal(voxels), np.exp(0.3 * normal(voxels))
    noise_patterns = normal(_NOISE_SOURCES, voxels) / np.arange(1, _NOISE_SOURCES + 1, dtype=np.float32)[:, None]
    order = _showings(len(features), sessions * trials, random)
    is_old = np.ones(len(order), bool)
    is_old[np.unique(order, return_index=True)[1]] = False
    run_of_trial = 1 + np.arange(trials) * runs // trials
    drift = np.float32(0.5 / np.sqrt(max(sessions, 10)))

    for index in range(sessions):
        span = slice(index * trials, (index + 1) * trials)
        accuracy = 0.93 - 0.24 * index / max(sessions - 1, 5)
        tuning = np.sqrt(1 - drift**2) * tuning + drift * normal(*tuning.shape)
        response = _standardised(np.tanh(features[order[span]] @ tuning + 0.5))
        noise = 0.8 * normal(trials, voxels) + 0.5 * normal(trials, _NOISE_SOURCES) @ noise_patterns
        noise[1:] += 0.25 * noise[:-1]
        noise += 0.15 * normal(runs, voxels)[run_of_trial - 1]
        engagement = np.float32(0.4 + 0.6 * accuracy)
        betas = scale * (engagement * (baseline + strength * response) + noise)
        pressed = random.uniform(size=trials) > 0.02
        correct = pressed & (random.uniform(size=trials) < accuracy)
        changed_mind = random.uniform(size=trials) < 0.3 * (1 - accuracy)
        yield SimulatedSession(
            index + 1, betas, order[span], run_of_trial, is_old[span], pressed, correct, changed_mind
        )
