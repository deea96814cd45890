"""The report on the whole study: who is on track, who needs attention, and which sessions need review."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from sqlalchemy import select

from voxelkeep.display import wording
from voxelkeep.display.charts import Cell, bounded_cells
from voxelkeep.metrics.scores import Score
from voxelkeep.outlook.assessment import study_outlooks
from voxelkeep.outlook.results import SCORE_NOTE, TOPIC_NAMES, Outlook, outlook_answer, study_charts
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
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, read_settings
from voxelkeep.store.tables import InboxRow, SubjectRow
from voxelkeep.study.models import best_version, pending_sessions, version_status
from voxelkeep.study.sessions import session_statuses
from voxelkeep.text import counted

_GROUPS = {
    "Needs attention": ("no_signal", "needs_attention"),
    "On track": ("worth_more", "on_track"),
    "More scans will add little": ("little_to_gain",),
    "Too early to tell": ("too_early",),
}


class _PendingReview(NamedTuple):
    """A session with an open blocking flag, or an inbox folder that was not imported. Its fields are CSV columns."""

    subject: str
    session: int
    inbox_folder: str | None
    waits_because: str

    @property
    def title(self) -> str:
        return f"In the inbox: {self.inbox_folder}" if self.inbox_folder else f"{self.subject}, session {self.session}"


def _pending_reviews(db: Db) -> list[_PendingReview]:
    reviews = []
    for subject in lookup.subjects(db):
        for session in session_statuses(subject):
            if session.needs_decision:
                messages = [flag.message for flag in session.flags if flag.needs_review]
                reviews.append(_PendingReview(subject.name, session.number, None, " ".join(messages)))
    for entry in db.scalars(select(InboxRow)):
        if lookup.needs_operator(db, entry):
            reviews.append(_PendingReview(entry.subject, entry.number, entry.folder, entry.job.message))
    return reviews


class _SubjectSummary(NamedTuple):
    outlook: Outlook
    sessions: int
    to_learn: list[int]
    best_model: str | None
    score: Score | None  # The best model's test score, as in `status`.


def _summarise(row: SubjectRow, outlook: Outlook) -> _SubjectSummary:
    best = best_version(row)
    score = version_status(best, lookup.session_numbers(row)).record.test["brain_to_image"] if best else None
    to_learn = {session.number for model in row.models for session in pending_sessions(model)}
    return _SubjectSummary(outlook, len(row.sessions), sorted(to_learn), best.model.name if best else None, score)


def _subject_paragraph(subject: _SubjectSummary) -> Paragraph:
    """Gives a subject's verdict, the findings that are warnings or remarks, and the forecast."""
    outlook = subject.outlook
    lines = [f"{outlook.verdict_name}. {outlook.reason}"]
    for finding in outlook.findings:
        if finding.grade in ("warning", "remark"):
            lines.append(f"{TOPIC_NAMES[finding.topic]}: {finding.text}")
    if outlook.forecast.points:
        now = outlook.curve[-1]
        furthest = outlook.forecast.points[-1]
        lines.append(
            f"Cross-validated top-1 accuracy is {wording.percent(now.top1.value)} now, and is forecast to be "
            f"{wording.with_interval(furthest.top1)} after {furthest.sessions} sessions."
        )
    if subject.to_learn:
        lines.append(f"A model has not been trained on {wording.sessions(subject.to_learn)} yet.")
    tone = outlook_answer(outlook).tone
    return Paragraph("\n".join(lines), tone=tone if tone in ("good", "warning") else "neutral", label=outlook.subject)


def _scores_section(subjects: Sequence[_SubjectSummary]) -> Section:
    header = ["Subject", "Sessions", "Signal", "Best model", "Test trials", "Top-1", "Pairwise"]
    rows = []
    for subject in subjects:
        row = [subject.outlook.subject, str(subject.sessions), subject.outlook.signal]
        row.append(subject.best_model or wording.NONE)
        if score := subject.score:
            top1 = f"{wording.with_interval(score.top1)} of {score.pool}"
            row += [f"{score.trials:,}", top1, wording.with_interval(score.two_way)]
        else:
            row += [wording.NONE] * 3
        rows.append(row)
    caption = (
        "Brain to image, on single test trials, with 95% CIs. Chance is 1 in the number of candidates, and 50% for "
        "pairwise."
    )
    return Section("Test scores", [Table(caption, header, rows)] if rows else [])


def _subject_rows(subjects: Sequence[_SubjectSummary]) -> list[list[Cell]]:
    """Lists the subjects for a CSV file, unrounded. The forecast is the furthest one."""
    header: list[Cell] = ["subject", "outlook", "signal", "sessions", "best_model", "test_trials", "pool"]
    header += with_bounds("top1", "two_way", "cross_validated_two_way")
    header += ["forecast_sessions", *with_bounds("forecast", "forecast_top1")]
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
        row += bounded_cells(furthest.top1 if furthest else None)
        rows.append(row)
    return rows


def gather_study_report(db: Db, study_name: str) -> Document:
    """Gathers the report on the whole study. Empty sections are left out."""
    outlooks = study_outlooks(db)
    subjects = [_summarise(row, outlook) for row, outlook in zip(lookup.subjects(db), outlooks, strict=True)]
    reviews = _pending_reviews(db)

    glance_rows = []
    paragraphs: list[Block] = []
    for title, verdicts in _GROUPS.items():
        members = [subject for subject in subjects if subject.outlook.verdict in verdicts]
        glance_rows.append([title, ", ".join(member.outlook.subject for member in members) or "nobody"])
        paragraphs += map(_subject_paragraph, members)
    glance_rows.append(["Needs review", counted(len(reviews), "session") if reviews else "nothing"])
    review_rows = [[review.title, review.waits_because] for review in reviews]
    curves = figures(*study_charts(outlooks))

    sections = [
        Section("At a glance", [Table("", header=[], rows=glance_rows)]),
        Section("Needs review", [Table("", header=[], rows=review_rows)] if reviews else []),
        _scores_section(subjects),
        Section("Learning curves", [*curves, Paragraph(SCORE_NOTE, tone="note")] if curves else []),
        Section("Each subject", paragraphs),
    ]
    review_table: list[list[Cell]] = [list(_PendingReview._fields)]
    review_table += [list(review) for review in reviews]
    return Document(
        title="All subjects",
        subtitle=f"Study {study_name}. {SIGNATURE} {date.today()}.",
        banner=wording.SIMULATED if read_settings(db).simulated else "",
        sections=[section for section in sections if section.blocks],
        tables=dict(zip(table_names(None, None), [_subject_rows(subjects), review_table], strict=True)),
    )
