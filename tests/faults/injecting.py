"""Counts the steps that write or delete, and makes one of them the last."""

import errno
import os
import shutil
import signal
import sqlite3
import threading
import zipfile
from pathlib import Path

from sqlalchemy import Engine, event
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from voxelkeep.store.database import Store

_CHANGES = ("INSERT", "UPDATE", "DELETE", "CREATE", "ALTER")


def _exists(path, *_, dir_fd=None):
    return os.access(path, os.F_OK, dir_fd=dir_fd)


def _is_new(path, *_):
    return not _exists(path)


def _precede(owner, name, step, when=lambda *_, **__: True):
    """Makes each call of a function take a step first."""
    function = getattr(owner, name)

    def after_a_step(*arguments, **options):
        if when(*arguments, **options):
            step()
        return function(*arguments, **options)

    setattr(owner, name, after_a_step)


class Saboteur:
    """From step `at` on, a "kill" has ended the process, or a "full" disk takes nothing more."""

    def __init__(self, fault, at):
        self.fault = fault
        self.at = at
        self.steps = 0

    def _is_hit(self):
        # The heartbeat's writes come when they come. The random kills cover those.
        if threading.current_thread() is threading.main_thread():
            self.steps += 1
        return self.steps >= self.at

    def _strike(self, error):
        if self.fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        raise error

    def _file_step(self):
        if self._is_hit():
            self._strike(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))

    def _database_step(self, *_):
        if self._is_hit():
            full = sqlite3.OperationalError("database or disk is full")
            full.sqlite_errorname = "SQLITE_FULL"
            self._strike(OperationalError("", None, full))

    def _step_that_needs_no_room(self, *_):
        if self._is_hit() and self.fault == "kill":
            self._strike(None)

    def install(self):
        write_bytes = Path.write_bytes

        def half_then_all(path, data):
            write_bytes(path, data[: len(data) // 2])
            self._file_step()
            return write_bytes(path, data)

        def before_statement(connection, cursor, statement, *_):
            if statement.lstrip().startswith(_CHANGES):
                self._database_step()

        Path.write_bytes = half_then_all
        for name in ("replace", "rename", "touch"):
            _precede(Path, name, self._file_step)
        _precede(os, "fsync", self._file_step)
        _precede(os, "mkdir", self._file_step, when=_is_new)
        _precede(shutil, "copyfileobj", self._file_step)
        _precede(zipfile.ZipFile, "writestr", self._file_step)
        for name in ("unlink", "rmdir"):
            _precede(os, name, self._step_that_needs_no_room, when=_exists)
        for name in ("snapshot", "vacuum"):
            _precede(Store, name, self._database_step)
        event.listen(Engine, "before_cursor_execute", before_statement)
        event.listen(Engine, "commit", self._database_step)
        event.listen(Session, "after_commit", self._step_that_needs_no_room)
