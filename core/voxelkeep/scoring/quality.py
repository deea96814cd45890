"""What a session's betas and responses say about the scan, before any model sees it.

Test trials are counted in the tables, but never decide whether a session is held.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from voxelkeep.records import MIN_REFERENCE_TRIALS, Behaviour, Flag, Quality, RunQuality
from voxelkeep.scoring.behaviour import Response, dcl_weight, summarise
from voxelkeep.states import Split

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

NO_DATA = "no data"
_EXTREME_TRIAL = 3.0  # times the typical trial's spread
_EXTREME_VOXEL = 20.0  # times the typical voxel's
_MOST_BAD_TRIALS = 0.05
_MOST_NEWLY_CONSTANT = 0.02
_MOST_NEWLY_MISSING = 0.25
_LEAST_RESPONSE_RATE = 0.5
_LEAST_LIKENESS = 0.3
_STEADY_PATTERN = 0.8


class Trial(Response, Protocol):
    @property
    def run(self) -> int: ...
    @property
    def image_id(self) -> int | None: ...
    @property
    def split(self) -> Split | None: ...
    @property
    def exclusion_reason(self) -> str | None: ...


def empty_trials(betas: Floats) -> Mask:
    """Trials that are missing, or the same in every voxel."""
    varies: Mask = np.fmax.reduce(betas, axis=1) > np.fmin.reduce(betas, axis=1)
    return ~varies


def _correlation(first: Floats, second: Floats) -> float | None:
    both = np.isfinite(first) & np.isfinite(second)
    if both.sum() < 20 or not first[both].std() or not second[both].std():
        return None
    return float(np.corrcoef(first[both], second[both])[0, 1])


def _moments(betas: Floats) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each voxel's mean and spread; NaN where it has no data. Row by row, to need no copy of the session."""
    count, total, squares = np.zeros((3, betas.shape[1]))
    for row in betas:
        values = np.nan_to_num(row).astype(np.float64)
        count += ~np.isnan(row)
        total += values
        squares += values**2
    count[count == 0] = np.nan
    mean = total / count
    return mean, np.sqrt(np.maximum(squares / count - mean**2, 0))


def _empty_voxels(betas: Floats) -> tuple[Mask, Mask]:
    """Those that are missing, and those that are constant."""
    highest = np.fmax.reduce(betas, axis=0)
    return np.isnan(highest), highest == np.fmin.reduce(betas, axis=0)


