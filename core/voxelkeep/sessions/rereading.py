"""Gives a stored session's betas in other voxels: from those that are stored, or else from its files again."""

from typing import Any, NamedTuple

import numpy as np

from voxelkeep.errors import InputError
from voxelkeep.handover import Handover
from voxelkeep.intake.betas.source import Matrix
from voxelkeep.intake.session import read_session
from voxelkeep.intake.space import VoxelSpace
from voxelkeep.intake.stimuli import open_stimuli
from voxelkeep.progress import Progress
from voxelkeep.records import Imported
from voxelkeep.store.arrays import read_betas
from voxelkeep.store.database import Store
from voxelkeep.store.inputs import SOURCE_ROLES
from voxelkeep.store.lookup import trials_of
from voxelkeep.store.spaces import voxel_space
from voxelkeep.store.tables import SessionRow

_NOT_NEEDED_AGAIN = {"subject", "mask", "labels", "threshold", "resample_mask", "notes", "replace", "exclusions"}


class Reread(NamedTuple):
    """A session's betas in other voxels, and its record as it is for those."""

    betas: Matrix
    imported: Imported


def stored_handover(store: Store, handover: Handover) -> dict[str, Any]:
    """Gives what is kept of a handover, so that its files can be read again."""
    fields = handover.model_dump(mode="json", exclude_unset=True, exclude=_NOT_NEEDED_AGAIN)
    for role in SOURCE_ROLES:
        paths = getattr(handover, role)
        # A link is not followed, since its own name says which run it is.
        fields[role] = [store.portable_file(path) for path in paths]
    return fields


def recorded_handover(store: Store, session: SessionRow) -> Handover | None:
    """Gives the handover that a session came from, without a mask. Format 0001 did not record it."""
    if session.handover is None:
        return None
    files = {role: [store.locate(path) for path in session.handover[role]] for role in SOURCE_ROLES}
    return Handover.model_validate(session.handover | files | {"subject": session.subject.name})


def _from_files(store: Store, session_id: int, space: VoxelSpace, progress: Progress) -> Reread:
    with store.read() as db:
        session = db.get_one(SessionRow, session_id)
        handover = recorded_handover(store, session)
        imported = Imported(**session.imported)
        trials = trials_of(db, session_id)
    if handover is None:
        raise InputError("An earlier release added it, and did not record where its files are.")
    settings = store.settings()
    read = read_session(handover, open_stimuli(store.locate(settings.images)), space, settings.columns, progress)
    if changed := [name for name, digest in read.sources if (name, digest) not in imported.sources]:
        raise InputError(f"{changed[0]} has changed since it was added.")
    pairs = zip(trials, read.pictures, strict=False)
    has_other_pictures = any(old.image_id and new and old.image_name != new.name for old, new in pairs)
    if len(trials) != len(read.trials) or has_other_pictures:
        raise InputError("Its table now gives other trials, since other rows or columns were chosen.")
    return Reread(read.betas, imported.model_copy(update={"fitting": read.fitting}))


def betas_in_space(store: Store, session_id: int, space: VoxelSpace, progress: Progress) -> Reread:
    """Gives a session's betas (trials x voxels) in `space`. It refuses if they cannot be had."""
    with store.read() as db:
        session = db.get_one(SessionRow, session_id)
        own = voxel_space(session.subject)
        imported = Imported(**session.imported)
        path = session.path
        name = f"session {session.number} of {session.subject.name}"
    if own.grid.matches(space.grid) and np.isin(space.indices, own.indices).all():
        columns = np.searchsorted(own.indices, space.indices)
        return Reread(np.ascontiguousarray(read_betas(store.files, path)[:, columns]), imported)
    try:
        return _from_files(store, session_id, space, progress)
    except InputError as error:
        raise InputError(
            f"That takes other voxels of {name} than the study holds, and its files cannot give them. {error} "
            "Remove the session instead, and add it again."
        ) from error
