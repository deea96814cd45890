"""A report's content, before it is HTML or PDF. The templates tell blocks apart by their `kind`."""

from dataclasses import dataclass, field
from typing import Literal

from voxelkeep.charts import Cell, Chart

Tone = Literal["plain", "neutral", "good", "warning", "note"]

SIGNATURE = "Written by Voxelkeep on"


@dataclass(frozen=True)
class Paragraph:
    """Text, which its tone colours. A label goes before it in bold."""

    text: str
    tone: Tone = "plain"
    label: str = ""
    kind: str = "paragraph"


@dataclass(frozen=True)
class Table:
    """Cells that are already worded. Without a header, each row's first cell is its heading."""

    caption: str
    header: list[str]
    rows: list[list[str]]
    kind: str = "table"


@dataclass(frozen=True)
class Figures:
    """Charts that are set side by side."""

    charts: list[Chart]
    kind: str = "figures"


@dataclass(frozen=True)
class Tile:
    """One picture of a strip: the image seen, or one that was retrieved, rightly or not."""

    image: int
    label: str
    mark: Literal["seen", "right", "other"]


@dataclass(frozen=True)
class Strip:
    """A row of pictures that shows one retrieval."""

    name: str
    caption: str
    tiles: list[Tile]
    kind: str = "strip"


Block = Paragraph | Table | Figures | Strip


@dataclass(frozen=True)
class Section:
    """Blocks under one heading."""

    title: str
    blocks: list[Block]
    ends_front_page: bool = False  # In print, what follows starts on the second page.


@dataclass(frozen=True)
class Document:
    """A whole report, with the tables that are written beside it."""

    title: str
    subtitle: str
    banner: str  # says that the data are simulated, or is empty
    sections: list[Section]
    thumbnails: dict[int, bytes] = field(default_factory=dict)  # JPEGs, by the image's id
    tables: dict[str, list[list[Cell]]] = field(default_factory=dict)  # unrounded, for CSV


def figures(*charts: Chart) -> list[Block]:
    """Puts the charts that have points into one block. If none has, there is no block."""
    shown = [chart for chart in charts if not chart.is_empty]
    return [Figures(shown)] if shown else []


def with_bounds(*names: str) -> list[Cell]:
    """Names three CSV columns for each estimate: its value, and the ends of its interval."""
    columns: list[Cell] = []
    for name in names:
        columns += [name, f"{name}_low", f"{name}_high"]
    return columns
