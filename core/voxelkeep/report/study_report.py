"""Gathers the report on the whole study: who is on track, who needs attention, and what waits for a decision."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from sqlalchemy import select

from voxelkeep.display import wording
from voxelkeep.display.charts import Cell, bounded_cells
from voxelkeep.metrics.scores import Score
from voxelkeep.outlook.assessment import study_outlooks
from voxelkeep.outlook.results import SCORE_NAME, SCORE_NOTE, TOPIC_NAMES, Outlook, study_charts
from voxelkeep.report.document import (
    SIGNATURE,
    Block,
    Document,
    Paragraph,
    Section,
    Table,
    figures,
    table_names,
    with_bounds,
)
from voxelkeep.report.session_sections import outlook_tone
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, read_settings
from voxelkeep.store.tables import InboxRow, SubjectRow
from voxelkeep.study.models import best_version, pending_sessions, version_status
from voxelkeep.study.sessions import session_statuses
from voxelkeep.text import counted

# -- Lists what waits for a person's decision, in the whole study.


class Undecided(NamedTuple):
    """A session in doubt, or a folder that the inbox did not take in."""

    subject: str
    session: int
    inbox_folder: str | None
    waits_because: str


def _sessions_in_doubt(db: Db) -> list[Undecided]:
    waiting = []
    for subject in lookup.subjects(db):
        for session in session_statuses(subject):
            if session.needs_decision:
                doubts = [flag.message for flag in session.flags if flag.holds and not flag.accepted]
                waiting.append(Undecided(subject.name, session.number, None, " ".join(doubts)))
    return waiting


def waiting_for_a_decision(db: Db) -> list[Undecided]:
    """Lists the sessions in doubt, and then the inbox's folders that were not taken in."""
    waiting = _sessions_in_doubt(db)
    for entry in db.scalars(select(InboxRow)):
        if lookup.waits_for_a_person(db, entry):
            waiting.append(Undecided(entry.subject, entry.number, entry.folder, entry.job.message))
    return waiting


# -- Gathers the report on the whole study: who is on track, who needs attention, and what waits for a decision.


_GROUPS = {
    "Needs attention": ("no_signal", "needs_attention"),
    "On track": ("worth_more", "on_track"),
    "Little left to gain": ("little_to_gain",),
    "Too early to tell": ("too_early",),
}


class _Subject(NamedTuple):
    """What the report says of one subject."""

    outlook: Outlook
    sessions: int
    to_learn: list[int]
    best_model: str | None
    score: Score | None  # the best model's on test trials, as in `status`


def _subject(row: SubjectRow, outlook: Outlook) -> _Subject:
    best = best_version(row)
    score = version_status(best, lookup.session_numbers(row)).record.test["brain_to_image"] if best else None
    to_learn = {session.number for model in row.models for session in pending_sessions(model)}
    return _Subject(outlook, len(row.sessions), sorted(to_learn), best.model.name if best else None, score)


def _grouped(subjects: Sequence[_Subject]) -> dict[str, list[_Subject]]:
    """Sorts the subjects under the report's headings."""
    groups = {}
    for title, verdicts in _GROUPS.items():
        groups[title] = [subject for subject in subjects if subject.outlook.verdict in verdicts]
    return groups


def _glance_section(subjects: Sequence[_Subject], waiting: Sequence[Undecided]) -> Section:
    rows = []
    for title, members in _grouped(subjects).items():
        rows.append([title, ", ".join(member.outlook.subject for member in members) or "nobody"])
    rows.append(["Waits for a decision", counted(len(waiting), "session") if waiting else "nothing"])
    return Section("At a glance", [Table("", header=[], rows=rows)])


def _waiting_section(waiting: Sequence[Undecided]) -> Section:
    rows = []
    for item in waiting:
        what = f"In the inbox: {item.inbox_folder}" if item.inbox_folder else f"{item.subject}, session {item.session}"
        rows.append([what, item.waits_because])
    return Section("Waits for a decision", [Table("", header=[], rows=rows)] if rows else [])


