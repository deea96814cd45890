"""Opens a study's database, upgrades its format, checks its integrity, and provides transactions."""

import getpass
import importlib.metadata
import json
import socket
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import JSON, Connection, Date, DateTime, NullPool, String, create_engine, event, func, select, text
from sqlalchemy.exc import DatabaseError, OperationalError
from sqlalchemy.orm import Session

from voxelkeep.errors import DamagedDatabase, Fix, InputError, VoxelkeepError
from voxelkeep.store.files import StudyFiles, home_id, is_same_place, may_write
from voxelkeep.store.layout import DATABASE, OLD_FORMATS
from voxelkeep.store.settings import Settings
from voxelkeep.store.tables import Base, ImageRow, StudyRow, SubjectRow, ThumbnailRow, TrialRow
from voxelkeep.vision.catalog import CLIP_MODELS

Db = Session
Transaction = Callable[[], AbstractContextManager[Db]]

FORMAT = "0003"
MIGRATIONS = "voxelkeep.store:migrations"

_LOCK_TIMEOUT_SECONDS = 120
_DAMAGE_ERRORS = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
_UNREADABLE_ROW = "a row cannot be read"
_STORED_AS_TEXT = (String, JSON, Date, DateTime)


def _sqlite_problems(db: Session) -> list[str]:
    """Lists the problems that SQLite itself finds. This works for a database of any format."""
    if db.scalar(text("PRAGMA integrity_check(1)")) != "ok":
        return ["it fails SQLite's integrity check"]
    broken_references = db.execute(text("PRAGMA foreign_key_check"))
    return sorted({f"a row of {table} refers to a missing {parent}" for table, _, parent, _ in broken_references})


def _read_every_value(db: Session) -> None:
    """Decodes all text, JSON and dates, which SQLite's own check does not validate."""
    for table in Base.metadata.sorted_tables:
        columns = [column for column in table.columns if isinstance(column.type, _STORED_AS_TEXT)]
        if columns:
            for _ in db.execute(select(*columns).distinct()):
                pass  # Fetching a row decodes it.
    for settings in db.scalars(select(StudyRow.settings)):  # A study that is being made has none yet.
        Settings.model_validate(settings)


def _row_problems(db: Session) -> Iterator[str]:
    """Yields each way in which the rows contradict each other."""
    image_count = db.scalar(select(func.count(ImageRow.id)))
    thumbnail_count = db.scalar(select(func.count(ThumbnailRow.image_id)))
    if image_count != thumbnail_count:
        yield "some images have no thumbnail"

    trials_by_session = select(TrialRow.session_id, func.count()).group_by(TrialRow.session_id)
    trial_counts = dict(db.execute(trials_by_session).all())
    for subject in db.scalars(select(SubjectRow)):
        for session in subject.all_sessions:
            if trial_counts.get(session.id) != session.quality["trials"]:
                yield f"session {session.number} of {subject.name} lacks some of its trials"
        session_ids = {session.id for session in subject.all_sessions}
        for model in subject.models:
            if model.active_number is not None and not (model.active and model.active.weights_path):
                yield f"the active version of {subject.name}'s {model.name} is missing"
            if any(not session_ids.issuperset(version.sessions) for version in model.versions):
                yield f"{subject.name}'s {model.name} was trained on a session that is missing"


def _database_problems(db: Session) -> list[str]:
    """Lists everything that is wrong with a database of the current format."""
    if problems := _sqlite_problems(db):
        return problems
    try:
        _read_every_value(db)
        return list(_row_problems(db))
    except (ValueError, LookupError):
        return [_UNREADABLE_ROW]
    except OperationalError as error:
        # SQLite's own errors, such as a lock, have a code. Python's, for text that is not UTF-8, has none.
        if hasattr(error.orig, "sqlite_errorcode"):
            raise
        return [_UNREADABLE_ROW]


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "unknown"


def _error_name(error: DatabaseError) -> str:
    """Returns SQLite's name for an error, such as SQLITE_CORRUPT, or nothing if it is not SQLite's own."""
    return getattr(error.orig, "sqlite_errorname", "")


