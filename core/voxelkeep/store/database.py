"""Opens a study's folder, and hands out transactions."""

import getpass
import os
import socket
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, NullPool, create_engine, event, text
from sqlalchemy.exc import DatabaseError
from sqlalchemy.orm import Session

from voxelkeep.errors import DamagedStudy, InputError
from voxelkeep.settings import Settings
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.places import OLD_FORMATS
from voxelkeep.store.tables import StudyRow

Db = Session
DATABASE = "study.sqlite"
FORMAT = "0001"
MIGRATIONS = "voxelkeep.store:migrations"

_PATIENCE_SECONDS = 120


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "unknown"


def migration_config(connection: Connection) -> Any:
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", MIGRATIONS)
    return config


class Store:
    def __init__(self, root: Path, database: str = DATABASE) -> None:
        self.root = root
        self.files = StudyFiles(root)
        self._database = self.files.path(database)
        # No connection outlives its transaction, so the folder can be copied or moved between them.
        self.engine = create_engine("sqlite://", creator=self._connect, poolclass=NullPool)
        event.listen(self.engine, "begin", self._begin)

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._database, timeout=_PATIENCE_SECONDS, isolation_level=None)
        # The default rollback journal stays: WAL fails on network drives.
        for pragma in ("synchronous=FULL", "foreign_keys=ON", "secure_delete=ON", "trusted_schema=OFF"):
            connection.execute(f"PRAGMA {pragma}")
        return connection

    @staticmethod
    def _begin(connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")

    @classmethod
    def open(cls, root: Path) -> "Store":
        if not (root / DATABASE).is_file():
            raise InputError(f"{root} is not a study: it has no {DATABASE}. Make one with `voxelkeep init`.")
        store = cls(root)
        try:
            with store.read() as db:
                found = db.scalar(text("SELECT version_num FROM alembic_version"))
        except DatabaseError as error:
            raise DamagedStudy(f"{root / DATABASE} cannot be read ({error.orig}).") from error
        if found != FORMAT:
            store._upgrade(str(found))
        return store

    def _upgrade(self, found: str) -> None:
        if not found.isdecimal() or found > FORMAT:
            with self.read() as db:
                needed = db.scalar(text("SELECT format_written_by FROM study"))
            raise InputError(
                f"{self.root} has study format {found}, and this Voxelkeep reads up to format {FORMAT}. "
                f"Install Voxelkeep {needed} or newer to open it."
            )
        if self.is_read_only:
            raise InputError(f"{self.root} has an older format, and is read-only. Open a copy, which is then upgraded.")
        # Migrations change only the database, so that is all that needs keeping.
        with self.write() as db:
            if db.scalar(text("SELECT version_num FROM alembic_version")) == found:
                with self.files.replacing(f"{OLD_FORMATS}/format-{found}.sqlite") as temporary:
                    self.snapshot(temporary)
        self.migrate()

    def snapshot(self, path: Path) -> None:
        """A consistent copy of the database, while it is in use."""
        with closing(self._connect()) as source, closing(sqlite3.connect(path)) as copy:
            source.backup(copy)

    def vacuum(self) -> None:
        with closing(self._connect()) as connection:
            connection.execute("VACUUM")

    @property
    def is_read_only(self) -> bool:
        effective = os.access in os.supports_effective_ids
        return not all(os.access(path, os.W_OK, effective_ids=effective) for path in (self.root, self._database))

    def migrate(self) -> None:
        from importlib.metadata import version

        from alembic import command

        with self.write() as db:
            command.upgrade(migration_config(db.connection()), "head")
            db.execute(text("UPDATE study SET format_written_by = :version"), {"version": version("voxelkeep")})

    @property
    def _who(self) -> dict[str, str]:
        """Who is at work, and on which copy of the study."""
        return {"user": _user(), "host": socket.gethostname(), "place": self.files.place}

    @contextmanager
    def read(self) -> Iterator[Db]:
        with Session(self.engine, info=self._who) as db:
            yield db

    @contextmanager
    def write(self) -> Iterator[Db]:
        """One writer at a time, across processes. All of it is committed, or none."""
        if self._database.exists() and self.is_read_only:
            raise InputError(f"{self.root} is read-only for you. You can look at it, or work on a copy.")
        with (
            Session(self.engine.execution_options(writes=True), expire_on_commit=False, info=self._who) as db,
            db.begin(),
        ):
            db.connection()
            yield db

    def settings(self) -> Settings:
        with self.read() as db:
            return read_settings(db)

    def locate(self, setting: str) -> Path:
        """A path from the settings, which is relative if it lies in the study."""
        return self.root / setting

    def holds(self, setting: str) -> bool:
        return self.locate(setting).resolve().is_relative_to(self.root.resolve())

    def portable(self, path: Path | str) -> str:
        path, root = Path(path).expanduser().resolve(), self.root.resolve()
        return path.relative_to(root).as_posix() if path.is_relative_to(root) else str(path)


def read_settings(db: Db) -> Settings:
    return Settings(**db.get_one(StudyRow, 1).settings)


def write_settings(db: Db, settings: Settings) -> None:
    # A mapping's unset roles are recognised anew for each table, so they must stay unset.
    columns = [mapping.model_dump(exclude_unset=True) for mapping in settings.columns]
    db.get_one(StudyRow, 1).settings = settings.model_dump(mode="json") | {"columns": columns}
