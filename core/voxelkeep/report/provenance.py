"""Where a report's figures came from."""

from collections.abc import Sequence

from voxelkeep import wording
from voxelkeep.models.curves import ModelCurves
from voxelkeep.report.document import Block, Paragraph, Section, Table
from voxelkeep.sessions.status import SessionStatus


def settings_text(values: dict[str, object]) -> str:
    """Words settings as "epochs 30, dropout 0.5". Those that are None are left out."""
    phrases = []
    for key, value in values.items():
        if isinstance(value, float):
            phrases.append(f"{key} {value:.4g}")
        elif value is not None:
            phrases.append(f"{key} {value}")
    return ", ".join(phrases)


def _model_table(model: ModelCurves) -> Table:
    """Tabulates when, how and where a model's latest version was made."""
    version = model.versions[-1]
    parent = version.parent or "scratch"
    software = settings_text(dict(version.record.software))
    rows = [
        ["Version", f"{version.version}, from {parent}, made {version.created:%Y-%m-%d %H:%M} UTC"],
        ["Recipe", settings_text(model.recipe.model_dump())],
        ["Settled on", settings_text(dict(version.record.chosen))],
        ["Size and time", wording.cost(version.record)],
        ["Software", software],
    ]
    if version.donors:
        rows.append(["Borrowed from", ", ".join(version.donors)])
    return Table(f"Model {model.name}", header=[], rows=rows)


def provenance_section(methods: str, session: SessionStatus | None, models: Sequence[ModelCurves]) -> Section:
    """Gives the paragraph of methods, if there is one, each model's origin, and the session's input files."""
    blocks: list[Block] = []
    if methods:
        blocks.append(Paragraph(methods, label="Methods"))
    for model in models:
        blocks.append(_model_table(model))
    if session:
        sources = [list(source) for source in session.imported.sources]
        blocks.append(Table("Input files, by SHA-256", header=[], rows=sources))
    return Section("Provenance", blocks)
