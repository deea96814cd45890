"""What is recorded about a session and about a version."""

from typing import Literal

from pydantic import BaseModel

from voxelkeep.recipes import Direction
from voxelkeep.scores import Estimate, Score, Verdict
from voxelkeep.states import Split

# With fewer trials than this that are not test trials, a session is z-scored over all its trials.
MIN_REFERENCE_TRIALS = 10

Role = Literal["test", "validation", "trained", "training image", "no image"]


def role_of(split: Split | None, learned: bool, learns_validation: bool) -> Role:
    """Says what a trial is to a version that has, or has not, learned its session."""
    if split == "train" or (split == "validation" and learns_validation):
        return "trained" if learned else "training image"
    return split or "no image"


class Flag(BaseModel, frozen=True):
    """A remark on a session. One that `holds` keeps it from being learned until a person decides."""

    code: str
    message: str
    holds: bool = False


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


class Imported(BaseModel, frozen=True):
    """Where a session came from, and what was noticed while it was read."""

    sources: list[tuple[str, str]]  # each file's name and SHA-256
    notes: list[str]
    motion: dict[int, tuple[float, float]]  # by run: mean and largest framewise displacement
    flags: list[Flag]


class Check(BaseModel, frozen=True):
    """The session as scored by a model that had not learned it, without its test images."""

    model: str
    version: int
    trials: int
    two_way: float | None
    flags: list[Flag]


Scores = dict[Direction, Score | None]


class Donor(BaseModel, frozen=True):
    """Another subject, and the version of their model `linear` that was borrowed from."""

    subject_id: int
    version: int


class VersionRecord(BaseModel, frozen=True):
    """How a version scored, and how it was made."""

    test_trials: int
    test: Scores
    averaged: Score | None  # brain to image, with each image's repeats averaged
    validation: Score | None  # by a fit that left the validation images out
    cross_validation: Score | None  # of a linear decoder, over all its trials that are not test trials
    change: Estimate | None  # in two-way score on validation, from the parent
    verdict: Verdict
    device: str
    seconds: float
    chosen: dict[str, float]  # what the fit settled on
    # It is, or builds on, the encoding model, and so has learned its validation images too. Format 0001 had none.
    encoding_model: bool
    donors: list[Donor]
    notes: list[str]
    software: dict[str, str]