class Store:
    """A study on disk: its database, and its files."""

    def __init__(self, root: Path, database: str = DATABASE) -> None:
        self.root = root
        self.files = StudyFiles(root)
        self._database = self.files.path(database)
        self._was_found_sound = False
        self._upgraded_copy: tempfile.TemporaryDirectory[str] | None = None
        # No connection outlives its transaction, so the folder can be copied or moved between them.
        self.engine = create_engine(
            "sqlite://", creator=self._connect, poolclass=NullPool, json_deserializer=self._from_json
        )
        event.listen(self.engine, "begin", self._begin)

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._database, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None)
        # The default rollback journal stays: WAL fails on network drives.
        for pragma in ("synchronous=FULL", "foreign_keys=ON", "secure_delete=ON", "trusted_schema=OFF"):
            connection.execute(f"PRAGMA {pragma}")
        return connection

    def _from_json(self, value: str) -> Any:
        try:
            return json.loads(value)
        except ValueError as error:
            raise self._damaged([_UNREADABLE_ROW]) from error

    @staticmethod
    def _begin(connection: Connection) -> None:
        """Begins a transaction. One that writes takes the lock at once."""
        writes = connection.get_execution_options().get("writes")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    @classmethod
    def open(cls, root: Path) -> "Store":
        """Opens an existing study, and upgrades it if it has an older format."""
        if not (root / DATABASE).is_file():
            raise InputError(
                "not_a_study",
                f"{root} is not a study: it has no {DATABASE}. Choose another folder, or create a new study.",
                Fix("create"),
            )
        store = cls(root)
        try:
            with store.read() as db:
                study_format = db.scalar(text("SELECT version_num FROM alembic_version"))
        except DatabaseError as error:
            if _error_name(error) == "SQLITE_ERROR":  # Such as an emptied file, which has no tables.
                raise store._damaged([str(error.orig)]) from error
            raise VoxelkeepError("unreadable_database", f"{root / DATABASE} cannot be read ({error.orig}).") from error
        if study_format != FORMAT:
            store._upgrade(str(study_format))
        return store

    def _upgrade(self, study_format: str) -> None:
        """Migrates the study to the current format, and keeps a copy of its old database. It refuses a newer format."""
        if not study_format.isdecimal() or study_format > FORMAT:
            with self.read() as db:
                needed_release = db.scalar(text("SELECT format_written_by FROM study"))
            raise InputError(
                "newer_format",
                f"{self.root} has study format {study_format}, and this Voxelkeep reads up to format {FORMAT}. "
                f"Install Voxelkeep {needed_release} or newer to open it.",
            )
        if self.is_read_only:
            self._upgrade_a_copy()
            return
        # Migrations change only the database, so that is all that needs keeping.
        with self._transaction() as db:
            if problems := _sqlite_problems(db):
                raise self._damaged(problems)
            if db.scalar(text("SELECT version_num FROM alembic_version")) == study_format:
                copy_name = self.files.own_name(f"{OLD_FORMATS}/format-{study_format}.sqlite")
                with self.files.replacing(copy_name) as temporary:
                    self.snapshot(temporary)
        self.migrate()

    def _upgrade_a_copy(self) -> None:
        """Switches to a temporary, migrated copy of the database, which lasts as long as this object."""
        folder = tempfile.TemporaryDirectory()
        copy = Path(folder.name, DATABASE)
        self.snapshot(copy)
        self._upgraded_copy = folder
        self._database = copy
        self.migrate()

    def snapshot(self, path: Path) -> None:
        """Writes a consistent copy of the database to `path`, even while it is in use."""
        with closing(self._connect()) as source, closing(sqlite3.connect(path)) as copy:
            source.backup(copy)

    def vacuum(self) -> None:
        """Rebuilds the database file, so that no space or trace of deleted rows remains."""
        with closing(self._connect()) as connection:
            connection.execute("VACUUM")

    @property
    def is_read_only(self) -> bool:
        return self._upgraded_copy is not None or not (may_write(self.root) and may_write(self._database))

    def migrate(self) -> None:
        """Runs the migrations that the database lacks, and records which release did so."""
        from alembic import command
        from alembic.config import Config

        release = importlib.metadata.version("voxelkeep")
        with self._transaction() as db:
            config = Config(attributes={"connection": db.connection(), "root": self.root})
            config.set_main_option("script_location", MIGRATIONS)
            command.upgrade(config, "head")
            db.execute(text("UPDATE study SET format_written_by = :version"), {"version": release})

    @property
    def _operator(self) -> dict[str, str | None]:
        """Who is working, on which computer, and on which copy of the study."""
        return {"user": _user(), "host": socket.gethostname(), "home": home_id(), "place": self.files.place}

    def _damaged(self, problems: list[str]) -> DamagedDatabase:
        """Marks the database as damaged for every process that has the study open, and returns the error."""
        self._was_found_sound = False
        with suppress(OSError):  # Whoever cannot write the marker cannot write to the database either.
            self.files.markers.put("damaged")
        return DamagedDatabase(f"The study's database is damaged: {'; '.join(problems)}.")

    @contextmanager
    def _detecting_damage(self) -> Iterator[None]:
        """Turns SQLite's errors for a corrupt file into `DamagedDatabase`."""
        try:
            yield
        except DatabaseError as error:
            if _error_name(error).startswith(_DAMAGE_ERRORS):
                raise self._damaged([str(error.orig)]) from error
            raise

    def check(self) -> None:
        """Checks the whole database, and raises `DamagedDatabase` unless it is sound."""
        with self.read() as db:
            problems = _database_problems(db)
        if problems:
            raise self._damaged(problems)
        self._was_found_sound = True
        with suppress(OSError):
            self.files.markers.drop("damaged")

    def check_if_marked_damaged(self) -> None:
        """Checks again after a failed check, since a sound database may have taken the damaged one's place."""
        if self.files.markers.path("damaged").exists():
            self.check()

    @contextmanager
    def read(self) -> Iterator[Db]:
        """Opens a transaction for reading. Nothing in it is committed."""
        with self._detecting_damage(), Session(self.engine, info=self._operator) as db:
            yield db

    @contextmanager
    def write(self) -> Iterator[Db]:
        """Opens a transaction, for one writer at a time across processes. It checks the database before the first."""
        if self.is_read_only:
            raise InputError(
                "read_only", f"You have read-only access to {self.root}. You can view the study, or work on a copy."
            )
        if self._was_found_sound:
            self.check_if_marked_damaged()
        else:
            self.check()
        with self._transaction() as db:
            yield db

    @contextmanager
    def _transaction(self) -> Iterator[Db]:
        """Opens a write transaction, without the checks that `write` makes first."""
        engine = self.engine.execution_options(writes=True)
        with self._detecting_damage(), Session(engine, expire_on_commit=False, info=self._operator) as db, db.begin():
            db.connection()  # Takes the lock now, not at the first query.
            yield db

    def settings(self) -> Settings:
        with self.read() as db:
            return read_settings(db)

    def locate(self, setting: str) -> Path:
        """Returns the full path for a path from the settings, which is relative if it lies in the study."""
        return self.root / setting

    def clip_source(self, settings: Settings) -> str | Path:
        """Returns the name of the study's CLIP model, or the folder of its weights."""
        return settings.clip if settings.clip in CLIP_MODELS else self.locate(settings.clip)

    def holds(self, setting: str) -> bool:
        """Says whether a path from the settings lies in the study, once links are followed."""
        return self.locate(setting).resolve().is_relative_to(self.root.resolve())

    def watches_inbox(self, db: Db) -> bool:
        """Says whether this copy of the study watches the inbox. An external inbox belongs to the copy that set it."""
        if self.holds(read_settings(db).inbox):
            return True
        return is_same_place(db.get_one(StudyRow, 1).inbox_place, self.files.place)

    def portable(self, path: Path | str) -> str:
        """Returns a path as the settings keep it: relative if it lies in the study, and otherwise absolute."""
        resolved = Path(path).expanduser().resolve()
        root = self.root.resolve()
        return resolved.relative_to(root).as_posix() if resolved.is_relative_to(root) else str(resolved)

    def portable_file(self, path: Path) -> str:
        """Returns a file's path as `portable` does, but keeps its own name if it is a link."""
        return (Path(self.portable(path.parent)) / path.name).as_posix()


def read_settings(db: Db) -> Settings:
    return Settings(**db.get_one(StudyRow, 1).settings)


def write_settings(db: Db, settings: Settings) -> None:
    # A mapping's unset roles are recognised anew for each table, so they must stay unset.
    columns = [mapping.model_dump(mode="json", exclude_unset=True) for mapping in settings.columns]
    db.get_one(StudyRow, 1).settings = settings.model_dump(mode="json") | {"columns": columns}
