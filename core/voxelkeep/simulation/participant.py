"""A participant who does a continuous recognition task, and whose voxels are tuned to image features."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_NOISE_SOURCES = 30
_PRESENTATIONS = 3


@dataclass(frozen=True)
class SimulatedSession:
    """One scan, with the participant's responses. Each array has an entry for each trial."""

    number: int
    betas: NDArray[np.float32]  # trials x voxels
    images: NDArray[np.int64]  # rows of the features
    runs: NDArray[np.int64]
    old: NDArray[np.bool_]  # the image has been shown before
    pressed: NDArray[np.bool_]
    correct: NDArray[np.bool_]
    changed_mind: NDArray[np.bool_]


def _normal(random: np.random.Generator, *shape: int) -> NDArray[np.float32]:
    return random.standard_normal(shape, dtype=np.float32)


def _presentation_order(images: int, total: int, soonest: float, random: np.random.Generator) -> NDArray[np.int64]:
    """Chooses the image of each of `total` trials.

    Each is shown about three times, some repeats soon after the first presentation and some months later.
    """
    presentations = max(_PRESENTATIONS, math.ceil(total / images))
    # Times run from 0 to 1 over all the sessions, and wrap round.
    first_times = random.uniform(size=(images, 1))
    delays = random.exponential(size=(images, presentations - 1))
    delay_scales = random.choice([soonest, 0.3], size=(images, presentations - 1))
    later_times = (first_times + delays * delay_scales) % 1

    times = np.hstack([first_times, later_times]).ravel()
    shown = np.repeat(np.arange(images), presentations)
    return shown[np.argsort(times)][:total]


def _noise(
    random: np.random.Generator, patterns: NDArray[np.float32], run_of_trial: NDArray[np.int64], runs: int
) -> NDArray[np.float32]:
    """Draws a session's noise, as trials x voxels. `patterns` is sources x voxels."""
    trials = len(run_of_trial)
    sources, voxels = patterns.shape
    noise = 0.8 * _normal(random, trials, voxels)  # each voxel's own
    noise += 0.5 * _normal(random, trials, sources) @ patterns  # shared between voxels
    noise[1:] += 0.25 * noise[:-1]  # correlated with the trial before
    noise += 0.15 * _normal(random, runs, voxels)[run_of_trial - 1]  # each run's shift
    return noise


def simulate_sessions(
    features: NDArray[np.float32],
    voxels: int,
    sessions: int,
    trials: int,
    signal: float | NDArray[np.float32],
    runs: int = 6,
    seed: int = 0,
    soonest: float = 0.01,
    drift: float | None = None,
    visibility: NDArray[np.float32] | None = None,
) -> Iterator[SimulatedSession]:
    """Simulates one participant's sessions, one at a time.

    `features` is images x anything. `signal` is a typical voxel's signal over its noise, in amplitude: one number, or
    one for each voxel. `soonest` is the mean delay of an early repeat, as a fraction of the study. `drift` is the part
    of the tuning, in amplitude, that is new in each session. `visibility` (images x voxels, from 0 to 1) is how much of
    each image's content lies in each voxel's receptive field. Without it, every voxel sees the whole image.

    Responses saturate, tuning drifts from session to session, and signal fades as recognition gets worse.
    Noise is shared between voxels, is correlated between neighbouring trials, and shifts with each run.
    """
    random = np.random.default_rng(seed)
    features = features - features.mean(0)
    features = features / np.sqrt(np.square(features).sum(1).mean())

    tuning = _normal(random, features.shape[1], voxels)
    strength = signal * random.gamma(2, 0.5, voxels).astype(np.float32)
    baseline = 0.4 + 0.5 * _normal(random, voxels)
    scale = np.exp(0.3 * _normal(random, voxels))
    source_numbers = np.arange(1, _NOISE_SOURCES + 1, dtype=np.float32)
    noise_patterns = _normal(random, _NOISE_SOURCES, voxels) / source_numbers[:, None]

    renewed = np.float32(drift or 0.5 / np.sqrt(max(sessions, 10)))
    order = _presentation_order(len(features), sessions * trials, soonest, random)
    _, first_presentations = np.unique(order, return_index=True)
    is_old = ~np.isin(np.arange(len(order)), first_presentations)
    run_of_trial = 1 + np.arange(trials) * runs // trials

    for index in range(sessions):
        span = slice(index * trials, (index + 1) * trials)
        accuracy = 0.93 - 0.24 * index / max(sessions - 1, 5)

        tuning = np.sqrt(1 - renewed**2) * tuning + renewed * _normal(random, *tuning.shape)
        response = np.tanh(features[order[span]] @ tuning + 0.5)
        if visibility is not None:
            response = 0.5 * response + visibility[order[span]] * (2 + response)
        response = (response - response.mean(0)) / (response.std(0) + 1e-6)
        noise = _noise(random, noise_patterns, run_of_trial, runs)
        engagement = np.float32(0.4 + 0.6 * accuracy)
        betas = scale * (engagement * (baseline + strength * response) + noise)

        pressed = random.uniform(size=trials) > 0.02
        correct = pressed & (random.uniform(size=trials) < accuracy)
        changed_mind = random.uniform(size=trials) < 0.3 * (1 - accuracy)
        yield SimulatedSession(
            number=index + 1,
            betas=betas,
            images=order[span],
            runs=run_of_trial,
            old=is_old[span],
            pressed=pressed,
            correct=correct,
            changed_mind=changed_mind,
        )
