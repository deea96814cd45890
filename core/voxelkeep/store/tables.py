"""The tables of a study's database. A change to them needs a migration in `migrations/versions`."""

from datetime import UTC, date, datetime
from typing import Any, ClassVar, Literal

from sqlalchemy import JSON, ForeignKey, Index, MetaData, String, UniqueConstraint, text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from voxelkeep.errors import Fix
from voxelkeep.learning.recipes import TargetKind
from voxelkeep.metrics.scores import Split
from voxelkeep.qc.results import Confound, Exclusion
from voxelkeep.store.records import Flag, JobState, SessionFlags, SessionState

_NEVER_REUSE_IDS = {"sqlite_autoincrement": True}
# The name of a test image that was erased with a subject. Its rows stay, emptied, so that it stays a test image.
ERASED = ""
# A subject with no session left is kept for undo under "NAME/ID", which frees the name. No name has this in it.
SET_ASIDE = "/"
# What an output holds: a report on a subject or on the whole study, a comparison, other results of a model, betas, or
# everything. Tables go with their report.
OutputKind = Literal["report", "study report", "comparison", "model", "data", "backup"]


def now() -> datetime:
    """Gives the time in UTC, without a time zone, since SQLite keeps none."""
    return datetime.now(UTC).replace(tzinfo=None)


class Base(DeclarativeBase):
    """What all tables share: how constraints are named, and how Python's types are stored."""

    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        dict[str, Any]: JSON(none_as_null=True),
        list[Any]: JSON(none_as_null=True),
        list[int]: JSON,
        Literal: String,
    }


class StudyRow(Base):
    """What is known of the study as a whole. There is one such row, whose id is 1."""

    __tablename__ = "study"

    id: Mapped[int] = mapped_column(primary_key=True)
    settings: Mapped[dict[str, Any]]
    # Pins the CLIP weights once the first targets are made.
    clip_key: Mapped[str | None]
    # The release that brought the study to its format. Older ones read this to say what is needed.
    format_written_by: Mapped[str]
    # The copy of the study in which the inbox was chosen.
    inbox_place: Mapped[str]


class ImageRow(Base):
    """An image that the study knows, and the split that it belongs to."""

    __tablename__ = "image"

    id: Mapped[int] = mapped_column(primary_key=True)
    identity: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str]
    split: Mapped[Split]
    look: Mapped[bytes | None]  # a perceptual descriptor, by which its copies are found. None once it is erased
    # The id of the image that this one is a copy of. Trials and targets are that one's.
    copy_of: Mapped[int | None]
    # By this its edits are found. None for a copy, once it is erased, and until an earlier format's image is grouped.
    descriptor: Mapped[bytes | None]
    # A label that it shares with its edits, and from which their split is drawn. None if it has never had any.
    edit_group: Mapped[str | None] = mapped_column(index=True)


class ThumbnailRow(Base):
    """A small copy of an image. Every image has one."""

    __tablename__ = "thumbnail"

    image_id: Mapped[int] = mapped_column(ForeignKey("image.id"), primary_key=True)
    jpeg: Mapped[bytes]


class TargetFileRow(Base):
    """A file of targets of one kind, and the ids of the images that it has them for."""

    __tablename__ = "target_file"

    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[TargetKind]
    images: Mapped[list[int]]
    path: Mapped[str]


class SubjectRow(Base):
    """One participant with one fixed list of voxels. Another mask gives the same participant another row."""

    __tablename__ = "subject"
    __table_args__ = _NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    # The id of their first row. This, and never their name, says whose something is.
    participant: Mapped[int] = mapped_column(server_default="0")
    former_names: Mapped[list[Any]] = mapped_column(default=list, server_default="[]")
    voxels: Mapped[int]
    grid: Mapped[list[int]]
    affine: Mapped[list[Any] | None]
    indices: Mapped[bytes] = mapped_column(deferred=True)
    places: Mapped[bytes | None] = mapped_column(deferred=True)  # of a CIFTI grid
    # What it takes to write a map in the form of their files, and the regions of their atlas.
    geometry: Mapped[bytes | None] = mapped_column(deferred=True)
    map_files: Mapped[dict[str, Any] | None]  # where their anatomy and atlas lie, and any mask that was set later

    all_sessions: Mapped[list["SessionRow"]] = relationship(
        back_populates="subject", order_by="SessionRow.number, SessionRow.id"
    )
    models: Mapped[list["ModelRow"]] = relationship(back_populates="subject", order_by="ModelRow.id")

    @property
    def plain_name(self) -> str:
        """Their name, also if they are set aside."""
        return self.name.partition(SET_ASIDE)[0]

    @property
    def is_set_aside(self) -> bool:
        return SET_ASIDE in self.name

    @property
    def sessions(self) -> list["SessionRow"]:
        """Their current sessions, without those that were replaced."""
        return [session for session in self.all_sessions if session.current]

    @property
    def included_sessions(self) -> list["SessionRow"]:
        """Their current sessions, without those that are excluded."""
        return [session for session in self.sessions if session.state != "excluded"]

    @property
    def learning_models(self) -> list["ModelRow"]:
        """Their models that are not paused."""
        return [model for model in self.models if not model.paused]


