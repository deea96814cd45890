"""Gathers a report's content. The report on an old session shows things as they stood when it was learned."""

from datetime import date

from voxelkeep import wording
from voxelkeep.charts import Cell
from voxelkeep.models.curves import ModelCurves, model_curves, read_rankings
from voxelkeep.models.headline import headline_of, versions_by_session
from voxelkeep.models.retrieval import thumbnails
from voxelkeep.models.status import best_of
from voxelkeep.recipes import parse_recipe
from voxelkeep.report import model_sections, session_sections
from voxelkeep.report.document import Document, Section, Strip, figures
from voxelkeep.report.drawing import erased_tile
from voxelkeep.report.examples import examples_section
from voxelkeep.report.methods import methods_paragraph
from voxelkeep.report.provenance import provenance_section
from voxelkeep.sessions.charts import participant_charts
from voxelkeep.sessions.signal import subject_signal
from voxelkeep.sessions.status import SessionStatus, session_statuses
from voxelkeep.store import lookup
from voxelkeep.store.arrays import TestRankings
from voxelkeep.store.database import Db, read_settings
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.ownership import SIGNATURE
from voxelkeep.store.tables import SessionRow, SubjectRow, VersionRow


def _versions_then(subject: SubjectRow, session: SessionRow | None) -> list[VersionRow]:
    """Finds each model's version that learned a session. Without a session, they are the active ones."""
    if session is None:
        return [model.active for model in subject.models if model.active]
    return versions_by_session(subject)[session.id]


def _opening_sections(
    subject: SubjectRow, session: SessionStatus | None, so_far: list[SessionStatus], headline: ModelCurves | None
) -> list[Section]:
    """Gives the verdict, and then the sections on one session or, in a summary, on all of them."""
    model_verdict = model_sections.model_verdict(headline)
    if session is None:
        return [
            Section("Verdict", session_sections.subject_verdict(subject_signal(subject), so_far) + model_verdict),
            Section("Sessions", [session_sections.sessions_table(so_far)]),
            Section("Participant", figures(*participant_charts(so_far))),
        ]
    return [
        Section("Verdict", session_sections.session_verdict(session) + model_verdict),
        session_sections.session_section(session),
        session_sections.quality_section(session),
        session_sections.behaviour_section(session, so_far),
    ]


def _trial_rows(db: Db, session: SessionRow, rankings: TestRankings | None) -> list[list[Cell]]:
    """Lists a session's trials for a CSV file. Only test trials have a rank."""
    rank_of: dict[int, int] = {}
    if rankings is not None:
        in_session = rankings.session == session.id
        rank_of = dict(zip(rankings.trial[in_session].tolist(), rankings.rank[in_session].tolist(), strict=True))

    rows: list[list[Cell]] = [["trial", "run", "image", "split", "correct", "excluded", "rank"]]
    for trial in lookup.trials_of(db, session.id):
        rank = rank_of.get(trial.number)
        rows.append(
            [trial.number, trial.run, trial.image_name, trial.split, trial.correct, trial.exclusion_reason, rank]
        )
    return rows


def _tile_pictures(db: Db, sections: list[Section]) -> dict[int, bytes]:
    """Gives a JPEG for each image that the sections show, by the image's id."""
    shown: set[int] = set()
    for section in sections:
        for block in section.blocks:
            if isinstance(block, Strip):
                shown.update(tile.image for tile in block.tiles)
    stored = thumbnails(db, shown)
    return {image: stored.get(image) or erased_tile() for image in shown}


def gather_report(db: Db, files: StudyFiles, subject_name: str, number: int | None) -> Document:
    """Gathers the report on a session or, without a number, the subject's summary."""
    settings = read_settings(db)
    subject = lookup.get_subject(db, subject_name)
    session_row = None if number is None else lookup.get_session(db, subject_name, number)
    statuses = session_statuses(subject)
    so_far = [status for status in statuses if number is None or status.number <= number]
    session = so_far[-1] if session_row else None

    versions = _versions_then(subject, session_row)
    models = [model_curves(files, version) for version in versions]
    best = headline_of(versions) if session_row else best_of(versions)
    headline = models[versions.index(best)] if best else None

    sections = _opening_sections(subject, session, so_far, headline)
    rankings = None
    if best and headline:
        rankings = read_rankings(files, best.rankings_path)
        session_id = session_row.id if session_row else None
        sections.append(model_sections.scores_section(models, number))
        sections.append(model_sections.forgetting_section(models))
        sections.append(examples_section(headline, rankings, lookup.session_numbers(subject), session_id))
    recipes = {version.model.name: parse_recipe(version.recipe) for version in versions}
    methods = methods_paragraph(settings, recipes[headline.name], headline, statuses) if headline else ""
    sections.append(provenance_section(methods, session=session, models=models, recipes=recipes))

    tables = {"sessions": session_sections.session_rows(so_far), "scores": model_sections.score_rows(models)}
    if session and session_row:
        tables["runs"] = session_sections.run_rows(session)
        tables["trials"] = _trial_rows(db, session_row, rankings)

    topic = "summary" if number is None else f"session {number}"
    return Document(
        title=f"{subject.name}: {topic}",
        subtitle=f"Study {files.root.name}. {SIGNATURE} {date.today()}.",
        banner=wording.SIMULATED if settings.simulated else "",
        sections=[section for section in sections if section.blocks],
        thumbnails=_tile_pictures(db, sections),
        tables=tables,
    )
