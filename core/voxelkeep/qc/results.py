"""What quality control finds, as plain records that a study can store."""

from typing import Literal

from pydantic import BaseModel

from voxelkeep.errors import Fix

Signal = Literal["present", "absent", "unknown"]
Exclusion = Literal["empty", "extreme", "operator"]  # why a trial is left out

# With fewer trials than this that are not test trials, a session is z-scored over all its trials.
MIN_REFERENCE_TRIALS = 10

# A signal is present from this many standard deviations above chance, and may be called absent from this many trials.
PRESENT_STRENGTH = 3.3
ENOUGH_TRIALS = 400


class Flag(BaseModel, frozen=True):
    """A remark on a session. One that `holds` keeps it from being learned until a person decides."""

    code: str
    message: str
    holds: bool = False
    accepted: bool = False  # by an operator
    fixes: tuple[Fix, ...] = ()


class Behaviour(BaseModel, frozen=True):
    """How the participant responded. Each figure is None where the table does not say."""

    accuracy: float | None = None
    response_rate: float | None = None
    hit_rate: float | None = None
    false_alarm_rate: float | None = None
    repeat_share: float | None = None
    consistency: float | None = None  # the share of answers given without a change of mind


class RunQuality(BaseModel, frozen=True):
    """What was counted in one run."""

    run: int
    trials: int
    excluded_trials: int
    empty_trials: int
    extreme_trials: int
    missing_voxels: int
    constant_voxels: int
    accuracy: float | None
    spread: float | None = None  # as a multiple of the typical run's


class Quality(BaseModel, frozen=True):
    """What a session's own betas and table show, before any model sees it."""

    trials: int
    used_trials: int
    training_trials: int
    validation_trials: int
    test_trials: int
    behaviour: Behaviour
    activation: float
    arrived_z_scored: bool
    weight: float
    weight_source: Literal["response_accuracy", "voxel_activation"]
    missing_voxels: int
    constant_voxels: int
    extreme_voxels: int
    reliability: float | None
    likeness: float | None
    runs: list[RunQuality]
    flags: list[Flag]


class Check(BaseModel, frozen=True):
    """The session as scored by a model that had not learned it, without its test images."""

    model: str
    version: int
    trials: int
    two_way: float | None
    strength: float = 0.0  # in standard deviations above chance
    flags: list[Flag]


# What a signal was found by, or why it is absent or unknown. `together` is that it was found only with other sessions.
Basis = Literal["pictures", "repeats", "doubt", "together", "too_few", "faint", "regular_order", "only_test"]


class Evidence(BaseModel, frozen=True):
    """What a session's own betas and table show of a response to the pictures, without its test trials."""

    signal: Signal
    basis: Basis
    strength: float  # in standard deviations above chance
    trials: int  # that have a picture, or are repeats
    picture_trials: int
    flags: list[Flag]
    judged_with: list[int] = []  # the numbers of all the sessions, where several were judged as one
    is_blocked: bool = False  # Similar pictures follow each other, so its drift is taken out.
