"""The values and JSON records that the database holds about sessions, decisions and versions. Their keys are fixed."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from voxelkeep.errors import Fix
from voxelkeep.learning.recipes import Direction
from voxelkeep.learning.training_record import TrainingRecord
from voxelkeep.metrics.scores import Estimate, Score, Split, Verdict
from voxelkeep.qc.results import Confound, Signal
from voxelkeep.text import counted

SessionState = Literal["waiting", "held", "learned", "excluded"]
USABLE_STATES = ("waiting", "learned")
JobState = Literal["queued", "running", "done", "refused", "failed", "cancelled"]
OPEN_STATES = ("queued", "running")
UNSUCCESSFUL_STATES = ("refused", "failed", "cancelled")
Role = Literal["test", "validation", "trained", "training image", "no image", "confounded"]


def role_of(split: Split | None, learned: bool, learns_validation: bool, is_scored: bool) -> Role:
    """Says what a trial is to a version that has, or has not, learned its session."""
    if split == "train" or (split == "validation" and learns_validation):
        return "trained" if learned else "training image"
    return (split or "no image") if is_scored else "confounded"


class Correction(BaseModel, frozen=True):
    """A better pairing of a table with its betas: two runs exchanged, or row i paired with trial i + shift."""

    runs: tuple[int, int] | None = None
    shift: int = 0
    # The rows that are shifted, counted from 0. None is the session's start, or its end.
    first_row: int | None = None
    last_row: int | None = None

    @property
    def in_words(self) -> str:
        """What it does, as a predicate."""
        if self.runs:
            return f"exchanges the table's rows for runs {self.runs[0]} and {self.runs[1]}"
        start = "" if self.first_row is None else f" from trial {self.first_row + 1}"
        end = "" if self.last_row is None else f" up to trial {self.last_row + 1}"
        return f"moves the table {'down' if self.shift > 0 else 'up'} by {counted(abs(self.shift), 'row')}{start}{end}"


class Flag(BaseModel, frozen=True):
    """A remark on a session. One that `holds` is a blocking flag: the session is not learned until it is reviewed."""

    code: str
    message: str
    holds: bool = False
    accepted: bool = False  # by an operator. It is set only in a session's status
    fixes: tuple[Fix, ...] = ()
    correction: Correction | None = None  # that `Study.fix` would apply

    @property
    def needs_review(self) -> bool:
        return self.holds and not self.accepted


class SessionFlags(BaseModel, frozen=True):
    """All the flags that are stored with a session, grouped by the check that raised them."""

    files: list[Flag] = []  # from its import: duplicates, and files that are named for another subject or session
    scan: list[Flag] = []  # from the check of scan quality
    signal: list[Flag] = []  # from the signal test. They go with `SessionRow.evidence`
    model: list[Flag] = []  # from a model's check. They go with `SessionRow.check`
    # From those two checks, before its trials or the model changed. Each stands until a check disproves it.
    earlier: list[Flag] = []
    accepted: list[Flag] = []  # the blocking flags that an operator accepted, as they were worded then


class SignalRecord(BaseModel, frozen=True):
    """The result of a session's signal test. See `qc.SignalResult`."""

    signal: Signal
    # "pictures" and "doubt" are the test's "images" and "problem". "together" means that a signal showed only jointly
    # with other sessions, and "only_test" that the session has nothing but test trials.
    basis: Literal[
        "pictures", "repeats", "doubt", "together", "too_few", "faint", "regular_order", "confounded", "only_test"
    ]
    strength: float  # z
    trials: int
    picture_trials: int
    judged_with: list[int] = []  # the numbers of all the sessions, where several were tested as one
    is_blocked: bool = False  # Similar images follow each other, so its drift is removed.
    confound: Confound | None = None  # With one, its trials are learned but not scored.
    agreement: dict[int, bool | None] = {}  # by the id of another session: whether their tuning is the same


class ModelCheck(BaseModel, frozen=True):
    """A session's score, without its test trials, by a version that had not learned it."""

    model: str
    version: int
    trials: int
    two_way: float | None
    strength: float  # z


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
