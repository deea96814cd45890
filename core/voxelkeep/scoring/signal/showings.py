"""The trials that are judged, and how alike their betas are."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

_SHORTEST_RUN = 4  # Taking out the mean of a shorter one would leave little of its trials.


@dataclass(frozen=True)
class Showings:
    """The trials of one or more sessions, in order. An array has an entry for each trial, unless it says."""

    z_scores: Floats  # trials x voxels
    usable: Mask  # kept, and not a test trial. No other trial's betas are looked at
    sessions: Integers
    runs: Integers
    labels: Integers  # the same for trials that showed the same picture, also without its file; -1 for none
    images: Integers  # rows of `image_products`, or -1
    image_products: Floats  # images x images, of their centred targets
    is_blocked: bool  # Similar pictures follow each other.

    @property
    def run_codes(self) -> Integers:
        """A number for each trial's run, which no run of another session shares. Very short runs count as one."""
        sessions_and_runs = np.column_stack([self.sessions, self.runs])
        _, codes, lengths = np.unique(sessions_and_runs, axis=0, return_inverse=True, return_counts=True)
        sessions_and_runs[lengths[codes.ravel()] < _SHORTEST_RUN, 1] = -1
        _, codes = np.unique(sessions_and_runs, axis=0, return_inverse=True)
        return codes.ravel()

    def without_lag_means(self, pairs: Floats, is_pair: Mask) -> Floats:
        """Takes from `pairs` (trials x trials) what is usual for two trials that far apart in a run."""
        places = np.arange(len(pairs))
        runs = self.run_codes
        lags = np.where(runs[:, None] == runs, abs(places[:, None] - places), 0)
        totals = np.bincount(lags[is_pair], pairs[is_pair], minlength=len(pairs))
        counts = np.bincount(lags[is_pair], minlength=len(pairs))
        means = (totals / np.maximum(counts, 1)).astype(np.float32)
        return np.where(is_pair, pairs - means[lags], 0)


def _evened_out(products: Floats, voxels: int) -> Floats:
    """Turns down the few patterns that all voxels share, so that they do not decide. `products` is trials x trials."""
    variances, patterns = np.linalg.eigh(products)
    variances = variances.clip(min=0)
    floor = variances.sum() / min(len(products), voxels) + 1e-9
    evened: Floats = (patterns * (variances / (variances + floor))) @ patterns.T
    return evened


def trial_likeness(showings: Showings) -> Floats:
    """Correlates every two usable trials, beyond what their runs and their distance in time explain.

    It gives trials x trials, with 0 for any other pair. It reads no label.
    """
    rows = np.flatnonzero(showings.usable)
    betas = showings.z_scores[rows].astype(np.float32)
    runs = showings.run_codes[rows]
    for run in np.unique(runs):
        betas[runs == run] -= betas[runs == run].mean(0)
    products = _evened_out(betas @ betas.T, voxels=betas.shape[1])
    lengths = np.sqrt(products.diagonal().clip(min=1e-9))

    trials = len(showings.usable)
    likeness = np.zeros((trials, trials), np.float32)
    likeness[np.ix_(rows, rows)] = products / np.outer(lengths, lengths)
    is_pair = np.outer(showings.usable, showings.usable)
    np.fill_diagonal(is_pair, False)
    return showings.without_lag_means(likeness, is_pair)
