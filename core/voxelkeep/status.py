"""The whole study at a glance. Its JSON is what `voxelkeep status --json` prints."""

from pydantic import BaseModel
from sqlalchemy import select

from voxelkeep.inbox.problems import InboxProblem, waits_for_a_person
from voxelkeep.models.status import ModelStatus, best_version, model_status
from voxelkeep.sessions.status import SessionStatus, session_statuses
from voxelkeep.store.database import Db, read_settings
from voxelkeep.store.lookup import subjects
from voxelkeep.store.tables import InboxRow, SubjectRow


class SubjectStatus(BaseModel, frozen=True):
    """A subject's sessions and models."""

    id: str
    sessions: list[SessionStatus]
    models: list[ModelStatus]
    best_model: str | None

    @property
    def held(self) -> list[int]:
        return [session.number for session in self.sessions if session.state == "held"]

    @property
    def pending(self) -> list[int]:
        """Sessions that an update would give to at least one model."""
        return sorted({number for model in self.models for number in model.pending_sessions})

    @property
    def awaits_new_decoder(self) -> bool:
        return any(model.awaits_new_decoder for model in self.models)

    def left_out_by(self, model: ModelStatus) -> set[int]:
        """Finds the learned sessions that a model's active version lacks, and that it takes only when asked again."""
        if model.active is None:
            return set()
        learned = {session.number for session in self.sessions if session.state == "learned"}
        return learned - {*model.active.sessions, *model.pending_sessions}

    @property
    def best(self) -> ModelStatus | None:
        return next((model for model in self.models if model.name == self.best_model), None)


class StudyStatus(BaseModel, frozen=True):
    """Every subject, and the inbox's folders that wait for a person."""

    simulated: bool
    subjects: list[SubjectStatus]
    inbox_problems: list[InboxProblem]

    def subject(self, name: str | None) -> SubjectStatus | None:
        return next((subject for subject in self.subjects if subject.id == name), None)


def subject_status(subject: SubjectRow) -> SubjectStatus:
    """Gathers a subject's sessions and models, and finds the best model."""
    best = best_version(subject)
    return SubjectStatus(
        id=subject.name,
        sessions=session_statuses(subject),
        models=[model_status(model) for model in subject.models],
        best_model=best.model.name if best else None,
    )


def study_status(db: Db) -> StudyStatus:
    """Gathers the status of the whole study."""
    return StudyStatus(
        simulated=read_settings(db).simulated,
        subjects=[subject_status(subject) for subject in subjects(db)],
        inbox_problems=[
            InboxProblem(folder=entry.folder, reason=entry.job.message, job=entry.job_id)
            for entry in db.scalars(select(InboxRow))
            if waits_for_a_person(db, entry)
        ],
    )
