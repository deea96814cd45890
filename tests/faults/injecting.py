"""Counts the steps that write, and makes one of them the last."""

import errno
import os
import signal
import sqlite3
import threading
from pathlib import Path

from sqlalchemy import Engine, event
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

_CHANGES = ("INSERT", "UPDATE", "DELETE", "CREATE", "ALTER")


class Saboteur:
    """From step `at` on, a "kill" has ended the process, or a "full" disk takes nothing more."""

    def __init__(self, fault, at):
        self.fault, self.at, self.steps = fault, at, 0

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
            self._strike(OperationalError("", None, sqlite3.OperationalError("database or disk is full")))

    def install(self):
        write_bytes, fsync, replace = Path.write_bytes, os.fsync, Path.replace

        def half_then_all(path, data):
            write_bytes(path, data[: len(data) // 2])
            self._file_step()
            return write_bytes(path, data)

        def after_a_step(function):
            return lambda *arguments: (self._file_step(), function(*arguments))[1]

        def before_statement(connection, cursor, statement, *_):
            if statement.lstrip().startswith(_CHANGES):
                self._database_step()

        def after_commit(_):
            if self.fault == "kill":
                self._database_step()

        Path.write_bytes, Path.replace, os.fsync = half_then_all, after_a_step(replace), after_a_step(fsync)
        event.listen(Engine, "before_cursor_execute", before_statement)
        event.listen(Engine, "commit", self._database_step)
        event.listen(Session, "after_commit", after_commit)