def _subject_paragraph(subject: _Subject) -> Paragraph:
    """Gives a subject's verdict, the evidence that speaks against them, and their forecast."""
    outlook = subject.outlook
    lines = [f"{outlook.verdict_name}. {outlook.reason}"]
    for finding in outlook.findings:
        if finding.grade in ("warning", "remark"):
            lines.append(f"{TOPIC_NAMES[finding.topic]}: {finding.text}")
    if outlook.forecast.points:
        now = outlook.curve[-1]
        furthest = outlook.forecast.points[-1]
        lines.append(
            f"{SCORE_NAME}: {wording.percent(now.two_way.value)} now, and {wording.with_interval(furthest.two_way)} "
            f"forecast for {furthest.sessions} sessions."
        )
    if subject.to_learn:
        lines.append(f"A model has yet to learn {wording.sessions(subject.to_learn)}.")
    return Paragraph("\n".join(lines), tone=outlook_tone(outlook), label=outlook.subject)


def _scores_section(subjects: Sequence[_Subject]) -> Section:
    header = ["Subject", "Sessions", "Signal", "Best model", "Test trials", "Top-1", "Two-way"]
    rows = []
    for subject in subjects:
        score = subject.score
        rows.append(
            [
                subject.outlook.subject,
                str(subject.sessions),
                subject.outlook.signal,
                subject.best_model or wording.NONE,
                f"{score.trials:,}" if score else wording.NONE,
                f"{wording.with_interval(score.top1)} of {score.pool}" if score else wording.NONE,
                wording.with_interval(score.two_way if score else None),
            ]
        )
    caption = (
        "Brain to image, on single test trials, with 95% intervals. Chance is one in the pool, and 50% for two-way."
    )
    return Section("Test scores", [Table(caption, header, rows)] if rows else [])


def _curves_section(outlooks: Sequence[Outlook]) -> Section:
    blocks: list[Block] = figures(*study_charts(outlooks))
    if blocks:
        blocks.append(Paragraph(SCORE_NOTE, tone="note"))
    return Section("Learning curves", blocks)


def _subject_rows(subjects: Sequence[_Subject]) -> list[list[Cell]]:
    """Lists the subjects for a CSV file, unrounded. The forecast is the furthest one."""
    header: list[Cell] = ["subject", "outlook", "signal", "sessions", "best_model", "test_trials", "pool"]
    header += with_bounds("top1", "two_way", "cross_validated_two_way")
    header += ["forecast_sessions", *with_bounds("forecast")]
    rows = [header]
    for subject in subjects:
        outlook = subject.outlook
        score = subject.score
        furthest = outlook.forecast.points[-1] if outlook.forecast.points else None
        row: list[Cell] = [outlook.subject, outlook.verdict, outlook.signal, subject.sessions, subject.best_model]
        row += [score.trials, score.pool] if score else [0, None]
        row += bounded_cells(score.top1 if score else None)
        row += bounded_cells(score.two_way if score else None)
        row += bounded_cells(outlook.curve[-1].two_way if outlook.curve else None)
        row.append(furthest.sessions if furthest else None)
        row += bounded_cells(furthest.two_way if furthest else None)
        rows.append(row)
    return rows


def _waiting_rows(waiting: Sequence[Undecided]) -> list[list[Cell]]:
    """Lists what waits for a decision, for a CSV file."""
    rows: list[list[Cell]] = [list(Undecided._fields)]
    for item in waiting:
        rows.append(list(item))
    return rows


def gather_study_report(db: Db, study_name: str) -> Document:
    """Gathers the report on the whole study. An empty section is left out."""
    rows = lookup.subjects(db)
    outlooks = study_outlooks(db)
    subjects = [_subject(row, outlook) for row, outlook in zip(rows, outlooks, strict=True)]
    waiting = waiting_for_a_decision(db)

    sections = [_glance_section(subjects, waiting), _waiting_section(waiting)]
    for title, members in _grouped(subjects).items():
        sections.append(Section(title, [_subject_paragraph(member) for member in members]))
    sections += [_scores_section(subjects), _curves_section(outlooks)]
    return Document(
        title="All subjects",
        subtitle=f"Study {study_name}. {SIGNATURE} {date.today()}.",
        banner=wording.SIMULATED if read_settings(db).simulated else "",
        sections=[section for section in sections if section.blocks],
        tables=dict(zip(table_names(None, None), [_subject_rows(subjects), _waiting_rows(waiting)], strict=True)),
    )
