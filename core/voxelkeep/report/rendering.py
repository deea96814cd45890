"""One document, as self-contained HTML or as PDF. Both templates take it as data, so text stays text."""

import base64
import json
import tempfile
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

from voxelkeep.report.document import Document, Figures
from voxelkeep.report.drawing import draw

_TEMPLATES = files("voxelkeep_resources") / "templates"


def _as_data(document: Document) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The text, and the images that it names."""
    images = {f"{image}.jpg": jpeg for image, jpeg in document.thumbnails.items()}
    sections = []
    for section in document.sections:
        blocks: list[dict[str, Any]] = []
        for block in section.blocks:
            if not isinstance(block, Figures):
                blocks.append(asdict(block))
                continue
            charts = []
            for chart in block.charts:
                images[name := f"figure-{len(images)}.svg"] = draw(chart)
                charts.append({"title": chart.title, "caption": chart.caption, "file": name})
            blocks.append({"kind": block.kind, "charts": charts})
        sections.append({"title": section.title, "blocks": blocks})
    return {
        "title": document.title,
        "subtitle": document.subtitle,
        "banner": document.banner,
        "sections": sections,
    }, images


def as_html(document: Document) -> bytes:
    import jinja2

    data, images = _as_data(document)
    inline = {
        name: f"data:image/{'svg+xml' if name.endswith('.svg') else 'jpeg'};base64,{base64.b64encode(image).decode()}"
        for name, image in images.items()
    }
    source = (_TEMPLATES / "report.html").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return str(template.render(data, images=inline)).encode()


def as_pdf(document: Document) -> bytes:
    import typst

    data, inputs = _as_data(document)
    inputs |= {"report.json": json.dumps(data).encode(), "report.typ": (_TEMPLATES / "report.typ").read_bytes()}
    with tempfile.TemporaryDirectory() as folder:
        for name, content in inputs.items():
            Path(folder, name).write_bytes(content)
        pdf: bytes = typst.compile(str(Path(folder, "report.typ")))
    return pdf
