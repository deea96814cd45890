"""Folders in which something is put together before it gets its name, outside a study.

A draft is never hidden, and its name says which process it belongs to. So one that a kill left can be cleared.
"""

import hashlib
import os
import re
import shutil
import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from voxelkeep.processes import is_running
from voxelkeep.store.ownership import is_hidden_draft

_PREFIX = "voxelkeep-unfinished-"
_NAME = re.compile(rf"{_PREFIX}(?P<host>[0-9a-f]{{8}})-(?P<process>\d+)-[0-9a-f]{{8}}")
# Another computer's process cannot be asked after, so its draft has to go stale.
_STALE_SECONDS = 24 * 60 * 60


def _this_host() -> str:
    return hashlib.sha256(socket.gethostname().encode()).hexdigest()[:8]


def new_draft_path(parent: Path) -> Path:
    """Gives a path in `parent` for a new draft of this process. It does not make the folder."""
    return parent.absolute() / f"{_PREFIX}{_this_host()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"


def is_in_a_draft(path: Path) -> bool:
    """Says whether a path is a draft or lies in one, going by names alone."""
    return any(_NAME.fullmatch(part) for part in path.parts)


def _is_stale(draft: Path) -> bool:
    """Says whether nothing in a draft has changed for a day."""
    try:
        latest = max(path.lstat().st_mtime for path in (draft, *draft.rglob("*")))
    except FileNotFoundError:  # Somebody is at work in it.
        return False
    return time.time() - latest > _STALE_SECONDS


def _is_abandoned(path: Path) -> bool:
    """Says whether this is a draft whose process has ended, or that has gone stale."""
    name = _NAME.fullmatch(path.name)
    if name is None:
        return False
    if name["host"] == _this_host() and not is_running(int(name["process"])):
        return True
    return _is_stale(path)


def clear_if_abandoned(path: Path) -> bool:
    """Deletes a draft at which nobody works any more. Returns whether it was one."""
    if not _is_abandoned(path):
        return False
    shutil.rmtree(path, ignore_errors=True)
    return not path.exists()


def clear_abandoned_drafts(parent: Path) -> None:
    """Deletes the drafts in a folder at which nobody works any more."""
    for path in parent.glob(f"{_PREFIX}*"):
        clear_if_abandoned(path)


def clear_hidden_drafts(parent: Path) -> None:
    """Deletes the copies of a study that a killed backup or restore of release 0.1.0 left in a folder."""
    for path in list(parent.glob(".*.partial")):
        if not is_hidden_draft(path):
            continue
        with suppress(OSError):  # It may be a colleague's.
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


@contextmanager
def drafting(draft: Path, mode: int = 0o777) -> Iterator[Path]:
    """Makes the folder `draft`, and removes it afterwards with all that is still in it."""
    clear_abandoned_drafts(draft.parent)
    draft.mkdir(mode, parents=True)
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)
