"""What a handover would become, shown before anything is stored."""

from dataclasses import dataclass, field

from voxelkeep.handover import Columns, RowChoice, SeriesChoice, SeriesOffer
from voxelkeep.intake.space import Region


@dataclass(frozen=True)
class PreviewTrial:
    """One of the first trials, with its image's name and thumbnail."""

    number: int
    name: str
    correct: bool | None
    jpeg: bytes | None


@dataclass
class Preview:
    """What a handover holds, as far as reading got. `problem` says why it stopped."""

    header: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    columns: Columns | None = None
    values: dict[str, dict[str, int]] = field(default_factory=dict)  # rows by value, for columns with few values
    offers: list[RowChoice] = field(default_factory=list)  # that would make the table as long as the betas
    mask_picture: bytes | None = None  # a PNG, if the mask was put onto the betas' grid
    regions: list[Region] = field(default_factory=list)
    trials: list[PreviewTrial] = field(default_factory=list)
    offer: SeriesOffer = field(default_factory=lambda: SeriesOffer([], []))
    remembered: SeriesChoice = field(default_factory=SeriesChoice)
    exclusions: str = ""  # what the operator had excluded from the session that is being replaced
    summary: str = ""
    notes: list[str] = field(default_factory=list)  # what was assumed, and which file went with which rows
    problem: str = ""


@dataclass(frozen=True)
class DatasetEntry:
    """One session of a dataset."""

    subject: str
    number: int
    place: str  # the name of its folder or its first file
    is_time_series: bool
    mask: str
    is_new: bool  # to the study


@dataclass
class DatasetPreview:
    """What a dataset holds, as far as looking got. `problem` says why it stopped."""

    offer: SeriesOffer = field(default_factory=lambda: SeriesOffer([], []))
    remembered: SeriesChoice = field(default_factory=SeriesChoice)
    sessions: list[DatasetEntry] = field(default_factory=list)
    problem: str = ""
