"""What is said when a session is handed over."""

from datetime import date
from typing import Literal

from pydantic import BaseModel, Field

from voxelkeep.fields import Name, Paths

Layout = Literal["trials,voxels", "voxels,trials", "x,y,z,trials", "trials,x,y,z", "trials,z,y,x"]

# For a session that is replaced: exclude the same run and trial numbers again, or nothing.
ExclusionChoice = Literal["keep", "drop"]


class Columns(BaseModel, frozen=True, extra="forbid"):
    """Which column of a trial table holds what."""

    image: str = Field(title="Image", description="The file shown.")
    correct: str | None = Field(None, title="Correct", description="1 if the response was right, else 0.")
    press: str | None = Field(None, title="Press", description="The key or its time; empty if none.")
    old: str | None = Field(None, title="Shown before", description="1 if the image was a repeat.")
    run: str | None = Field(None, title="Run", description="The run's number.")
    session: str | None = Field(None, title="Session", description="For a table of many sessions.")


class Handover(BaseModel, frozen=True, extra="forbid"):
    """One session's files, and what the operator says about them."""

    subject: Name
    number: int = Field(ge=1, le=1_000_000)
    betas: Paths = Field(min_length=1)
    trials: Paths = Field(min_length=1)
    mask: Paths = ()
    labels: tuple[str, ...] = ()
    confounds: Paths = ()
    columns: Columns | None = None
    array: str | None = None
    layout: Layout | None = None
    scan_date: date | None = None
    notes: str = ""
    skip_missing_images: bool = False
    replace: bool = False
    exclusions: ExclusionChoice | None = None  # Without a choice they are kept if they fit the new files.
