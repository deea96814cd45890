"""What a handover would become, shown before anything is stored."""

from dataclasses import dataclass, field

from voxelkeep.handover import Columns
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
    regions: list[Region] = field(default_factory=list)
    trials: list[PreviewTrial] = field(default_factory=list)
    exclusions: str = ""  # what the operator had excluded from the session that is being replaced
    summary: str = ""
    problem: str = ""
