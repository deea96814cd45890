"""Gathers a report. One of an old session shows things as they stood when it was learned."""

from dataclasses import replace
from datetime import date

from voxelkeep import wording
from voxelkeep.charts import Cell
from voxelkeep.models.curves import model_curves, read_rankings
from voxelkeep.models.retrieval import thumbnails
from voxelkeep.models.status import best_of
from voxelkeep.recipes import parse_recipe
from voxelkeep.report import model_sections, session_sections
from voxelkeep.report.document import Document, Section, Strip, figures
from voxelkeep.report.drawing import erased_tile
from voxelkeep.report.provenance import provenance_section
from voxelkeep.sessions.charts import participant_charts
from voxelkeep.sessions.status import session_statuses
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, read_settings
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.ownership import SIGNATURE
from voxelkeep.store.tables import ModelRow, SessionRow, VersionRow


def _version_then(model: ModelRow, session: SessionRow | None) -> VersionRow | None:
    if session is None:
        return model.active
    in_use = model.active.lineage if model.active else []
    takers = [version for version in (*model.versions, *in_use) if session.id in version.new_sessions]
    return next((version for version in reversed(takers) if not version.outdated), None)


def _trial_rows(db: Db, session: SessionRow, ranks: dict[int, int]) -> list[list[Cell]]:
    header: list[Cell] = ["trial", "run", "image", "split", "correct", "excluded", "rank"]
    rows: list[list[Cell]] = [
        [t.number, t.run, t.image_name, t.split, t.correct, t.exclusion_reason, ranks.get(t.number)]
        for t in lookup.trials_of(db, session.id)
    ]
    return [header, *rows]


def gather(db: Db, files: StudyFiles, subject_name: str, number: int | None) -> Document:
    """A session's report or, without a number, the subject's summary."""
    settings, subject = read_settings(db), lookup.get_subject(db, subject_name)
    row = None if number is None else lookup.get_session(db, subject_name, number)
    so_far = [s for s in session_statuses(subject) if number is None or s.number <= number]
    session = so_far[-1] if row else None
    versions = [version for model in subject.models if (version := _version_then(model, row))]
    models = [model_curves(files, version) for version in versions]
    best = best_of([version for version in versions if version.facts["verdict"] != "worse"] or versions)
    headline = models[versions.index(best)] if best else None

    verdict = model_sections.model_verdict(headline)
    tables = {"sessions": session_sections.session_rows(so_far), "scores": model_sections.score_rows(models)}
    if session:
        sections = [
            Section("Verdict", session_sections.session_verdict(session) + verdict),
            session_sections.session_section(session),
            session_sections.quality_section(session),
            session_sections.behaviour_section(session, so_far),
        ]
        tables["runs"] = session_sections.run_rows(session)
    else:
        sections = [
            Section("Verdict", verdict),
            Section("Sessions", [session_sections.sessions_table(so_far)]),
            Section("Participant", figures(*participant_charts(so_far))),
        ]
    ranks: dict[int, int] = {}
    if best and headline:
        kept = read_rankings(files, best.rankings_path)
        own = kept.session == (row.id if row else -1)
        ranks = dict(zip(kept.trial[own].tolist(), kept.rank[own].tolist(), strict=True))
        sections += [
            model_sections.scores_section(models, number),
            model_sections.forgetting_section(models),
            model_sections.examples_section(headline, kept, lookup.session_numbers(subject), row.id if row else None),
        ]
    if row:
        tables["trials"] = _trial_rows(db, row, ranks)
    recipes = {model.name: parse_recipe(model.recipe) for model in subject.models}
    sections.append(provenance_section(settings, session, models, recipes, headline))

    document = Document(
        title=f"{subject.name}: {'summary' if number is None else f'session {number}'}",
        subtitle=f"Study {files.root.name}. {SIGNATURE} {date.today()}.",
        banner=wording.SIMULATED if settings.simulated else "",
        sections=[section for section in sections if section.blocks],
        tables=tables,
    )
    strips = [block for section in sections for block in section.blocks if isinstance(block, Strip)]
    shown = {tile.image for strip in strips for tile in strip.tiles}
    found = thumbnails(db, shown)
    return replace(document, thumbnails={image: found.get(image) or erased_tile() for image in shown})
