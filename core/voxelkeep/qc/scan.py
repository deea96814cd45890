"""What a session's betas and responses say about the scan, before any model sees it.

Test trials are counted in the tables, but never decide whether a session is held.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from voxelkeep.metrics.scores import Split
from voxelkeep.qc.behaviour import Response, dcl_weight, summarise
from voxelkeep.qc.outliers import MOST_BAD_TRIALS, Outliers
from voxelkeep.qc.results import MIN_REFERENCE_TRIALS, Behaviour, Exclusion, Flag, Quality, RunQuality
from voxelkeep.text import counted

# -- The trials over which a session's voxels are measured and z-scored.


# A minority of a session's trials can stand for it only if they are this many, and this varied.
_MINORITY_TRIALS = 50
_MINORITY_IMAGES = 20


class Shown(Protocol):
    """What a trial showed, and whether it is left out."""

    @property
    def image_name(self) -> str: ...
    @property
    def split(self) -> Split | None: ...
    @property
    def exclusion(self) -> Exclusion | None: ...


def has_own_reference(trials: Sequence[Shown]) -> bool:
    """Says whether the trials that are not test trials can stand for the session. A few fillers cannot."""
    kept = [trial for trial in trials if trial.exclusion is None and trial.image_name]
    names = [trial.image_name for trial in kept if trial.split != "test"]
    if len(names) < MIN_REFERENCE_TRIALS:
        return False
    if 2 * len(names) >= len(kept):
        return True
    return len(names) >= _MINORITY_TRIALS and len(set(names)) >= _MINORITY_IMAGES


def reference_trials(trials: Sequence[Shown]) -> NDArray[np.bool_]:
    """Marks the kept trials that are not test trials or, if those cannot stand for the session, all that are kept."""
    kept = np.array([trial.exclusion is None for trial in trials])
    if not has_own_reference(trials):
        return kept
    not_test = np.array([trial.split != "test" for trial in trials])
    reference: NDArray[np.bool_] = kept & not_test
    return reference


# -- What the operator is told about a scan, and which findings hold its session back from being learned.


Mask = NDArray[np.bool_]

EXTREME_VOXEL = 20.0  # times the typical voxel's spread
_MOST_NEWLY_CONSTANT = 0.02
_MOST_NEWLY_MISSING = 0.25
_LEAST_RESPONSE_RATE = 0.5
_LEAST_LIKENESS = 0.3


def _is_too_many(count: int, total: int, largest_share: float) -> bool:
    """Says whether `count` passes a share of `total`. A single one never does."""
    return bool(count > max(1, largest_share * total))


def _empty_voxel_flag(code: str, problem: str, empty: Mask, newly_empty: int, holds: bool) -> Flag:
    message = f"{empty.sum():,} of {len(empty):,} voxels {problem}, and count as zero."
    if newly_empty:
        message += f" {newly_empty:,} of them are newly empty: earlier sessions had data there."
    if holds:
        message += " Check that the file was copied whole, and what the scan covered."
    return Flag(code=code, message=message, holds=holds)


def _alive_earlier(earlier_profiles: Sequence[NDArray[np.float32]], voxels: int) -> Mask:
    """Marks the voxels that had data in at least half of the earlier sessions."""
    if not earlier_profiles:
        return np.zeros(voxels, bool)
    had_data = [np.isfinite(profile) for profile in earlier_profiles]
    alive: Mask = np.mean(had_data, axis=0) >= 0.5
    return alive


def empty_voxel_flags(missing: Mask, constant: Mask, earlier_profiles: Sequence[NDArray[np.float32]]) -> Iterator[Flag]:
    """Flags missing and constant voxels. Both masks, and each profile, have an entry for each voxel.

    They hold the session if too many are newly empty, or if no voxel is left.
    """
    voxels = len(missing)
    were_alive = _alive_earlier(earlier_profiles, voxels)
    all_empty = bool((missing | constant).all())

    if missing.any():
        newly_missing = int((missing & were_alive).sum())
        holds = all_empty or _is_too_many(newly_missing, voxels, _MOST_NEWLY_MISSING)
        yield _empty_voxel_flag("missing_voxels", "have no data (NaN)", missing, newly_missing, holds)

    if constant.any():
        newly_constant = int((constant & were_alive).sum())
        # With no session to compare with, a half-copied file shows as zeros in the last voxels alone.
        count = int(constant.sum())
        looks_half_copied = not earlier_profiles and constant[-count:].all()
        suspect = count if looks_half_copied else newly_constant
        holds = all_empty or _is_too_many(suspect, voxels, _MOST_NEWLY_CONSTANT)
        yield _empty_voxel_flag("constant_voxels", "are empty or constant", constant, newly_constant, holds)


def pattern_flags(extreme_voxels: int, likeness: float | None) -> Iterator[Flag]:
    """Flags voxels that vary extremely, and a mean pattern that is unlike the subject's earlier ones."""
    if extreme_voxels:
        message = (
            f"In {counted(extreme_voxels, 'voxel')}, the betas vary over {EXTREME_VOXEL:g} times as much as usual. "
            "Z-scoring evens them out."
        )
        yield Flag(code="extreme_voxels", message=message)
    if likeness is not None and likeness < _LEAST_LIKENESS:
        message = (
            f"The mean pattern is unlike this subject's earlier sessions (r = {likeness:.2f}). It may be "
            "another person's scan, not aligned with the others, or have its voxels in another order."
        )
        yield Flag(code="unlike_earlier", message=message, holds=True)