@dataclass
class Scan:
    betas: Floats
    trials: Sequence[Trial]
    earlier_profiles: Sequence[Floats]

    def __post_init__(self) -> None:
        self.runs = np.array([trial.run for trial in self.trials])
        self.kept = np.array([trial.exclusion_reason is None for trial in self.trials])
        self.empty = np.array([trial.exclusion_reason == NO_DATA for trial in self.trials])
        self.not_test = np.array([trial.split != "test" for trial in self.trials])
        self.enough_reference = (self.kept & self.not_test).sum() >= MIN_REFERENCE_TRIALS
        self.reference = self.kept & self.not_test if self.enough_reference else self.kept
        reference = self.betas[self.reference]
        self.missing, self.constant = _empty_voxels(reference)
        self.alive = ~(self.missing | self.constant)
        self.mean, self.spread = _moments(reference)
        self.activation = float((reference > 0).sum() / max(1, (~np.isnan(reference)).sum()))
        self.split_half = _correlation(*(_moments(reference[half::2])[0].astype(np.float32) for half in (0, 1)))

    def _z(self, row: int) -> Floats:
        scale = np.where(self.alive & (self.spread > 0), self.spread, np.inf)
        return np.asarray(np.nan_to_num((self.betas[row] - self.mean) / scale), np.float32)

    @cached_property
    def is_z_scored(self) -> bool:
        mean, spread = self.mean[self.alive], self.spread[self.alive]
        return bool(len(mean) and np.median(abs(mean)) < 0.1 and np.median(abs(spread - 1)) < 0.1)

    @cached_property
    def profile(self) -> Floats:
        """The mean pattern, all zeros if it is no steady one, and NaN in empty voxels."""
        steady = (self.split_half or 0) > _STEADY_PATTERN and self.alive.sum() >= 100
        # In units of each voxel's spread, so that a few huge voxels do not decide the likeness.
        pattern = self.mean / np.where(self.spread > 0, self.spread, np.inf) * steady
        return np.where(self.alive, pattern, np.nan).astype(np.float32)

    @cached_property
    def likeness(self) -> float | None:
        found = [r for earlier in self.earlier_profiles if (r := _correlation(self.profile, earlier)) is not None]
        return float(np.median(found)) if found else None

    @cached_property
    def extreme_trials(self) -> Mask:
        size = np.array([np.sqrt(np.square(self._z(row).clip(-1e6, 1e6)).mean()) for row in range(len(self.betas))])
        # Few voxels, or voxels that move together, make sizes vary widely in any scan.
        typical, upper = np.quantile(size[self.reference], [0.5, 0.75])
        extreme: Mask = self.kept & (size > max(_EXTREME_TRIAL * typical, upper + 8 * (upper - typical)))
        return extreme

    @cached_property
    def extreme_voxels(self) -> int:
        spread = self.spread[self.alive]
        return int((spread > _EXTREME_VOXEL * np.median(spread)).sum()) if len(spread) else 0

    @cached_property
    def reliability(self) -> float | None:
        """The mean correlation between patterns for the same image."""
        last: dict[int, int] = {}
        pairs = []
        for row, trial in enumerate(self.trials):
            if trial.image_id is not None and self.kept[row] and self.not_test[row]:
                if trial.image_id in last:
                    pairs.append(_correlation(self._z(last[trial.image_id]), self._z(row)))
                last[trial.image_id] = row
        found = [value for value in pairs if value is not None]
        return float(np.mean(found)) if len(found) >= 5 else None

    def _run(self, run: int) -> RunQuality:
        rows = self.runs == run
        kept = rows & self.kept
        missing, constant = _empty_voxels(self.betas[kept]) if kept.sum() > 2 else (np.zeros(0, bool),) * 2
        return RunQuality(
            run=run,
            trials=rows.sum(),
            excluded_trials=(rows & ~self.kept).sum(),
            empty_trials=(rows & self.empty).sum(),
            extreme_trials=(rows & self.extreme_trials).sum(),
            missing_voxels=missing.sum(),
            constant_voxels=constant.sum(),
            accuracy=summarise([self.trials[row] for row in np.flatnonzero(rows).tolist()]).accuracy,
        )

    def _voxel_flags(self) -> Iterator[Flag]:
        voxels = len(self.alive)
        before = [np.isfinite(profile) for profile in self.earlier_profiles]
        were_alive = np.mean(before, axis=0) >= 0.5 if before else np.zeros(voxels, bool)
        for code, what, empty, most in (
            ("missing_voxels", "have no data (NaN)", self.missing, _MOST_NEWLY_MISSING),
            ("constant_voxels", "are empty or constant", self.constant, _MOST_NEWLY_CONSTANT),
        ):
            if empty.any():
                new = int((empty & were_alive).sum())
                # With no session to compare with, a half-copied file shows as zeros in the last voxels alone.
                is_tail = not before and empty is self.constant and empty[-empty.sum() :].all()
                holds = bool((empty.sum() if is_tail else new) > max(1, most * voxels)) or not self.alive.any()
                message = f"{empty.sum():,} of {voxels:,} voxels {what}, and count as zero."
                message += f" {new:,} of them are newly empty: earlier sessions had data there." * bool(new)
                message += " Check that the file was copied whole, and what the scan covered." * holds
                yield Flag(code=code, message=message, holds=holds)
        if self.extreme_voxels:
            message = f"{self.extreme_voxels:,} voxels vary over {_EXTREME_VOXEL:g} times as much as a typical one."
            yield Flag(code="extreme_voxels", message=f"{message} Z-scoring evens them out.")
        if self.likeness is not None and self.likeness < _LEAST_LIKENESS:
            message = (
                f"The mean pattern is unlike this subject's earlier sessions (r = {self.likeness:.2f}). It may be "
                "another person's scan, not aligned with the others, or have its voxels in another order."
            )
            yield Flag(code="unlike_earlier", message=message, holds=True)

    def _trial_flags(self) -> Iterator[Flag]:
        for code, what, bad in (
            ("empty_trials", "have no data, and are left out", self.empty),
            ("extreme_trials", "are extreme, as after head motion", self.extreme_trials),
        ):
            if bad.any():
                runs, counts = np.unique(self.runs[bad], return_counts=True)
                where = ", ".join(f"{count} in run {run}" for run, count in zip(runs, counts, strict=True))
                holds = bool((bad & self.not_test).sum() > max(1, _MOST_BAD_TRIALS * self.not_test.sum()))
                yield Flag(code=code, message=f"{bad.sum()} trials {what}: {where}.", holds=holds)
        if not any(trial.split == "train" and trial.exclusion_reason is None for trial in self.trials):
            yield Flag(code="no_training_trials", message="It has no training images: it is scored, not learned.")
        if not self.enough_reference:
            message = "Too few trials are not test trials, so it is z-scored over all its trials, without labels."
            yield Flag(code="z_scored_with_test_trials", message=message)

    def _response_flags(self, behaviour: Behaviour, runs: Sequence[RunQuality]) -> Iterator[Flag]:
        rate = behaviour.response_rate
        if rate is not None and rate < _LEAST_RESPONSE_RATE:
            message = (
                f"Only {rate:.0%} of the trials have a response, which would give this session a high weight. "
                "The participant may have dozed, or the button box failed."
            )
            yield Flag(code="low_response_rate", message=message, holds=True)
        if rate is not None and (silent := [str(run.run) for run in runs if run.accuracy is None]):
            message = f"No response was logged in run {', '.join(silent)}. Accuracy is over the other runs."
            yield Flag(code="responses_not_logged", message=message)

    def quality(self) -> Quality:
        kept = [trial for trial in self.trials if trial.exclusion_reason is None]
        # A trial without betas was still answered.
        behaviour = summarise([trial for trial in self.trials if trial.exclusion_reason in (None, NO_DATA)])
        runs = [self._run(run) for run in dict.fromkeys(self.runs.tolist())]
        splits = [trial.split for trial in kept if trial.split]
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
            flags=[*self._voxel_flags(), *self._trial_flags(), *self._response_flags(behaviour, runs)],
        )
