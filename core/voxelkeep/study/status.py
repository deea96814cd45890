"""The whole study at a glance: its status, as `voxelkeep status --json` prints it, its history and its disk use."""

from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel
from sqlalchemy import select

from voxelkeep.display.wording import local_time
from voxelkeep.errors import Fix
from voxelkeep.qc.results import Signal
from voxelkeep.results import Record, Result
from voxelkeep.store.database import Db, read_settings
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.inventory import files_under, stored_files
from voxelkeep.store.journal import decision_rows, described
from voxelkeep.store.layout import CACHE, DATABASE
from voxelkeep.store.lookup import needs_operator, subjects
from voxelkeep.store.records import Decision
from voxelkeep.store.tables import SET_ASIDE, EventRow, InboxRow, SubjectRow
from voxelkeep.study.models import Headline, ModelStatus, VersionStatus, best_version, headlines, model_status
from voxelkeep.study.sessions import SessionStatus, session_statuses, subject_signal
from voxelkeep.text import bare_id, counted


class InboxProblem(BaseModel, frozen=True):
    """A folder of the inbox that was not imported, with the reason and the job that tried."""

    folder: str
    reason: str
    code: str
    fixes: tuple[Fix, ...]
    job: int


class SubjectStatus(Result, BaseModel, frozen=True):
    """A subject's sessions and models. Its data frame has a row for each session."""

    id: str
    signal: Signal
    signal_reason: str
    sessions: list[SessionStatus]
    models: list[ModelStatus]
    best_model: str | None
    headlines: dict[int, Headline]  # by session: the version that its cards and its report speak of

    @property
    def undecided(self) -> list[int]:
        """Sessions that need review: the held ones, and any that was learned before its blocking flag arose."""
        return [session.number for session in self.sessions if session.needs_decision]

    @property
    def unchecked(self) -> list[int]:
        """Sessions that an update would check."""
        return [session.number for session in self.sessions if not session.is_checked and session.state != "excluded"]

    @property
    def is_good(self) -> bool:
        """Whether they were shown to hold a signal, and no session in use has a blocking flag."""
        return self.signal == "present" and not any(session.is_in_doubt for session in self.sessions)

    @property
    def pending(self) -> list[int]:
        """Sessions that an update would give to at least one model."""
        return sorted({number for model in self.models for number in model.pending_sessions})

    @property
    def awaits_new_decoder(self) -> bool:
        return any(model.awaits_new_decoder for model in self.models)

    @property
    def borrows_withdrawn_data(self) -> bool:
        return any(model.borrows_withdrawn_data for model in self.models)

    def learned_since(self, numbers: Collection[int]) -> list[int]:
        """Lists the sessions that the models lose if they go back to before any of `numbers`, with those."""
        lost: set[int] = set()
        for model in self.models:
            version = model.active
            while version and set(numbers) & set(version.sessions):
                lost.update(version.new_sessions or version.sessions)
                version = model.versions[version.parent - 1] if version.parent else None
        return sorted(lost)

    def to_learn_without(self, session: SessionStatus) -> list[int]:
        """Lists the sessions that have to be learned again if this one goes."""
        return [number for number in self.learned_since([session.number]) if number != session.number]

    def to_learn_after_moving(self, session: SessionStatus, to_subject: str, to_number: int) -> dict[str, list[int]]:
        """Gives, by subject, the sessions that have to be learned again if this one is moved."""
        is_learned = session.state == "learned"
        if to_subject != self.id:
            return {
                self.id: self.to_learn_without(session),
                to_subject: [to_number] if is_learned and to_subject else [],
            }
        low, high = sorted((session.number, to_number))
        passed = [other.number for other in self.sessions if low < other.number < high]
        again = self.learned_since([session.number, *passed]) if passed and is_learned else []
        return {self.id: [to_number if number == session.number else number for number in again]}

    def left_out_by(self, model: ModelStatus) -> set[int]:
        """Finds the sessions that a model's active version lacks, and that it takes only when asked again."""
        if model.active is None:
            return set()
        waiting = {session.number for session in self.sessions if session.state == "waiting"}
        return waiting - {*model.active.sessions, *model.pending_sessions}

    def version(self, headline: Headline) -> VersionStatus:
        """Finds the version that a headline names."""
        (model,) = [model for model in self.models if model.name == headline.model]
        return model.versions[headline.version - 1]

    @property
    def best(self) -> ModelStatus | None:
        return next((model for model in self.models if model.name == self.best_model), None)

    def _brief(self) -> str:
        models = ", ".join(model.name for model in self.models)
        return f"{self.id}, {counted(len(self.sessions), 'session')}, signal {self.signal}, models {models}"

    def _records(self) -> list[Record]:
        return [{"subject": self.id, **record} for session in self.sessions for record in session._records()]


