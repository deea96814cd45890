"""Scan quality: what a session's betas and responses show before any model sees them.

Test trials are counted, but they never decide whether a problem blocks the session.
"""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from voxelkeep.metrics.scores import Split
from voxelkeep.qc.behaviour import Response, dcl_weight, summarise
from voxelkeep.qc.outliers import Outliers
from voxelkeep.qc.results import MIN_REFERENCE_TRIALS, Exclusion, Problem, Quality, RunQuality

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

# A minority of a session's trials can be its reference only if they are this many, and show this many images.
_MINORITY_TRIALS = 50
_MINORITY_IMAGES = 20
_EXTREME_VOXEL = 20.0  # times the typical voxel's standard deviation
_STEADY_PATTERN = 0.8  # the split-half correlation of the mean pattern
_LEAST_SIMILARITY = 0.3  # of the mean pattern to earlier ones
_MAX_NEWLY_CONSTANT = 0.02
_MAX_NEWLY_MISSING = 0.25
_MAX_BAD_TRIALS = 0.05
_MIN_TRIALS_FOR_CONSTANT = 8  # In fewer, a voxel with rounded betas may be constant by chance.
_LEAST_RESPONSE_RATE = 0.5


class TrialInfo(Response, Protocol):
    """What the checks read of one row of a session's table."""

    @property
    def run(self) -> int: ...
    @property
    def image_id(self) -> int | None: ...
    @property
    def image_name(self) -> str: ...
    @property
    def split(self) -> Split | None: ...
    @property
    def exclusion(self) -> Exclusion | None: ...


def _has_own_reference(trials: Sequence[TrialInfo]) -> bool:
    """Says whether the trials that are not test trials can stand for the session. A few fillers cannot."""
    kept = [trial for trial in trials if trial.exclusion is None and trial.image_name]
    names = [trial.image_name for trial in kept if trial.split != "test"]
    if len(names) < MIN_REFERENCE_TRIALS:
        return False
    return 2 * len(names) >= len(kept) or (len(names) >= _MINORITY_TRIALS and len(set(names)) >= _MINORITY_IMAGES)


def reference_trials(trials: Sequence[TrialInfo]) -> Mask:
    """Marks the trials over which voxels are measured and z-scored: those kept, without test trials if possible."""
    without_test = _has_own_reference(trials)
    return np.array([trial.exclusion is None and not (without_test and trial.split == "test") for trial in trials])


def empty_trials(betas: Floats) -> Mask:
    """Marks the trials of `betas` (trials x voxels) that are missing, or the same in every voxel."""
    varies: Mask = np.fmax.reduce(betas, axis=1) > np.fmin.reduce(betas, axis=1)
    return ~varies


def _empty_voxels(betas: Floats) -> tuple[Mask, Mask]:
    """Marks the voxels of `betas` (trials x voxels) that are missing, and those that are constant."""
    highest = np.fmax.reduce(betas, axis=0)
    return np.isnan(highest), highest == np.fmin.reduce(betas, axis=0)


def _correlation(first: Floats, second: Floats) -> float | None:
    """Correlates two patterns over the voxels that both have. None if those are few, or either pattern is flat."""
    both = np.isfinite(first) & np.isfinite(second)
    if both.sum() < 20 or not np.ptp(first[both]) or not np.ptp(second[both]):
        return None
    return float(np.corrcoef(first[both], second[both])[0, 1])


