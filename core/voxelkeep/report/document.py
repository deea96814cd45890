"""A report's content as plain data, and its rendering as self-contained HTML or as PDF.

Both templates take the document as data, so what users wrote is never read as markup. They tell blocks apart by their
`kind`.
"""

from __future__ import annotations

import base64
import json
import tempfile
from dataclasses import asdict, dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from voxelkeep import display
from voxelkeep.display.charts import Cell, Chart

if TYPE_CHECKING:  # They need NumPy, which queueing a report does not.
    from voxelkeep.display.rasters import Raster
    from voxelkeep.study.answers import Answer

Tone = Literal["plain", "neutral", "good", "warning", "note"]

SIGNATURE = "Written by Voxelkeep on"
_TEMPLATES = files("voxelkeep_resources") / "templates"


@dataclass(frozen=True)
class Paragraph:
    """Text in the colour of its tone. A label goes before it in bold."""

    text: str
    tone: Tone = "plain"
    label: str = ""
    kind: str = "paragraph"


@dataclass(frozen=True)
class Table:
    """Rows of formatted text. Without a header, each row's first cell is its heading."""

    caption: str
    header: list[str]
    rows: list[list[str]]
    kind: str = "table"


@dataclass(frozen=True)
class ChartRow:
    """Charts and rasters that are set side by side."""

    charts: list[Chart | Raster]
    kind: str = "figures"


@dataclass(frozen=True)
class Tile:
    """One image of a strip: the image that was seen, or one that was retrieved."""

    image: int
    label: str
    mark: Literal["seen", "right", "other"]


@dataclass(frozen=True)
class Strip:
    """A row of images that shows one retrieval."""

    name: str
    caption: str
    tiles: list[Tile]
    kind: str = "strip"


@dataclass(frozen=True)
class Cards:
    """Answers that are set side by side, as in the window."""

    answers: list[Answer]
    kind: str = "cards"


Block = Paragraph | Table | ChartRow | Strip | Cards


@dataclass(frozen=True)
class Section:
    """Blocks under one heading."""

    title: str
    blocks: list[Block]


@dataclass(frozen=True)
class Document:
    """A whole report, with the tables that are written beside it."""

    title: str
    subtitle: str
    banner: str  # says that the data are simulated, or is empty
    sections: list[Section]
    thumbnails: dict[int, bytes] = field(default_factory=dict)  # JPEGs, by the image's id
    tables: dict[str, list[list[Cell]]] = field(default_factory=dict)  # unrounded, for CSV


def table_names(subject: str | None, number: int | None) -> tuple[str, ...]:
    """Names the CSV tables of the report on the study (no subject), on a subject (no number) or on a session."""
    if subject is None:
        return "subjects", "waiting"
    return ("sessions", "scores") if number is None else ("sessions", "scores", "runs", "trials", "checksums")


def figures(*charts: Chart | Raster) -> list[Block]:
    """Puts the charts that have points into one block. Returns no block if all of them are empty."""
    shown = [chart for chart in charts if not chart.is_empty]
    return [ChartRow(shown)] if shown else []


def with_bounds(*names: str) -> list[Cell]:
    """Names three CSV columns for each estimate: its value, and the two bounds of its interval."""
    return [name + suffix for name in names for suffix in ("", "_low", "_high")]


def _block_data(block: Block, images: dict[str, bytes]) -> dict[str, Any]:
    """Converts a block to plain data. Its charts are drawn and added to `images`."""
    if isinstance(block, Cards):
        return {"kind": block.kind, "answers": [answer._asdict() for answer in block.answers]}
    if not isinstance(block, ChartRow):
        return asdict(block)
    charts = []
    for chart in block.charts:
        name = f"figure-{len(images)}.svg"
        images[name] = display.draw(chart)
        charts.append({"title": chart.title, "caption": chart.caption, "file": name})
    return {"kind": block.kind, "charts": charts}


def _template_input(document: Document) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Splits a document into the templates' data and the image files that it refers to, by file name."""
    images = {f"{image}.jpg": jpeg for image, jpeg in document.thumbnails.items()}
    sections = []
    for section in document.sections:
        blocks = [_block_data(block, images) for block in section.blocks]
        sections.append({"title": section.title, "blocks": blocks})
    data = {"title": document.title, "subtitle": document.subtitle, "banner": document.banner, "sections": sections}
    return data, images


def _data_url(name: str, image: bytes) -> str:
    media_type = "image/svg+xml" if name.endswith(".svg") else "image/jpeg"
    return f"data:{media_type};base64,{base64.b64encode(image).decode()}"


def as_html(document: Document) -> bytes:
    """Renders a document as one page that holds its own images."""
    import jinja2  # Imported late, so that queueing a report does not wait for it.

    data, images = _template_input(document)
    urls = {name: _data_url(name, image) for name, image in images.items()}
    source = (_TEMPLATES / "report.html").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return str(template.render(data, images=urls)).encode()


def as_pdf(document: Document) -> bytes:
    """Typesets a document with Typst, which reads its inputs from a temporary folder."""
    import typst  # Imported late, so that queueing a report does not wait for it.

    data, images = _template_input(document)
    template = (_TEMPLATES / "report.typ").read_bytes()
    inputs = images | {"report.json": json.dumps(data).encode(), "report.typ": template}
    with tempfile.TemporaryDirectory() as folder:
        for name, content in inputs.items():
            Path(folder, name).write_bytes(content)
        pdf: bytes = typst.compile(str(Path(folder, "report.typ")))
    return pdf


def settings_text(values: dict[str, object]) -> str:
    """Formats settings as "epochs 30, dropout 0.5". Settings that are None are left out."""
    phrases = []
    for key, value in values.items():
        if isinstance(value, float):
            phrases.append(f"{key} {value:.4g}")
        elif value is not None:
            phrases.append(f"{key} {value}")
    return ", ".join(phrases)
