"""The report on one session, and a subject's summary.

The report on an earlier session shows the models as they were when they learned it.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from datetime import date

from voxelkeep import display
from voxelkeep.display import wording
from voxelkeep.display.charts import Cell
from voxelkeep.errors import DamagedStudy
from voxelkeep.maps.wording import session_ceiling_in_words, subject_ceiling_in_words
from voxelkeep.outlook.assessment import subject_outlook
from voxelkeep.report import model_sections, session_sections
from voxelkeep.report.document import SIGNATURE, Document, Paragraph, Section, Strip, figures, table_names
from voxelkeep.report.methods import methods_paragraph, provenance_section
from voxelkeep.store import lookup
from voxelkeep.store.arrays import TestRankings
from voxelkeep.store.database import Db, read_settings
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.tables import SessionRow, SubjectRow
from voxelkeep.study.curves import model_curves, networks_first, read_rankings
from voxelkeep.study.models import best_of, headline_of, versions_by_session
from voxelkeep.study.retrieval import thumbnails
from voxelkeep.study.sessions import participant_charts, session_statuses, subject_signal


def _ceiling_section(db: Db, files: StudyFiles, subject: SubjectRow, session: SessionRow | None) -> Section:
    """Gives the noise ceiling of a session, or else of the subject."""
    text = "It cannot be measured, since a file of betas is damaged."
    with suppress(DamagedStudy):
        text = session_ceiling_in_words(db, files, session) if session else subject_ceiling_in_words(db, files, subject)
    return Section("Noise ceiling", [Paragraph(text)] if text else [])


def _trial_rows(db: Db, session: SessionRow, rankings: TestRankings | None) -> list[list[Cell]]:
    """Lists a session's trials for a CSV file. Only test trials have a rank."""
    rank_of: dict[int, int] = {}
    if rankings is not None:
        in_session = rankings.session == session.id
        rank_of = dict(zip(rankings.trial[in_session].tolist(), rankings.rank[in_session].tolist(), strict=True))

    rows: list[list[Cell]] = [["trial", "run", "image", "split", "correct", "excluded", "rank"]]
    for trial in lookup.trials_of(db, session.id):
        row: list[Cell] = [trial.number, trial.run, trial.image_name, trial.split, trial.correct]
        rows.append([*row, trial.exclusion_reason, rank_of.get(trial.number)])
    return rows


def _tile_images(db: Db, sections: list[Section]) -> dict[int, bytes]:
    """Returns a JPEG for each image that the sections show, by the image's id."""
    strips = [block for section in sections for block in section.blocks if isinstance(block, Strip)]
    shown = {tile.image for strip in strips for tile in strip.tiles}
    stored = thumbnails(db, shown)
    return {image: stored.get(image) or display.erased_tile() for image in shown}


def gather_report(db: Db, files: StudyFiles, subject_name: str, number: int | None) -> Document:
    """Gathers the report on a session or, without a number, the subject's summary."""
    settings = read_settings(db)
    subject = lookup.get_subject(db, subject_name)
    session_row = None if number is None else lookup.get_session(db, subject_name, number)
    statuses = session_statuses(subject)
    so_far = [status for status in statuses if number is None or status.number <= number]
    session = so_far[-1] if session_row else None

    if session_row:
        versions = versions_by_session(subject)[session_row.id]
        best = headline_of(versions)
    else:
        versions = [model.active for model in subject.models if model.active]
        best = best_of(versions)
    models = [model_curves(files, version) for version in versions]
    headline = models[versions.index(best)] if best else None

    groups = None
    rankings = None
    results = []
    if best and headline:
        groups = model_sections.group_models(models, headline)
        rankings = read_rankings(files, best.rankings_path)
        session_id = session_row.id if session_row else None
        examples = model_sections.examples_section(headline, rankings, lookup.session_numbers(subject), session_id)
        results = [model_sections.curve_section(groups.every), replace(examples, ends_front_page=session is not None)]

    # The first page stands by itself. It has the verdict, and then a session's results or the subject's outlook.
    if session:
        sections = [
            Section("Verdict", session_sections.session_verdict(session) + model_sections.model_verdict(groups)),
            *results,
            session_sections.session_section(session),
            session_sections.quality_section(session),
            session_sections.behaviour_section(session, so_far),
        ]
    else:
        outlook = subject_outlook(db, subject)
        verdict = session_sections.subject_verdict(outlook, subject_signal(subject), so_far)
        sections = [
            Section("Verdict", verdict + model_sections.model_verdict(groups)),
            session_sections.outlook_section(outlook),
            *results,
            session_sections.sessions_section(so_far),
            Section("Behaviour and weight", figures(*participant_charts(so_far))),
        ]
    sections.append(_ceiling_section(db, files, subject, session_row))
    if groups:
        sections.append(model_sections.scores_section(groups, number))
        sections.append(model_sections.forgetting_section(networks_first(models)))
        sections.append(model_sections.training_section(models, statuses))
    methods = methods_paragraph(settings, headline, statuses) if headline else ""
    sections.append(provenance_section(methods, session=session, models=models))

    tables = [session_sections.session_rows(so_far), model_sections.score_rows(models)]
    if session and session_row:
        tables += [session_sections.run_rows(session), _trial_rows(db, session_row, rankings)]

    topic = f"session {session.title}" if session else "summary"
    return Document(
        title=f"{subject.name}: {topic}",
        subtitle=f"Study {files.root.name}. {SIGNATURE} {date.today()}.",
        banner=wording.SIMULATED if settings.simulated else "",
        sections=[section for section in sections if section.blocks],
        thumbnails=_tile_images(db, sections),
        tables=dict(zip(table_names(subject_name, number), tables, strict=True)),
    )
