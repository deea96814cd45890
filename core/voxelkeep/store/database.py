"""Opens a study's folder, and hands out transactions."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, NullPool, create_engine, event, text
from sqlalchemy.exc import DatabaseError
from sqlalchemy.orm import Session

from voxelkeep.errors import DamagedStudy, InputError
from voxelkeep.settings import Settings
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.tables import StudyRow

Db = Session
DATABASE = "study.sqlite"
FORMAT = "0001"

_PATIENCE_SECONDS = 120


def migration_config(connection: Connection) -> Any:
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "voxelkeep.store:migrations")
    return config


class Store:
    def __init__(self, root: Path, database: str = DATABASE) -> None:
        self.root = root
        self.files = StudyFiles(root)
        self._database = root / database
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
            raise InputError(
                f"{root} has study format {found}, and this Voxelkeep reads format {FORMAT}. "
                "Install a newer Voxelkeep to open it."
            )
        return store

    def migrate(self) -> None:
        from alembic import command

        with self.write() as db:
            command.upgrade(migration_config(db.connection()), "head")

    @contextmanager
    def read(self) -> Iterator[Db]:
        with Session(self.engine) as db:
            yield db

    @contextmanager
    def write(self) -> Iterator[Db]:
        """One writer at a time, across processes. All of it is committed, or none."""
        with Session(self.engine.execution_options(writes=True), expire_on_commit=False) as db, db.begin():
            db.connection()
            yield db

    def settings(self) -> Settings:
        with self.read() as db:
            return read_settings(db)

    def locate(self, setting: str) -> Path:
        """A path from the settings, which is relative if it lies in the study."""
        return self.root / setting

    def portable(self, path: Path | str) -> str:
        path, root = Path(path).expanduser().resolve(), self.root.resolve()
        return path.relative_to(root).as_posix() if path.is_relative_to(root) else str(path)


def read_settings(db: Db) -> Settings:
    return Settings(**db.get_one(StudyRow, 1).settings)


def write_settings(db: Db, settings: Settings) -> None:
    # A mapping's unset roles are recognised anew for each table, so they must stay unset.
    columns = [mapping.model_dump(exclude_unset=True) for mapping in settings.columns]
    db.get_one(StudyRow, 1).settings = settings.model_dump(mode="json") | {"columns": columns}
