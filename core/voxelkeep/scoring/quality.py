"""What a session's betas and responses say about the scan, before any model sees it.

Test trials are counted in the tables, but never decide whether a session is held.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from voxelkeep.records import Behaviour, Flag, Quality, RunQuality
from voxelkeep.scoring import flags
from voxelkeep.scoring.behaviour import Response, dcl_weight, summarise
from voxelkeep.scoring.outliers import Outliers
from voxelkeep.scoring.reference import Shown, has_own_reference, reference_trials

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

_STEADY_PATTERN = 0.8  # the correlation between the mean patterns of the odd and the even trials


class Trial(Response, Shown, Protocol):
    """One row of a session's table."""

    @property
    def run(self) -> int: ...
    @property
    def image_id(self) -> int | None: ...


class _Moments(NamedTuple):
    """Each voxel's mean and standard deviation; NaN where it has no data."""

    mean: NDArray[np.float64]
    spread: NDArray[np.float64]


class _EmptyVoxels(NamedTuple):
    """Two masks, each with an entry for each voxel."""

    missing: Mask
    constant: Mask


def empty_trials(betas: Floats) -> Mask:
    """Marks the trials of `betas` (trials x voxels) that are missing, or the same in every voxel."""
    varies: Mask = np.fmax.reduce(betas, axis=1) > np.fmin.reduce(betas, axis=1)
    return ~varies


def _empty_voxels(betas: Floats) -> _EmptyVoxels:
    """Marks the voxels of `betas` (trials x voxels) that are missing, or the same in every trial."""
    highest = np.fmax.reduce(betas, axis=0)
    lowest = np.fmin.reduce(betas, axis=0)
    return _EmptyVoxels(missing=np.isnan(highest), constant=highest == lowest)


def _correlation(first: Floats, second: Floats) -> float | None:
    """Correlates two patterns over the voxels that both have. None if those are few, or either pattern is flat."""
    both = np.isfinite(first) & np.isfinite(second)
    if both.sum() < 20 or not np.ptp(first[both]) or not np.ptp(second[both]):
        return None
    return float(np.corrcoef(first[both], second[both])[0, 1])


def _moments(betas: Floats) -> _Moments:
    """Measures each voxel of `betas` (trials x voxels). It goes row by row, to need no copy of the session."""
    voxels = betas.shape[1]
    count = np.zeros(voxels)
    total = np.zeros(voxels)
    squares = np.zeros(voxels)
    for row in betas:
        values = np.nan_to_num(row).astype(np.float64)
        count += ~np.isnan(row)
        total += values
        squares += values**2

    count[count == 0] = np.nan
    mean = total / count
    variance = np.maximum(squares / count - mean**2, 0)
    return _Moments(mean, np.sqrt(variance))


def _split_half(betas: Floats) -> float | None:
    """Correlates the mean patterns of the even and the odd trials of `betas` (trials x voxels)."""
    even = _moments(betas[0::2]).mean.astype(np.float32)
    odd = _moments(betas[1::2]).mean.astype(np.float32)
    return _correlation(even, odd)


def _positive_share(betas: Floats) -> float:
    """Gives the share of the betas that are above zero, among those that are not missing."""
    positive = (betas > 0).sum()
    present = (~np.isnan(betas)).sum()
    return float(positive / max(1, present))