def _mean_and_std(betas: Floats) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Measures each voxel, with NaN where it has no data. It goes row by row, to need no copy of the session."""
    count, total, squares = np.zeros((3, betas.shape[1]))
    for row in betas:
        values = np.nan_to_num(row).astype(np.float64)
        count += ~np.isnan(row)
        total += values
        squares += values**2
    count[count == 0] = np.nan
    mean = total / count
    return mean, np.sqrt(np.maximum(squares / count - mean**2, 0))


def _is_too_many(count: int, total: int, largest_share: float) -> bool:
    """Says whether `count` exceeds a share of `total`. A single one never does."""
    return bool(count > max(1, largest_share * total))


class ScanCheck:
    """Measures a session. The results are its `quality`, its `profile` and its `problems()`."""

    def __init__(
        self, betas: Floats, trials: Sequence[TrialInfo], earlier_profiles: Sequence[Floats], outliers: Outliers
    ) -> None:
        """`betas` is trials x voxels, as they arrived. `earlier_profiles` are of some of the subject's sessions."""
        self._betas = betas
        self._trials = trials
        self._earlier_profiles = earlier_profiles
        self._outliers = outliers

        # These have an entry for each trial.
        self._runs = np.array([trial.run for trial in trials])
        self._kept = np.array([trial.exclusion is None for trial in trials])
        self._empty = np.array([trial.exclusion == "empty" for trial in trials])
        self._extreme = np.array([trial.exclusion == "extreme" for trial in trials])
        self._copied = np.array([trial.exclusion == "copied" for trial in trials])
        self._not_test = np.array([trial.split != "test" for trial in trials])

        # These have an entry for each voxel.
        reference = betas[reference_trials(trials)]
        self._missing, self._constant = _empty_voxels(reference)
        self._has_data = ~(self._missing | self._constant)
        self._mean, self._std = _mean_and_std(reference)
        self.profile = self._profile(reference)

        self.quality = self._quality(activation=float((reference > 0).sum() / max(1, (~np.isnan(reference)).sum())))

    def _profile(self, reference: Floats) -> Floats:
        """Gives the mean pattern over the voxels: all zeros if it is not reliable, and NaN in empty voxels."""
        # It is in units of each voxel's standard deviation, so that a few huge voxels do not decide a correlation.
        pattern = self._mean / np.where(self._std > 0, self._std, np.inf)
        even, odd = (_mean_and_std(reference[start::2])[0].astype(np.float32) for start in (0, 1))
        is_steady = (_correlation(even, odd) or 0) > _STEADY_PATTERN and self._has_data.sum() >= 100
        if not is_steady:
            pattern *= 0
        return np.where(self._has_data, pattern, np.nan).astype(np.float32)

    def _similarity(self) -> float | None:
        """Gives the median correlation of the profile with the earlier ones."""
        correlations = [_correlation(self.profile, earlier) for earlier in self._earlier_profiles]
        known = [correlation for correlation in correlations if correlation is not None]
        return float(np.median(known)) if known else None

    def _reliability(self) -> float | None:
        """Gives the mean correlation between successive repeats of an image, z-scored. It takes five such pairs."""
        scale = np.where(self._has_data & (self._std > 0), self._std, np.inf)
        last_row_of_image: dict[int, int] = {}
        correlations = []
        for row, trial in enumerate(self._trials):
            if trial.image_id is None or not self._kept[row] or not self._not_test[row]:
                continue
            if trial.image_id in last_row_of_image:
                pair = self._betas[[last_row_of_image[trial.image_id], row]]
                correlation = _correlation(*np.nan_to_num((pair - self._mean) / scale).astype(np.float32))
                if correlation is not None:
                    correlations.append(correlation)
            last_row_of_image[trial.image_id] = row
        return float(np.mean(correlations)) if len(correlations) >= 5 else None

    def _run_quality(self, run: int) -> RunQuality:
        in_run = self._runs == run
        kept = in_run & self._kept
        missing, constant = _empty_voxels(self._betas[kept]) if kept.sum() > 2 else (False, False)
        return RunQuality(
            run=run,
            trials=in_run.sum(),
            excluded_trials=(in_run & ~self._kept).sum(),
            empty_trials=(in_run & self._empty).sum(),
            extreme_trials=(in_run & self._extreme).sum(),
            copied_trials=(in_run & self._copied).sum(),
            spread=self._outliers.run_spreads.get(run),
            missing_voxels=int(np.sum(missing)),
            constant_voxels=int(np.sum(constant)),
            accuracy=summarise([trial for trial in self._trials if trial.run == run]).accuracy,
        )

    def _quality(self, activation: float) -> Quality:
        # A trial without sound betas was still answered.
        behaviour = summarise([trial for trial in self._trials if trial.exclusion != "operator"])
        splits = [trial.split for trial in self._trials if trial.split and trial.exclusion is None]
        mean, std = self._mean[self._has_data], self._std[self._has_data]
        return Quality(
            trials=len(self._trials),
            used_trials=len(splits),
            training_trials=splits.count("train"),
            validation_trials=splits.count("validation"),
            test_trials=splits.count("test"),
            behaviour=behaviour,
            activation=activation,
            arrived_z_scored=bool(len(std) and np.median(abs(mean)) < 0.1 and np.median(abs(std - 1)) < 0.1),
            weight=dcl_weight(activation if behaviour.accuracy is None else behaviour.accuracy),
            weight_source="voxel_activation" if behaviour.accuracy is None else "response_accuracy",
            missing_voxels=self._missing.sum(),
            constant_voxels=self._constant.sum(),
            extreme_voxels=(std > _EXTREME_VOXEL * np.median(std)).sum() if len(std) else 0,
            reliability=self._reliability(),
            likeness=self._similarity(),
            runs=[self._run_quality(run) for run in dict.fromkeys(self._runs.tolist())],
        )

    def _empty_voxel_problems(self) -> Iterator[Problem]:
        """Finds missing and constant voxels. They block the session if too many are newly empty, or none is left."""
        voxels = len(self._has_data)
        profiles = self._earlier_profiles
        had_data = np.isfinite(profiles).mean(0) >= 0.5 if profiles else np.zeros(voxels, bool)
        for code, empty, largest_share in (
            ("missing_voxels", self._missing, _MAX_NEWLY_MISSING),
            ("constant_voxels", self._constant, _MAX_NEWLY_CONSTANT),
        ):
            if count := int(empty.sum()):
                newly_empty = int((empty & had_data).sum())
                # With no session to compare with, a half-copied file shows as zeros in the last voxels alone.
                looks_half_copied = code == "constant_voxels" and not profiles and empty[-count:].all()
                suspect = count if looks_half_copied else newly_empty
                is_blocking = not self._has_data.any() or _is_too_many(suspect, voxels, largest_share)
                yield Problem(code, {"count": count, "voxels": voxels, "newly_empty": newly_empty}, is_blocking)

    def _lost_coverage(self) -> Mask:
        """Marks the kept trials in which many of the session's voxels are missing, or constant over the run."""
        lost = np.zeros(len(self._runs), bool)
        for run in np.unique(self._runs[self._kept]):
            rows = np.flatnonzero((self._runs == run) & self._kept)
            betas = self._betas[rows]
            is_empty = np.isnan(betas)
            if len(rows) >= _MIN_TRIALS_FOR_CONSTANT:
                is_empty |= _empty_voxels(betas)[1]
            lost[rows] = (is_empty & self._has_data).sum(1) > max(1, _MAX_NEWLY_MISSING * self._has_data.sum())
        return lost

    def _bad_trial_problems(self) -> Iterator[Problem]:
        for code, bad in (
            ("empty_trials", self._empty),
            ("extreme_trials", self._extreme),
            ("copied_trials", self._copied),
            ("lost_coverage", self._lost_coverage()),
        ):
            if bad.any():
                runs, counts = np.unique(self._runs[bad], return_counts=True)
                too_many = _is_too_many(int((bad & self._not_test).sum()), int(self._not_test.sum()), _MAX_BAD_TRIALS)
                details = {
                    "count_by_run": dict(zip(runs.tolist(), counts.tolist(), strict=True)),
                    "test_trials": int((bad & ~self._not_test).sum()),
                }
                yield Problem(code, details, too_many)

    def _response_problems(self) -> Iterator[Problem]:
        rate = self.quality.behaviour.response_rate
        if rate is None:  # A session need not log responses.
            return
        if rate < _LEAST_RESPONSE_RATE:
            yield Problem("low_response_rate", {"rate": rate})
        if silent_runs := [run.run for run in self.quality.runs if run.accuracy is None]:
            yield Problem("responses_not_logged", {"runs": silent_runs}, is_blocking=False)

    def problems(self) -> Iterator[Problem]:
        """Yields what is wrong with the scan. To add a check, yield its problem here and give its code a message."""
        quality = self.quality
        yield from self._empty_voxel_problems()
        if count := quality.extreme_voxels:
            yield Problem("extreme_voxels", {"count": count, "factor": _EXTREME_VOXEL}, is_blocking=False)
        if quality.likeness is not None and quality.likeness < _LEAST_SIMILARITY:
            yield Problem("unlike_earlier", {"similarity": quality.likeness})
        if self._outliers.ruined_runs:
            yield Problem("ruined_run", {"runs": self._outliers.ruined_runs, "spreads": self._outliers.run_spreads})
        yield from self._bad_trial_problems()
        if not quality.training_trials:
            yield Problem("no_training_trials", is_blocking=False)
        if not _has_own_reference(self._trials):
            yield Problem("z_scored_with_test_trials", is_blocking=False)
        yield from self._response_problems()