class SessionRow(Base):
    """One scan. Its betas and trials never change: replacing it, or excluding trials, makes a new row `current`."""

    __tablename__ = "session"
    __table_args__ = (
        Index("ix_session_current", "subject_id", "number", unique=True, sqlite_where=text("current")),
        _NEVER_REUSE_IDS,
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    subject_id: Mapped[int] = mapped_column(ForeignKey("subject.id"), index=True)
    number: Mapped[int]
    current: Mapped[bool] = mapped_column(default=True)
    # The id of the first row of this session, which later ones share, whatever their number and subject.
    scan: Mapped[int] = mapped_column(default=0, server_default="0")
    removed: Mapped[bool] = mapped_column(default=False, server_default="0")  # by an operator, while it was current
    state: Mapped[SessionState]
    flags_json: Mapped[dict[str, Any]] = mapped_column("flags", server_default="{}")  # Use `flags` and `set_flags`.
    exclusion_reason: Mapped[str] = mapped_column(default="")
    path: Mapped[str]
    betas_hash: Mapped[str]
    imported: Mapped[dict[str, Any]]  # an `Imported`
    handover: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)  # with which to read its files again
    quality: Mapped[dict[str, Any]]  # a `Quality`
    check: Mapped[dict[str, Any] | None]  # a `ModelCheck`
    evidence: Mapped[dict[str, Any] | None]  # a `SignalRecord`. None until it has been tested
    signature: Mapped[bytes | None] = mapped_column(deferred=True)  # None if it was last assessed under format 0001
    profile: Mapped[bytes] = mapped_column(deferred=True)
    summary: Mapped[bytes | None] = mapped_column(deferred=True)  # a `ScanSummary`, if its files gave one
    scan_date: Mapped[date | None]
    notes: Mapped[str] = mapped_column(default="")
    added: Mapped[datetime] = mapped_column(default=now)
    # These are unused. SQLite before 3.35, as on many clusters, cannot drop a column.
    _accepted: Mapped[bool] = mapped_column("accepted", default=False)
    _accepted_flags: Mapped[list[Any]] = mapped_column("accepted_flags", server_default="[]", deferred=True)
    _earlier_flags: Mapped[list[Any]] = mapped_column("earlier_flags", server_default="[]", deferred=True)

    subject: Mapped[SubjectRow] = relationship(back_populates="all_sessions")

    @property
    def flags(self) -> SessionFlags:
        return SessionFlags.model_validate(self.flags_json)

    def set_flags(self, **groups: list[Flag]) -> None:
        """Replaces the named groups of `SessionFlags`, and leaves the others as they are."""
        assert groups.keys() <= SessionFlags.model_fields.keys()
        stored = {group: [flag.model_dump(mode="json") for flag in flags] for group, flags in groups.items()}
        self.flags_json = self.flags_json | stored

    @property
    def confound(self) -> Confound | None:
        """What its images are confounded with, if the signal test found that no score of it would be unbiased."""
        return self.evidence.get("confound") if self.evidence else None

    @property
    def checked_by(self) -> "VersionRow | None":
        """The version that scored it before it was learned, if one did and it has not been erased."""
        for model in self.subject.models:
            if self.check and model.name == self.check["model"]:
                return model.version(self.check["version"])
        return None


