"""What the checks return. This module loads no NumPy, so that a study's status can use it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel

Signal = Literal["present", "absent", "unknown"]
Basis = Literal["images", "repeats", "problem", "too_few", "faint", "regular_order", "confounded"]
Confound = Literal["cycle", "place", "blocks"]
Exclusion = Literal["empty", "extreme", "copied", "operator"]  # why a trial is left out

MIN_REFERENCE_TRIALS = 10  # With fewer trials that are not test trials, a session is z-scored over all its trials.
HIGH_MOTION_MM = 0.5  # of framewise displacement, as in Power et al. (2012)
SIGNAL_Z = 3.3  # A signal is present from this z on.
ENOUGH_TRIALS = 400  # to call a signal absent


@dataclass(frozen=True)
class Problem:
    """Something that a check found wrong, as a code and the numbers behind it.

    Attributes:
        code: The kind of problem. A study's flag for it has the same code.
        details: Its numbers, by name.
        is_blocking: Whether a study would hold the session for review.
    """

    code: str
    details: dict[str, Any] = field(default_factory=dict)
    is_blocking: bool = True


@dataclass(frozen=True)
class SignalResult:
    """The result of `signal_test`.

    Attributes:
        z: How far the trial table fits the betas above chance, in standard deviations of the null distribution.
        signal: "present", "absent" or "unknown".
        basis: Why. A signal is present by its "images" (similar images have similar betas) or only by its "repeats".
            It is absent because of a "problem". It is unknown if the trials are "too_few", if z is only "faint", if
            the images come in a "regular_order", in which a response may be mistaken for drift, or if they are so
            "confounded" with time that noise would be mistaken for a response.
        trials: The number of trials that took part in the test.
        image_trials: The number of those that were compared by their images' features.
        problem: What is wrong, if anything. A signal can be present although a part of the session has a problem.
            The codes are "no_signal", "wrong_pictures" (repeats agree, but the features explain nothing),
            "confounded_design" (with a `confound` of "cycle", "place" or "blocks"),
            "run_at_chance" (with `runs`), "swapped_runs" (with `runs`), and "shifted_trials" (with `shift`, and the
            `first_row` and `last_row` that it affects, each None where it reaches the session's end).
    """

    z: float
    signal: Signal
    basis: Basis
    trials: int
    image_trials: int
    problem: Problem | None

    @property
    def shift(self) -> int | None:
        """If the table is shifted, the number such that row i of the table goes with row i + shift of the betas."""
        return self.problem.details.get("shift") if self.problem else None

    @property
    def swapped_runs(self) -> tuple[int, int] | None:
        """The two runs whose betas are in each other's place, if any are."""
        return self.problem.details["runs"] if self.problem and self.problem.code == "swapped_runs" else None


class Behaviour(BaseModel, frozen=True):
    """How the participant responded. Each figure is None where the table does not say."""

    accuracy: float | None = None
    response_rate: float | None = None
    hit_rate: float | None = None
    false_alarm_rate: float | None = None
    repeat_share: float | None = None
    consistency: float | None = None  # the share of answers given without a change of mind


class Misalignment(BaseModel, frozen=True):
    """How a run's mean image differs from that of the session's most typical run."""

    correlation: float
    voxels: float | None  # how far the mask's voxels are displaced, if a rigid motion explains the difference


class RunQuality(BaseModel, frozen=True):
    """The counts of one run's trials and empty voxels, with its response accuracy."""

    run: int
    trials: int
    excluded_trials: int
    empty_trials: int
    extreme_trials: int
    copied_trials: int = 0
    missing_voxels: int
    constant_voxels: int
    accuracy: float | None
    spread: float | None = None  # as a multiple of the typical run's

    @property
    def automatic_exclusions(self) -> int:
        """The number of trials that the checks left out, as opposed to an operator."""
        return self.empty_trials + self.extreme_trials + self.copied_trials


class Quality(BaseModel, frozen=True):
    """What a session's own betas and table show, before any model sees it."""

    trials: int
    used_trials: int
    training_trials: int
    validation_trials: int
    test_trials: int
    behaviour: Behaviour
    activation: float  # the share of betas above zero
    arrived_z_scored: bool
    weight: float
    weight_source: Literal["response_accuracy", "voxel_activation"]
    missing_voxels: int
    constant_voxels: int
    extreme_voxels: int
    reliability: float | None  # the mean correlation between repeats
    likeness: float | None  # the correlation of its mean pattern with those of earlier sessions
    runs: list[RunQuality]