def ruined_run_flags(outliers: Outliers) -> Iterator[Flag]:
    """Flags the runs that vary far more, or far less, than the others."""
    if not outliers.ruined_runs:
        return
    findings = [
        f"Run {run} varies {outliers.run_spreads[run]:.3g} times as much as the typical run."
        for run in outliers.ruined_runs
    ]
    if len(outliers.run_spreads) == 2:  # Neither is more typical than the other.
        calm, lively = sorted(outliers.run_spreads, key=outliers.run_spreads.__getitem__)
        findings = [f"Run {lively} varies {outliers.run_spreads[lively]:.3g} times as much as run {calm}."]
    advice = "Look for head motion, a scanner fault, or betas in other units. Exclude what is ruined."
    yield Flag(code="ruined_run", message=" ".join([*findings, advice]), holds=True)


def _bad_trial_flag(code: str, problem: str, bad: Mask, runs: NDArray[np.int64], not_test: Mask) -> Flag:
    bad_runs, counts = np.unique(runs[bad], return_counts=True)
    where = ", ".join(f"{count} in run {run}" for run, count in zip(bad_runs, counts, strict=True))
    holds = _is_too_many(int((bad & not_test).sum()), int(not_test.sum()), MOST_BAD_TRIALS)
    return Flag(code=code, message=f"Left out {counted(int(bad.sum()), 'trial')} {problem}: {where}.", holds=holds)


def bad_trial_flags(empty: Mask, extreme: Mask, runs: NDArray[np.int64], not_test: Mask) -> Iterator[Flag]:
    """Flags empty and extreme trials. Every array has an entry for each trial.

    Test trials are counted in the message, but do not decide whether the session is held.
    """
    if empty.any():
        yield _bad_trial_flag("empty_trials", "with no data", empty, runs, not_test)
    if extreme.any():
        yield _bad_trial_flag("extreme_trials", "with extreme betas, as after head motion", extreme, runs, not_test)


def split_flags(has_training_trials: bool, has_enough_reference: bool) -> Iterator[Flag]:
    """Flags a session that has nothing to learn from, or too few trials besides its test trials."""
    if not has_training_trials:
        yield Flag(code="no_training_trials", message="It has no training images: it is scored, not learned.")
    if not has_enough_reference:
        message = (
            "Its trials that are not test trials are too few, or too alike, to stand for it. So it is z-scored over "
            "all its trials, without their labels."
        )
        yield Flag(code="z_scored_with_test_trials", message=message)


def response_flags(behaviour: Behaviour, runs: Sequence[RunQuality]) -> Iterator[Flag]:
    """Flags a low rate of responses, and runs without any. A session that logged none is not flagged."""
    rate = behaviour.response_rate
    if rate is None:
        return
    if rate < _LEAST_RESPONSE_RATE:
        message = (
            f"Only {rate:.0%} of the trials have a response, which would give this session a high weight. "
            "The subject may have dozed, or the button box failed."
        )
        yield Flag(code="low_response_rate", message=message, holds=True)
    silent_runs = [str(run.run) for run in runs if run.accuracy is None]
    if silent_runs:
        message = f"No response was logged in run {', '.join(silent_runs)}. Accuracy is over the other runs."
        yield Flag(code="responses_not_logged", message=message)


# -- What a session's betas and responses say about the scan, before any model sees it.


Floats = NDArray[np.float32]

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
        return int((spread > EXTREME_VOXEL * np.median(spread)).sum())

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
            *empty_voxel_flags(self.missing, self.constant, self.earlier_profiles),
            *pattern_flags(self.extreme_voxels, self.likeness),
            *ruined_run_flags(self.outliers),
            *bad_trial_flags(self.empty, self.extreme_trials, self.runs, self.not_test),
            *split_flags(has_training_trials, has_own_reference(self.trials)),
            *response_flags(behaviour, runs),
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
