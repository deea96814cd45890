"""A request to import one session: its files, and how to read them."""

import re
from datetime import date
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from voxelkeep.arguments import Name, Paths, Several, Text
from voxelkeep.errors import Fix, InputError
from voxelkeep.text import comma_separated

MAX_SESSIONS = 1_000_000

Layout = Literal["trials,voxels", "voxels,trials", "x,y,z,trials", "trials,x,y,z", "trials,z,y,x"]

# For a session that is replaced: exclude the same run and trial numbers again, or nothing.
ExclusionChoice = Literal["keep", "drop"]

# For a subject without a mask: the visual cortex of their parcellation, or the voxels that respond to the images.
AutoMask = Literal["visual", "responsive"]
_Entity = Annotated[str, Field(pattern=r"^(acq|ce|rec|dir)-[A-Za-z0-9+]*$")]


class Columns(BaseModel, frozen=True, extra="forbid"):
    """Which column of a trial table holds what, and which of its rows are trials. What is not set is recognised."""

    image: str | None = Field(None, title="Image", description="The image file that was shown.")
    correct: str | None = Field(None, title="Correct", description="1 if the response was correct, otherwise 0.")
    press: str | None = Field(None, title="Response", description="The key pressed or its time; empty if none.")
    error: str | None = Field(None, title="Error", description="Instead of Correct: 1 if the response was wrong.")
    answer: str | None = Field(None, title="Answer", description="Instead of Correct: the subject's answer.")
    answer_key: str | None = Field(None, title="Answer key", description="The correct answer.")
    old: str | None = Field(None, title="Shown before", description="1 if the image was a repeat.")
    run: str | None = Field(None, title="Run", description="The run's number.")
    session: str | None = Field(None, title="Session", description="For a table with several sessions.")
    onset: str | None = Field(None, title="Onset", description="For time series: when the image appeared.")
    duration: str | None = Field(None, title="Duration", description="How long the image was shown.")
    offset: str | None = Field(None, title="Offset", description="Instead of Duration: when the image disappeared.")
    trigger: str | None = Field(None, title="Run start", description="When the run's first volume began, if not at 0.")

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

    def for_later_sessions(self) -> "Columns":
        """Leaves out the choices of rows by the number of a run, trial or session. Those are about one scan."""
        changes = {}
        for action in {"keep", "drop"} & self.model_fields_set:
            rules = getattr(self, action).items()
            lasting = {
                column: tuple(value for value in values if not (_COUNTER.search(column) and _NUMBER.fullmatch(value)))
                for column, values in rules
            }
            changes[action] = {column: values for column, values in lasting.items() if values}
        return self.model_copy(update=changes)


_COUNTER = re.compile(r"^(run|block|trial|ses|sess|session)[ _.]?(n|no|nr|num|number|id|index)?$|thisn$", re.IGNORECASE)
_NUMBER = re.compile(r"\s*[\d.]+\s*")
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
    """What there is to choose from among some time series."""

    tasks: list[str]
    spaces: list[str]
    versions: list[str]  # such as rec-norm. A bare rec- stands for the series without that entity


class SeriesChoice(NamedTuple):
    """Which of a pipeline's time series are meant. What is empty has not been chosen."""

    tasks: tuple[str, ...] = ()
    space: str | None = None
    prefer: tuple[str, ...] = ()
    skip_incomplete_runs: bool = False


class TrCorrection(BaseModel, frozen=True, extra="forbid"):
    """The true repetition time of the series whose header and sidecar say these things. All are in seconds."""

    header: float | None
    sidecar: float | None
    seconds: float = Field(gt=0, le=30)

    def __str__(self) -> str:
        header, sidecar = (f"{value:g} s" if value else "nothing" for value in (self.header, self.sidecar))
        return f"Where the header says {header} and the JSON file {sidecar}, the repetition time is {self.seconds:g} s."

    @property
    def is_needed(self) -> bool:
        """Whether the files alone would not give the true time."""
        return {self.header, self.sidecar} - {None} != {self.seconds}


def _as_list(value: Any) -> Any:
    return comma_separated(value) if isinstance(value, str) else value


