"""Gives a subject other voxels. They get a new row, since every stored file and version rests on the old ones."""

from dataclasses import replace

from voxelkeep import wording
from voxelkeep.decisions.stopping import stop_jobs_of
from voxelkeep.decisions.subjects import set_aside_if_empty
from voxelkeep.decisions.transferring import Transfer, prepare_transfer, put_in, take_out
from voxelkeep.errors import InputError
from voxelkeep.handover import MaskChoice
from voxelkeep.intake.geometry import Geometry, regions_in
from voxelkeep.intake.masks import Atlas, read_atlas
from voxelkeep.intake.resampling import on_grid
from voxelkeep.intake.space import VoxelSpace
from voxelkeep.progress import Progress
from voxelkeep.sessions.assessing import COMPARED_SESSIONS, Floats, profile_of
from voxelkeep.sessions.revising import read_stored, still_current
from voxelkeep.sessions.subjects import new_subject
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, Store
from voxelkeep.store.journal import recording_decision
from voxelkeep.store.spaces import voxel_space
from voxelkeep.store.tables import ModelRow, SubjectRow


def _new_space(atlas: Atlas, choice: MaskChoice, old: VoxelSpace, subject: str) -> VoxelSpace:
    if choice.resample_mask:
        atlas = on_grid(atlas, old.grid)
    space = atlas.select(choice.labels, choice.threshold)
    if space.same_as(old):
        raise InputError(f"{subject} has just those voxels already.")
    if old.grid.affine is not None and not old.grid.matches(space.grid):
        raise InputError(
            f"The mask has {space.grid}, but {subject} has {old.grid}. A mask in the same space can be put onto the "
            "data's grid (--resample-mask)."
        )
    return space


def _new_geometry(old: SubjectRow, atlas: Atlas, space: VoxelSpace) -> Geometry:
    """Keeps what is known of the grid, if that stays, and takes the regions from the new mask."""
    has_same_grid = voxel_space(old).grid.matches(space.grid)
    geometry = Geometry.from_bytes(old.geometry if has_same_grid else None)
    regions = regions_in(atlas, space) if atlas.has_labels else None
    return replace(geometry, regions=regions if regions and len(regions.names) > 1 else None)


def _successor(db: Db, store: Store, old: SubjectRow, space: VoxelSpace, first: Transfer) -> SubjectRow:
    """Makes the subject's new row, with the same models and nothing learned."""
    models = [ModelRow(name=model.name, recipe=model.recipe, paused=model.paused) for model in old.models]
    subject = new_subject(db, store.files, old.plain_name, space, first.row.betas_hash, models)
    subject.participant = old.participant
    subject.former_names = old.former_names
    if space.grid.places is not None:
        subject.places = space.grid.places.astype("<i8").tobytes()
    return subject


def change_mask(store: Store, name: str, choice: MaskChoice, reason: str, progress: Progress) -> None:
    """Gives a subject the voxels of another mask, in all their sessions. Every model then starts afresh."""
    with store.read() as db:
        subject = lookup.get_subject(db, name)
        old_space = voxel_space(subject)
        numbers = [session.number for session in subject.sessions]
        in_use = {session.number for session in subject.sessions if session.state != "excluded"}
    atlas = read_atlas(choice.mask)
    space = _new_space(atlas, choice, old_space, name)

    transfers: list[Transfer] = []
    profiles: list[Floats] = []
    for place, number in enumerate(numbers):
        part = progress.part(place / len(numbers), (place + 1) / len(numbers), f"Session {number}: ")
        part("Reading it again", 0)
        transfer = prepare_transfer(store, read_stored(store, name, number), space, profiles[-COMPARED_SESSIONS:], part)
        transfers.append(transfer)
        if number in in_use:
            profiles.append(profile_of(transfer.row))

    with store.write() as db:
        old = lookup.get_subject(db, name)
        sessions = [still_current(db, transfer.stored) for transfer in transfers]
        if sessions != old.sessions:
            raise InputError(f"Someone else changed the sessions of {name} just now. Look at them again.")
        stop_jobs_of(db, old)
        what = f"Changed the mask of {name} to {choice.mask[0].name}, with {wording.counted(len(space), 'voxel')}"
        with recording_decision(db, what, reason, sessions) as decision:
            for session in sessions:
                take_out(db, session)
            set_aside_if_empty(db, old)
            subject = _successor(db, store, old, space, transfers[0])
            subject.map_files = (old.map_files or {}) | {"mask": [store.portable_file(path) for path in choice.mask]}
            subject.geometry = _new_geometry(old, atlas, space).to_bytes()
            decision.subjects.append(subject)
            for session, transfer in zip(sessions, transfers, strict=True):
                put_in(db, store, transfer, subject, session.number)
    store.files.recorded(*(transfer.row.path for transfer in transfers))
