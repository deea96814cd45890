"""What the operator is told about a scan, and which findings hold its session back from being learned."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from voxelkeep.records import Behaviour, Flag, RunQuality
from voxelkeep.scoring.outliers import MOST_BAD_TRIALS, Outliers
from voxelkeep.wording import counted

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
