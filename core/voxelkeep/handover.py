"""A request to import one session: its files, and how to read them."""

from datetime import date
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, Field, model_validator

from voxelkeep.arguments import Name, Paths, Several, Text
from voxelkeep.errors import Fix, InputError

MAX_SESSIONS = 1_000_000

Layout = Literal["trials,voxels", "voxels,trials", "x,y,z,trials", "trials,x,y,z", "trials,z,y,x"]

# For a session that is replaced: exclude the same run and trial numbers again, or nothing.
ExclusionChoice = Literal["keep", "drop"]


class Columns(BaseModel, frozen=True, extra="forbid"):
    """Which column of a trial table holds what, and which of its rows are trials. What is not set is recognised."""

    image: str | None = Field(None, title="Image", description="The file shown.")
    correct: str | None = Field(None, title="Correct", description="1 if the response was right, else 0.")
    press: str | None = Field(None, title="Press", description="The key or its time; empty if none.")
    error: str | None = Field(None, title="Error", description="In place of Correct: 1 if the response was wrong.")
    answer: str | None = Field(None, title="Answer", description="In place of Correct: what was answered.")
    answer_key: str | None = Field(None, title="Answer key", description="What should have been answered.")
    old: str | None = Field(None, title="Shown before", description="1 if the image was a repeat.")
    run: str | None = Field(None, title="Run", description="The run's number.")
    session: str | None = Field(None, title="Session", description="For a table of many sessions.")

    more_images: tuple[str, ...] = ()  # columns that have the image where `image` is empty
    ids_from: Literal[0, 1] | None = None  # The images are given as places among the stimuli, counted from this.
    # Values by column. A row is a trial if it has one to keep in each column of `keep`, and none to drop.
    keep: dict[str, tuple[str, ...]] = {}
    drop: dict[str, tuple[str, ...]] = {}

    @property
    def names(self) -> list[str]:
        """Every column that is named."""
        named = [getattr(self, role) for role in ROLES]
        return [name for name in (*named, *self.more_images, *self.keep, *self.drop) if name]


# The fields of `Columns` that each name one column.
ROLES = tuple(name for name, field in Columns.model_fields.items() if field.title)


class RowChoice(BaseModel, frozen=True):
    """One value by which rows could be kept or dropped. An empty one stands for empty cells."""

    action: Literal["keep", "drop"]
    column: str
    value: str

    def __str__(self) -> str:
        return f"{self.action} the rows where {self.column} is {self.value or 'empty'}"


class SeriesOffer(NamedTuple):
    """The tasks and the spaces of some time series, to choose from."""

    tasks: list[str]
    spaces: list[str]


class SeriesChoice(NamedTuple):
    """Which of a pipeline's time series are meant. What is empty has not been chosen."""

    tasks: tuple[str, ...] = ()
    space: str | None = None


class MaskChoice(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    """A mask that is to take the place of a subject's. The fields are as in `Handover`."""

    mask: Paths = Field(min_length=1)
    labels: Several[str] = ()
    threshold: float | None = Field(default=None, allow_inf_nan=False)
    resample_mask: bool = False


class Destination(BaseModel, frozen=True):
    """The subject and the number to which a session is to be moved."""

    subject: Name
    number: int = Field(ge=1, le=MAX_SESSIONS)


class Handover(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    """One session's files, and the options with which to read them."""

    subject: Name
    number: int = Field(ge=1, le=MAX_SESSIONS)
    betas: Paths = ()
    bold: Paths = ()  # preprocessed time series, in place of betas
    trials: Paths = Field(min_length=1)
    mask: Paths = ()
    labels: Several[str] = ()
    threshold: float | None = Field(default=None, allow_inf_nan=False)  # A mask's voxels are those above it.
    resample_mask: bool = False  # Put a mask of another grid onto the betas' grid.
    confounds: Paths = ()
    in_order: bool = False  # Pair the files in the order given, whatever they say of themselves.
    tasks: Several[str] = ()  # where the time series are of several
    space: str | None = None  # likewise
    repetition_time: float | None = Field(default=None, gt=0, le=30)  # in seconds, in place of what the files say
    shift_events: float = Field(default=0, ge=-600, le=600)  # seconds to add to every onset
    columns: Columns | None = None
    array: str | None = None
    layout: Layout | None = None
    scan_date: date | None = None
    notes: Text = ""
    skip_missing_images: bool = False
    replace: bool = False
    exclusions: ExclusionChoice | None = None  # Without a choice they are kept if they fit the new files.

    @model_validator(mode="after")
    def _has_one_kind_of_data(self) -> Self:
        if bool(self.betas) == bool(self.bold):
            raise InputError("betas_or_bold", "Hand over either betas or time series.", Fix("betas"), Fix("bold"))
        if self.betas and (self.repetition_time or self.shift_events):
            raise InputError(
                "conflicting_options",
                "Betas have no repetition time, and no events to move. Those are for time series.",
            )
        return self

    @property
    def series_choice(self) -> SeriesChoice:
        """The tasks and the space that were asked for."""
        return SeriesChoice(self.tasks, self.space)