_Typed = BeforeValidator(_as_list)  # A setting can be typed as a list with commas, and cleared with nothing.
_Clearable = BeforeValidator(lambda value: value or None)


class Choices(BaseModel, frozen=True):
    """What the operator chose for one session, and the study applies to later ones. These are part of its settings."""

    columns: Annotated[tuple[Columns, ...], _Typed] = Field(default=(), description="Column mappings, newest first.")
    tasks: Annotated[tuple[str, ...], _Typed] = Field(default=(), description="The tasks to fit, if there are several.")
    space: Annotated[str | None, _Clearable] = Field(
        default=None, description="The space to use, if there are several."
    )
    prefer: Annotated[tuple[_Entity, ...], _Typed] = Field(
        default=(), description="The version to use when a run has several."
    )
    skip_incomplete_runs: bool = Field(
        default=False, description="Whether a run that lacks its events or series is left out."
    )
    trim_events: bool = Field(default=False, description="Whether trials outside their run's scan are left out.")
    repetition_times: Annotated[tuple[TrCorrection, ...], _Typed] = Field(
        default=(), description="Corrections for files that state a wrong repetition time."
    )
    auto_mask: Annotated[AutoMask | None, _Clearable] = Field(
        default=None, description="How to choose the voxels of a new subject without a mask."
    )

    @property
    def series_choice(self) -> SeriesChoice:
        return SeriesChoice(self.tasks, self.space, self.prefer, self.skip_incomplete_runs)

    def describe_choices(self) -> list[str]:
        """Words each choice that has been made."""
        voxels = "visual cortex" if self.auto_mask == "visual" else "voxels that respond in the first session"
        sentences = [
            (self.tasks, f"The task is {', '.join(self.tasks)}."),
            (self.space, f"The space is {self.space}."),
            (self.prefer, f"If a run has several versions, {', '.join(self.prefer)} is used."),
            (self.skip_incomplete_runs, "A run that lacks its events or its time series is left out."),
            (self.trim_events, "Trials that fall outside their run's scan are left out."),
            (self.auto_mask, f"A new subject without a mask gets the {voxels}."),
        ]
        made = [sentence for is_made, sentence in sentences if is_made]
        made += [f"Tables are read with the columns {', '.join(each.names)}." for each in self.columns if each.names]
        return made + [str(correction) for correction in self.repetition_times]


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
    session_label: Name | None = None  # what its dataset calls it, such as train01. Default: as in the files' names
    betas: Paths = ()
    bold: Paths = ()  # preprocessed time series, in place of betas
    trials: Paths = Field(min_length=1)
    mask: Paths = ()
    labels: Several[str] = ()
    threshold: float | None = Field(default=None, allow_inf_nan=False)  # A mask's voxels are those above it.
    resample_mask: bool = False  # Put a mask of another grid onto the betas' grid.
    auto_mask: AutoMask | None = None
    confounds: Paths = ()
    in_order: bool = False  # Pair the files in the order given, whatever they say of themselves.
    tasks: Several[str] = ()  # where the time series are of several
    space: str | None = None  # likewise
    prefer: Several[_Entity] = ()  # the version to take of a run that is there twice, such as rec-norm
    skip_incomplete_runs: bool = False  # In a folder of time series, they are always skipped.
    trim_events: bool = False  # Leave out the trials that lie outside their run's scan, or have no onset.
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
            raise InputError("betas_or_bold", "Give either betas or time series.", Fix("betas"), Fix("bold"))
        if self.betas and (self.repetition_time or self.shift_events):
            raise InputError(
                "conflicting_options",
                "A repetition time and a shift of the events apply only to time series, not to betas.",
            )
        return self

    @property
    def series_choice(self) -> SeriesChoice:
        return SeriesChoice(self.tasks, self.space, self.prefer, self.skip_incomplete_runs)

    @property
    def number_in_files(self) -> int:
        """The number by which the lab's own tables know the session. In a dataset that counts from 0, it is 1 less."""
        digits = re.search(r"(?<!\d)\d{1,4}$", self.session_label or "")
        return int(digits[0]) if digits else self.number
