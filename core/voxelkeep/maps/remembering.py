"""Remembers where a subject's anatomy and atlas lie. The files are checked first, and are only ever read."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from voxelkeep.maps.anatomy import check_anatomy
from voxelkeep.maps.brain import Brain, read_regions
from voxelkeep.store import lookup
from voxelkeep.store.database import Store


def remember(store: Store, subject: str, role: Literal["anatomy", "atlas"], paths: Sequence[Path]) -> None:
    """Records the files of a subject's anatomy or atlas. With no files, it forgets the earlier ones."""
    with store.read() as db:
        brain = Brain.of(store, lookup.get_subject(db, subject))
    if paths and role == "anatomy":
        check_anatomy(paths, brain)
    elif paths:
        read_regions(paths, brain.space)

    stored = [store.portable(path) for path in paths]
    with store.write() as db:
        row = lookup.get_subject(db, subject)
        files = row.map_files or {}
        if files.get(role, []) != stored:
            row.map_files = files | {role: stored}
            lookup.record_event(db, f"{'Chose' if paths else 'Forgot'} the {role} for the maps", row)
