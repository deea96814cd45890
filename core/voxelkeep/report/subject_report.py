"""The report on one session, and a subject's summary.

The report on an earlier session shows the models as they were when they learned it.
"""

from __future__ import annotations

from contextlib import suppress
from datetime import date

from voxelkeep import display
from voxelkeep.display import wording
from voxelkeep.display.charts import Cell
from voxelkeep.errors import DamagedStudy
from voxelkeep.maps.wording import session_ceiling_in_words, subject_ceiling_in_words
from voxelkeep.outlook.assessment import subject_outlook
from voxelkeep.outlook.results import outlook_answer
from voxelkeep.report import model_sections, session_sections
from voxelkeep.report.document import SIGNATURE, Block, Cards, Document, Paragraph, Section, Strip, figures, table_names
from voxelkeep.report.methods import methods_paragraph, provenance_section
from voxelkeep.store import lookup
from voxelkeep.store.arrays import TestRankings
from voxelkeep.store.database import Db, read_settings
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.tables import SessionRow, SubjectRow
from voxelkeep.study.answers import Answer, accuracy_answer, session_answers, trend_answer
from voxelkeep.study.contact_sheets import contact_sheet
from voxelkeep.study.curves import model_curves, networks_first, read_rankings
from voxelkeep.study.models import best_of, headline_of, versions_by_session
from voxelkeep.study.retrieval import thumbnails
from voxelkeep.study.scan_figures import ScanFigure, draw_scan
from voxelkeep.study.sessions import participant_charts, subject_signal
from voxelkeep.study.status import SubjectStatus, subject_status


def _ceiling_section(db: Db, files: StudyFiles, subject: SubjectRow, session: SessionRow | None) -> Section:
    """Gives the noise ceiling of a session, or else of the subject."""
    text = "The noise ceiling cannot be measured, because a file of betas is damaged."
    with suppress(DamagedStudy):
        text = session_ceiling_in_words(db, files, session) if session else subject_ceiling_in_words(db, files, subject)
    return Section("Noise ceiling", [Paragraph(text)] if text else [])


def _scan_figures(db: Db, files: StudyFiles, session: SessionRow) -> list[ScanFigure]:
    """Makes the figures of a session's quality. With damaged betas there are none, as the noise ceiling then says."""
    with suppress(DamagedStudy):
        return draw_scan(db, files, session)
    return []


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


def _model_answers(subject: SubjectStatus) -> list[Answer]:
    """Says whether the subject's best model has been getting better, and how accurate it is now."""
    best = subject.best
    if best is None or best.active is None:
        return []
    return [trend_answer(best, best.active), accuracy_answer(best.name, best.active)]


def _verdict(answers: list[Answer], remarks: list[Block], models: model_sections.ModelGroups | None) -> Section:
    """Opens a report with the answers that the window gives, and with whether the network forgot."""
    if models is None:
        return Section("Verdict", [Cards(answers), *remarks])
    cards = Cards([*answers, model_sections.forgetting_card(models.every)])
    return Section("Verdict", [cards, *remarks, model_sections.headline_note(models)])


def gather_report(db: Db, files: StudyFiles, subject_name: str, number: int | None) -> Document:
    """Gathers the report on a session or, without a number, the subject's summary."""
    settings = read_settings(db)
    subject = lookup.get_subject(db, subject_name)
    session_row = None if number is None else lookup.get_session(db, subject_name, number)
    status = subject_status(subject)
    statuses = status.sessions
    so_far = [each for each in statuses if number is None or each.number <= number]
    session = so_far[-1] if session_row else None

    if session_row:
        versions = versions_by_session(subject)[session_row.id]
        best = headline_of(versions)
    else:
        versions = [model.active for model in subject.models if model.active]
        best = best_of(versions)
    models = [model_curves(files, version) for version in versions]
    headline = models[versions.index(best)] if best else None

    groups = model_sections.group_models(models, headline) if headline else None
    rankings = read_rankings(files, best.rankings_path) if best else None
    results = []
    if best and groups:
        sheet = contact_sheet(db, files, best, "brain_to_image", model_sections.SHOWN_CANDIDATES)
        examples = model_sections.examples_section(sheet.where(lambda row: number in (None, row.session)))
        results = [model_sections.curve_section(groups.every), examples]

    if session and session_row:
        sections = [
            _verdict(session_answers(status, session), session_sections.flag_warnings(session), groups),
            *results,
            session_sections.quality_section(session, _scan_figures(db, files, session_row)),
            session_sections.session_section(session),
            session_sections.behaviour_section(session, so_far),
        ]
    else:
        outlook = subject_outlook(db, subject)
        signal = session_sections.signal_paragraph(subject_signal(subject), so_far)
        sections = [
            _verdict([outlook_answer(outlook), *_model_answers(status)], [signal], groups),
            *results,
            session_sections.outlook_section(outlook),
            session_sections.sessions_section(so_far),
            Section("Behaviour and weight", figures(*participant_charts(so_far))),
        ]
    sections.append(_ceiling_section(db, files, subject, session_row))
    if groups:
        sections.append(model_sections.scores_section(groups, number))
        sections.append(model_sections.forgetting_section(networks_first(models)))
        sections.append(model_sections.training_section(models, statuses))
    methods = methods_paragraph(settings, headline, statuses) if headline else ""
    sections.append(provenance_section(methods, models))

    tables = [session_sections.session_rows(so_far), model_sections.score_rows(models)]
    if session and session_row:
        tables += [session_sections.run_rows(session), _trial_rows(db, session_row, rankings)]
        tables.append(session_sections.checksum_rows(session))

    topic = f"session {session.title}" if session else "summary"
    return Document(
        title=f"{subject.name}: {topic}",
        subtitle=f"Study {files.root.name}. {SIGNATURE} {date.today()}.",
        banner=wording.SIMULATED if settings.simulated else "",
        sections=[section for section in sections if section.blocks],
        thumbnails=_tile_images(db, sections),
        tables=dict(zip(table_names(subject_name, number), tables, strict=True)),
    )
