"""Tells a user's computers, and a study's copies, apart. Neither a host's name nor an inode is enough for that."""

import os
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from voxelkeep.store.digests import digest


@cache
def _token_in(folder: Path) -> str | None:
    path = folder / "home-id"
    with suppress(OSError):  # A home folder may be read-only.
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError), path.open("x") as stream:
            stream.write(uuid.uuid4().hex)
        return path.read_text() or None
    return None


def home_id() -> str | None:
    """Names this user's home folder. It outlives a change of the host's name, and a cluster's login nodes share it."""
    return _token_in(platformdirs.user_state_path("voxelkeep"))


def place_of(root: Path) -> str:
    """Describes where a study is: by its inode, which outlives a move, and by its path, which outlives a new mount."""
    return f"{root.stat().st_ino}:{digest(os.fsencode(root.resolve()))[:16]}"


def is_same_place(first: str, second: str) -> bool:
    """Says whether two places are those of one study, and not of a study and its copy."""
    first_inode, _, first_path = first.partition(":")
    second_inode, _, second_path = second.partition(":")
    has_same_inode = first_inode == second_inode != "0"  # Some drives give 0 for every file.
    return has_same_inode or first_path == second_path != ""
