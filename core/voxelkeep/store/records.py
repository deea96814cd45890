"""What is recorded about a session and about a version."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from voxelkeep.learning.history import TrainingRecord
from voxelkeep.learning.recipes import Direction
from voxelkeep.metrics.scores import Estimate, Score, Split, Verdict

# -- The few values that an image, a session or a job can have.

SessionState = Literal["waiting", "held", "learned", "excluded"]
USABLE_STATES = ("waiting", "learned")
JobState = Literal["queued", "running", "done", "refused", "failed", "cancelled"]
OPEN_STATES = ("queued", "running")


# -- What is recorded about a session and about a version.


Role = Literal["test", "validation", "trained", "training image", "no image"]


def role_of(split: Split | None, learned: bool, learns_validation: bool) -> Role:
    """Says what a trial is to a version that has, or has not, learned its session."""
    if split == "train" or (split == "validation" and learns_validation):
        return "trained" if learned else "training image"
    return split or "no image"


class Decision(BaseModel, frozen=True):
    """What an operator decided, and who, when (in UTC) and why."""

    id: int
    time: datetime
    user: str
    what: str
    reason: str
    undone: bool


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
    cross_validation: Score | None  # of a linear decoder, over the trials of the folds that it was validated on
    change: Estimate | None  # in two-way score on validation, from the parent
    verdict: Verdict
    device: str
    seconds: float
    chosen: dict[str, float]  # what the fit settled on
    # It is, or builds on, the encoding model, and so has learned its validation images too. Format 0001 had none.
    encoding_model: bool
    drift_removed: bool = False  # from its blocked sessions
    donors: list[Donor]
    notes: list[str]
    software: dict[str, str]
    restarted: bool = False  # It has a parent, but took nothing from it, and learned all its sessions afresh.
    retired: bool = False  # An earlier release fitted it, in a way that is still run but no longer learned.
    # These are None in a version from format 0001 or 0002.
    learned_trials: int | None = None  # its training and validation trials
    parameters: int | None = None  # that map a trial to its vector
    weights_bytes: int | None = None
    training: TrainingRecord | None = None  # of a network
