"""Finishes the commands that a kill or a full disk cut short, as their markers tell."""

import os
from contextlib import suppress
from pathlib import Path

from sqlalchemy.exc import OperationalError

from voxelkeep.errors import VoxelkeepError
from voxelkeep.jobs.idle import delete_unrecorded_if_idle
from voxelkeep.store.database import Store
from voxelkeep.store.drafts import clear_if_abandoned
from voxelkeep.upkeep.pruning import finish_pruning


def _clear_drafts(store: Store) -> None:
    """Deletes the half-written archive of a backup that was killed, wherever it was going."""
    markers = store.files.markers
    for name in markers.found("draft"):
        draft = Path(os.fsdecode(markers.path("draft", name).read_bytes()))
        if clear_if_abandoned(draft):
            markers.drop("draft", name)


def finish_removals(store: Store) -> None:
    """Finishes erasing the subjects whose removal was begun."""
    if store.is_read_only:
        return
    for reference in store.files.markers.found("removal"):
        from voxelkeep.upkeep.erasing import finish_removal  # It loads NumPy, which opening a study does without.

        finish_removal(store, reference)


def _finish_prunings(store: Store) -> None:
    for request in store.files.markers.found("pruning"):
        finish_pruning(store, request)


def _delete_unrecorded(store: Store) -> None:
    if store.files.markers.found("unrecorded"):
        delete_unrecorded_if_idle(store)


def try_to_finish_interrupted_commands(store: Store) -> None:
    """Finishes whatever was begun. It only looks at the top of the study, unless there is something to do."""
    if store.is_read_only:
        return
    for finish in (_clear_drafts, _finish_prunings, finish_removals, _delete_unrecorded):
        # A full disk or a damaged database must not keep anyone from looking at a study. The marker then stays.
        with suppress(OSError, OperationalError, VoxelkeepError):
            finish(store)