class TrialRow(Base):
    """One trial of a session: the image shown and, if it was recorded, the response."""

    __tablename__ = "trial"

    session_id: Mapped[int] = mapped_column(ForeignKey("session.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    run: Mapped[int]
    image_id: Mapped[int | None] = mapped_column(ForeignKey("image.id"))
    # The file's name or, where there was none, what the table said.
    image_name: Mapped[str]
    correct: Mapped[bool | None]
    pressed: Mapped[bool | None]
    old: Mapped[bool | None]
    changed_mind: Mapped[bool | None]
    exclusion: Mapped[Exclusion | None]
    exclusion_reason: Mapped[str | None]  # in words, which are only ever shown


class ModelRow(Base):
    """A subject's named line of versions under one recipe."""

    __tablename__ = "model"
    __table_args__ = (UniqueConstraint("subject_id", "name"), _NEVER_REUSE_IDS)

    id: Mapped[int] = mapped_column(primary_key=True)
    subject_id: Mapped[int] = mapped_column(ForeignKey("subject.id"))
    name: Mapped[str]
    recipe: Mapped[dict[str, Any]]
    active_number: Mapped[int | None]
    # The study has changed to another encoder. Its versions can be used, but it learns no more sessions.
    paused: Mapped[bool] = mapped_column(default=False, server_default="0")

    subject: Mapped[SubjectRow] = relationship(back_populates="models")
    versions: Mapped[list["VersionRow"]] = relationship(back_populates="model", order_by="VersionRow.number")

    def version(self, number: int | None) -> "VersionRow | None":
        """Finds the version with this number, if there is one. Versions are numbered from 1, without gaps."""
        if number and 1 <= number <= len(self.versions):
            return self.versions[number - 1]
        return None

    @property
    def active(self) -> "VersionRow | None":
        return self.version(self.active_number)


class VersionRow(Base):
    """The weights and scores after one update. It has no `weights_path` once it is pruned."""

    __tablename__ = "version"
    __table_args__ = (UniqueConstraint("model_id", "number"), _NEVER_REUSE_IDS)

    id: Mapped[int] = mapped_column(primary_key=True)
    model_id: Mapped[int] = mapped_column(ForeignKey("model.id"))
    number: Mapped[int]
    parent_number: Mapped[int | None]
    # Its model's, when it was learned. A migration may have changed that since.
    recipe: Mapped[dict[str, Any]] = mapped_column(server_default="{}")
    sessions: Mapped[list[int]]
    new_sessions: Mapped[list[int]]
    # It learned a session that has since been replaced or excluded.
    outdated: Mapped[bool] = mapped_column(default=False)
    weights_path: Mapped[str | None]
    rankings_path: Mapped[str]
    record: Mapped[dict[str, Any]] = mapped_column("facts")  # a `VersionRecord`
    created: Mapped[datetime] = mapped_column(default=now)
    by_session: Mapped[dict[str, Any]] = mapped_column(deferred=True)
    pool: Mapped[list[int]] = mapped_column(deferred=True)

    model: Mapped[ModelRow] = relationship(back_populates="versions")

    @property
    def lineage(self) -> list["VersionRow"]:
        """Its ancestors and itself, oldest first."""
        line = [self]
        while parent := self.model.version(line[-1].parent_number):
            if parent.number >= line[-1].number:  # Such a row could lead round in a circle.
                break
            line.append(parent)
        return line[::-1]

    @property
    def is_restart(self) -> bool:
        """Whether it has a parent, but took nothing from it."""
        return bool(self.record.get("restarted") or self.record["verdict"] == "new_decoder")

    @property
    def lineage_since_restart(self) -> list["VersionRow"]:
        """The part of its lineage that it was really built on."""
        line = self.lineage
        restarts = [place for place, version in enumerate(line) if version.is_restart]
        return line[max(restarts, default=0) :]


class ComparisonRow(Base):
    """The result of a finished comparison."""

    __tablename__ = "comparison"

    id: Mapped[int] = mapped_column(primary_key=True)  # that of its job
    subject_id: Mapped[int] = mapped_column(ForeignKey("subject.id"))
    title: Mapped[str]
    result: Mapped[dict[str, Any]]
    created: Mapped[datetime] = mapped_column(default=now)


class GalleryRow(Base):
    """A named collection of embedded images, in which trials can be searched for."""

    __tablename__ = "gallery"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    size: Mapped[int]
    # Where its images are, as in the settings. Precomputed embeddings may come without any.
    images: Mapped[str | None]
    vectors_path: Mapped[str]
    names_path: Mapped[str]


class JobRow(Base):
    """A queued piece of long work: what was asked, how far it has come, and which worker has it."""

    __tablename__ = "job"
    __table_args__ = _NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[str]
    title: Mapped[str]
    subject: Mapped[str | None]  # their name when it was queued
    participant: Mapped[int | None]  # None if it is for everyone, or for someone who is not in the study yet
    arguments: Mapped[dict[str, Any]]
    user: Mapped[str]
    host: Mapped[str]
    home: Mapped[str | None]
    place: Mapped[str]
    state: Mapped[JobState] = mapped_column(default="queued", index=True)
    fraction: Mapped[float] = mapped_column(default=0.0)
    message: Mapped[str] = mapped_column(default="")
    problem: Mapped[dict[str, Any] | None]  # the error's code and fixes, if the job was refused or failed
    device: Mapped[str | None]
    curve: Mapped[list[Any]] = mapped_column(default=list)
    results: Mapped[list[Any]] = mapped_column(default=list)
    log: Mapped[str] = mapped_column(default="")
    cancel_requested: Mapped[bool] = mapped_column(default=False)
    attempt: Mapped[int] = mapped_column(default=0)
    worker: Mapped[dict[str, Any] | None]
    heartbeat: Mapped[datetime | None]
    created: Mapped[datetime] = mapped_column(default=now)
    started: Mapped[datetime | None]
    finished: Mapped[datetime | None]

    @property
    def code(self) -> str:
        return str(self.problem["code"]) if self.problem else ""

    @property
    def fixes(self) -> tuple[Fix, ...]:
        return tuple(Fix(**fix) for fix in self.problem["fixes"]) if self.problem else ()

    @property
    def unattended(self) -> bool:
        """Whether the inbox asked for it, and not a person."""
        return bool(self.arguments.get("from_inbox"))

    @property
    def report(self) -> str | None:
        """The file that it writes, if that is a single report."""
        outputs = self.arguments.get("outputs", ())
        return outputs[0][1] if self.kind == "report" and len(outputs) == 1 else None

    @property
    def updates_everyone(self) -> bool:
        return self.kind == "update" and self.subject is None


class InboxRow(Base):
    """A session's folder in the inbox, how its files looked when it was queued, and its job."""

    __tablename__ = "inbox_entry"

    folder: Mapped[str] = mapped_column(primary_key=True)
    subject: Mapped[str]
    number: Mapped[int]
    signature: Mapped[str]
    shared_signature: Mapped[str]
    job_id: Mapped[int] = mapped_column(ForeignKey("job.id"))
    content: Mapped[str | None]  # a hash of its files. The signatures only tell when that is worth computing again
    scan: Mapped[int | None]  # of the session that it became

    job: Mapped[JobRow] = relationship()


class OutputRow(Base):
    """A file that Voxelkeep wrote for the user. A path has a row for each content that it has been given."""

    __tablename__ = "output"

    path: Mapped[str] = mapped_column(primary_key=True)  # relative if it lies in the study
    digest: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[OutputKind]
    participants: Mapped[list[int]]  # whose data it holds. Empty if that is not known
    session: Mapped[int | None]  # the number of the one that a report is on
    images: Mapped[list[Any] | None]  # the ids of those that a report shows. None if that is not known


class DecisionRow(Base):
    """Something that an operator decided or corrected, and what it takes to undo it."""

    __tablename__ = "decision"
    __table_args__ = _NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    time: Mapped[datetime] = mapped_column(default=now)
    user: Mapped[str]
    what: Mapped[str]
    reason: Mapped[str]
    subjects: Mapped[list[int]]  # the ids of those whom it concerns
    scans: Mapped[list[int]]  # likewise, of the sessions
    undone: Mapped[bool] = mapped_column(default=False)
    journal: Mapped[dict[str, Any]] = mapped_column(deferred=True)


class EventRow(Base):
    """One line of the study's history."""

    __tablename__ = "event"
    __table_args__ = _NEVER_REUSE_IDS

    id: Mapped[int] = mapped_column(primary_key=True)
    time: Mapped[datetime] = mapped_column(default=now)
    user: Mapped[str]
    subject_id: Mapped[int | None] = mapped_column(ForeignKey("subject.id"))
    what: Mapped[str]
    decision_id: Mapped[int | None]
