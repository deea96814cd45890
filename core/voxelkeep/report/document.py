"""A report's content, before it is HTML or PDF."""

from dataclasses import dataclass, field
from typing import Literal

from voxelkeep.charts import Cell, Chart

Tone = Literal["plain", "good", "warning", "note"]


@dataclass(frozen=True)
class Paragraph:
    text: str
    tone: Tone = "plain"
    label: str = ""
    kind: str = "paragraph"


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    rows: list[list[str]]
    kind: str = "table"


@dataclass(frozen=True)
class Figures:
    charts: list[Chart]
    kind: str = "figures"


@dataclass(frozen=True)
class Tile:
    image: int
    label: str
    mark: Literal["seen", "right", "other"]


@dataclass(frozen=True)
class Strip:
    caption: str
    tiles: list[Tile]
    kind: str = "strip"


Block = Paragraph | Table | Figures | Strip


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block]


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str
    banner: str
    sections: list[Section]
    thumbnails: dict[int, bytes] = field(default_factory=dict)
    tables: dict[str, list[list[Cell]]] = field(default_factory=dict)  # unrounded, for CSV


def figures(*charts: Chart) -> list[Block]:
    shown = [chart for chart in charts if not chart.is_empty]
    return [Figures(shown)] if shown else []


def with_bounds(*names: str) -> list[Cell]:
    """The columns of estimates in a CSV file."""
    return [f"{name}{end}" for name in names for end in ("", "_low", "_high")]
