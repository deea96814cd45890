"""Ways to damage a study."""

import sqlite3
from contextlib import closing


def sql(study, statement):
    with closing(sqlite3.connect(study.path / "study.sqlite")) as connection, connection:
        return connection.execute(statement).fetchall()


def spoil(study, pattern):
    path = min(study.path.glob(pattern))
    path.write_bytes(path.read_bytes()[:-4] + b"oops")
    return path.name


def zero_a_page(study, table):
    """Does what a bad block does."""
    ((page,),) = sql(study, f"SELECT rootpage FROM sqlite_master WHERE name = '{table}'")
    ((size,),) = sql(study, "PRAGMA page_size")
    with (study.path / "study.sqlite").open("r+b") as stream:
        stream.seek((page - 1) * size)
        stream.write(bytes(size))