class StudyStatus(Result, BaseModel, frozen=True):
    """Every subject, and the inbox's folders that wait for a person. Its data frame has a row for each session."""

    simulated: bool
    planned_sessions: int | None  # for each subject
    subjects: list[SubjectStatus]
    inbox_problems: list[InboxProblem]
    last_decision: Decision | None  # what `undo` would undo

    def subject(self, name: str | None) -> SubjectStatus | None:
        return next((subject for subject in self.subjects if subject.id == name), None)

    def look_alike(self, name: str) -> str | None:
        """Finds the subject whom a new id may be meant for, as subj3 is for subj03."""
        alike = [subject.id for subject in self.subjects if bare_id(subject.id) == bare_id(name)]
        return alike[0] if alike and name not in alike else None

    def _brief(self) -> str:
        sessions = sum(len(subject.sessions) for subject in self.subjects)
        return f"{counted(len(self.subjects), 'subject')}, {counted(sessions, 'session')}"

    def _records(self) -> list[Record]:
        return [{**record, "simulated": self.simulated} for subject in self.subjects for record in subject._records()]


def subject_status(subject: SubjectRow) -> SubjectStatus:
    """Gathers a subject's sessions and models, and finds the best model."""
    best = best_version(subject)
    signal = subject_signal(subject)
    return SubjectStatus(
        id=subject.name,
        signal=signal.signal,
        signal_reason=signal.reason,
        sessions=session_statuses(subject),
        models=[model_status(model) for model in subject.models],
        best_model=best.model.name if best else None,
        headlines=headlines(subject),
    )


def study_status(db: Db) -> StudyStatus:
    """Gathers the status of the whole study."""
    standing = [row for row in decision_rows(db) if not row.undone]
    settings = read_settings(db)
    return StudyStatus(
        last_decision=described(standing[-1]) if standing else None,
        simulated=settings.simulated,
        planned_sessions=settings.planned_sessions,
        subjects=[subject_status(subject) for subject in subjects(db)],
        inbox_problems=[
            InboxProblem(
                folder=entry.folder,
                reason=entry.job.message,
                code=entry.job.code,
                fixes=entry.job.fixes,
                job=entry.job_id,
            )
            for entry in db.scalars(select(InboxRow))
            if needs_operator(db, entry)
        ],
    )


class Event(NamedTuple):
    """One line of the study's history, in local time."""

    time: datetime
    user: str
    subject: str | None
    what: str


def history(db: Db) -> list[Event]:
    """Lists all that has been done to the study, oldest first."""
    query = select(EventRow.time, EventRow.user, SubjectRow.name, EventRow.what).outerjoin(SubjectRow)
    rows = db.execute(query.order_by(EventRow.id))
    return [
        Event(local_time(time), user, name and name.partition(SET_ASIDE)[0], what) for time, user, name, what in rows
    ]


def disk_use(db: Db, files: StudyFiles) -> dict[str, int]:
    """Adds up the bytes that each kind of Voxelkeep's files takes."""
    kinds_and_paths = [(str(file.kind), files.path(file.path)) for file in stored_files(db)]
    kinds_and_paths += [("cache", path) for path in files_under(files, CACHE)]
    kinds_and_paths.append(("database", files.path(DATABASE)))

    use = dict.fromkeys(("betas", "weights", "rankings", "targets", "galleries", "cache", "database"), 0)
    for kind, path in kinds_and_paths:
        with suppress(FileNotFoundError):
            use[kind] += path.stat().st_size
    return use