@dataclass
class Scan:
    """A session's betas and table, with what can be measured from them."""

    betas: Floats  # trials x voxels, as they arrived
    trials: Sequence[Trial]  # one for each row of `betas`
    earlier_profiles: Sequence[Floats]  # the `profile` of some of the subject's other sessions
    outliers: Outliers

    def __post_init__(self) -> None:
        # These have an entry for each trial.
        self.runs = np.array([trial.run for trial in self.trials])
        self.included = np.array([trial.exclusion is None for trial in self.trials])
        self.empty = np.array([trial.exclusion == "empty" for trial in self.trials])
        self.extreme_trials = np.array([trial.exclusion == "extreme" for trial in self.trials])
        self.not_test = np.array([trial.split != "test" for trial in self.trials])

        # The voxels are measured over the reference trials, which leave out test trials where they can.
        reference_betas = self.betas[reference_trials(self.trials)]

        # These have an entry for each voxel.
        self.missing, self.constant = _empty_voxels(reference_betas)
        self.alive = ~(self.missing | self.constant)
        self.mean, self.spread = _moments(reference_betas)

        self.activation = _positive_share(reference_betas)
        self.split_half = _split_half(reference_betas)

    def _z_scored(self, row: int) -> Floats:
        """Gives one trial's z-score in each voxel, with 0 in empty voxels."""
        scale = np.where(self.alive & (self.spread > 0), self.spread, np.inf)
        return np.asarray(np.nan_to_num((self.betas[row] - self.mean) / scale), np.float32)

    @cached_property
    def is_z_scored(self) -> bool:
        """Whether the betas arrived with a mean near 0 and a spread near 1 in the typical voxel."""
        mean = self.mean[self.alive]
        spread = self.spread[self.alive]
        if not len(mean):
            return False
        return bool(np.median(abs(mean)) < 0.1 and np.median(abs(spread - 1)) < 0.1)

    @cached_property
    def profile(self) -> Floats:
        """The mean pattern over the voxels: all zeros if it is no steady one, and NaN in empty voxels."""
        # In units of each voxel's spread, so that a few huge voxels do not decide the likeness.
        pattern = self.mean / np.where(self.spread > 0, self.spread, np.inf)
        is_steady = (self.split_half or 0) > _STEADY_PATTERN and self.alive.sum() >= 100
        if not is_steady:
            pattern *= 0
        return np.where(self.alive, pattern, np.nan).astype(np.float32)

    @cached_property
    def likeness(self) -> float | None:
        """The median correlation of the profile with the earlier ones."""
        correlations = [_correlation(self.profile, earlier) for earlier in self.earlier_profiles]
        known = [correlation for correlation in correlations if correlation is not None]
        return float(np.median(known)) if known else None

    @cached_property
    def extreme_voxels(self) -> int:
        """The number of voxels that vary far more than the typical one."""
        spread = self.spread[self.alive]
        if not len(spread):
            return 0
        return int((spread > flags.EXTREME_VOXEL * np.median(spread)).sum())

    @cached_property
    def reliability(self) -> float | None:
        """The mean correlation between patterns for the same image. None with fewer than five repeats."""
        last_row_of_image: dict[int, int] = {}
        correlations = []
        for row, trial in enumerate(self.trials):
            if trial.image_id is None or not self.included[row] or not self.not_test[row]:
                continue
            if trial.image_id in last_row_of_image:
                last_row = last_row_of_image[trial.image_id]
                correlation = _correlation(self._z_scored(last_row), self._z_scored(row))
                if correlation is not None:
                    correlations.append(correlation)
            last_row_of_image[trial.image_id] = row
        return float(np.mean(correlations)) if len(correlations) >= 5 else None

    def _run_quality(self, run: int) -> RunQuality:
        in_run = self.runs == run
        included = in_run & self.included
        missing_voxels = 0
        constant_voxels = 0
        if included.sum() > 2:
            empty_voxels = _empty_voxels(self.betas[included])
            missing_voxels = int(empty_voxels.missing.sum())
            constant_voxels = int(empty_voxels.constant.sum())

        behaviour = summarise([trial for trial in self.trials if trial.run == run])
        return RunQuality(
            run=run,
            trials=in_run.sum(),
            excluded_trials=(in_run & ~self.included).sum(),
            empty_trials=(in_run & self.empty).sum(),
            extreme_trials=(in_run & self.extreme_trials).sum(),
            spread=self.outliers.run_spreads.get(run),
            missing_voxels=missing_voxels,
            constant_voxels=constant_voxels,
            accuracy=behaviour.accuracy,
        )

    def _flags(self, behaviour: Behaviour, runs: Sequence[RunQuality], has_training_trials: bool) -> list[Flag]:
        return [
            *flags.empty_voxel_flags(self.missing, self.constant, self.earlier_profiles),
            *flags.pattern_flags(self.extreme_voxels, self.likeness),
            *flags.ruined_run_flags(self.outliers),
            *flags.bad_trial_flags(self.empty, self.extreme_trials, self.runs, self.not_test),
            *flags.split_flags(has_training_trials, has_own_reference(self.trials)),
            *flags.response_flags(behaviour, runs),
        ]

    def quality(self) -> Quality:
        """Gathers the counts, figures and flags that are stored with the session."""
        # A trial without sound betas was still answered.
        behaviour = summarise([trial for trial in self.trials if trial.exclusion != "operator"])
        run_order = dict.fromkeys(self.runs.tolist())
        runs = [self._run_quality(run) for run in run_order]
        splits = [trial.split for trial in self.trials if trial.split and trial.exclusion is None]
        return Quality(
            trials=len(self.trials),
            used_trials=len(splits),
            training_trials=splits.count("train"),
            validation_trials=splits.count("validation"),
            test_trials=splits.count("test"),
            behaviour=behaviour,
            activation=self.activation,
            arrived_z_scored=self.is_z_scored,
            weight=dcl_weight(self.activation if behaviour.accuracy is None else behaviour.accuracy),
            weight_source="voxel_activation" if behaviour.accuracy is None else "response_accuracy",
            missing_voxels=self.missing.sum(),
            constant_voxels=self.constant.sum(),
            extreme_voxels=self.extreme_voxels,
            reliability=self.reliability,
            likeness=self.likeness,
            runs=runs,
            flags=self._flags(behaviour, runs, has_training_trials="train" in splits),
        )
