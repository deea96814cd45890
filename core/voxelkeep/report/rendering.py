"""One document, as self-contained HTML or as PDF. Both templates take it as data, so text stays text."""

import base64
import json
import tempfile
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from voxelkeep.report.document import Block, Document, Figures
from voxelkeep.report.drawing import draw

_TEMPLATES = files("voxelkeep_resources") / "templates"


class _TemplateInput(NamedTuple):
    data: dict[str, Any]
    images: dict[str, bytes]  # by the file names that `data` uses


def _block_data(block: Block, images: dict[str, bytes]) -> dict[str, Any]:
    """Gives a block as plain data. Its charts are drawn, and added to `images`."""
    if not isinstance(block, Figures):
        return asdict(block)
    charts = []
    for chart in block.charts:
        name = f"figure-{len(images)}.svg"
        images[name] = draw(chart)
        charts.append({"title": chart.title, "caption": chart.caption, "file": name})
    return {"kind": block.kind, "charts": charts}


def _template_input(document: Document) -> _TemplateInput:
    """Parts a document into its text and the images that the text names."""
    images = {f"{image}.jpg": jpeg for image, jpeg in document.thumbnails.items()}
    sections = []
    for section in document.sections:
        blocks = [_block_data(block, images) for block in section.blocks]
        sections.append({"title": section.title, "blocks": blocks, "ends_front_page": section.ends_front_page})
    data = {"title": document.title, "subtitle": document.subtitle, "banner": document.banner, "sections": sections}
    return _TemplateInput(data, images)


def _data_url(name: str, image: bytes) -> str:
    media_type = "image/svg+xml" if name.endswith(".svg") else "image/jpeg"
    return f"data:{media_type};base64,{base64.b64encode(image).decode()}"


def as_html(document: Document) -> bytes:
    """Renders a document as one page that holds its own images."""
    import jinja2

    data, images = _template_input(document)
    urls = {name: _data_url(name, image) for name, image in images.items()}
    source = (_TEMPLATES / "report.html").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return str(template.render(data, images=urls)).encode()


def as_pdf(document: Document) -> bytes:
    """Typesets a document with Typst, which reads its inputs from a temporary folder."""
    import typst

    data, images = _template_input(document)
    inputs = {
        **images,
        "report.json": json.dumps(data).encode(),
        "report.typ": (_TEMPLATES / "report.typ").read_bytes(),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, content in inputs.items():
            Path(folder, name).write_bytes(content)
        pdf: bytes = typst.compile(str(Path(folder, "report.typ")))
    return pdf
