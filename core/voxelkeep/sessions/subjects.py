"""Finds a session's subject, or makes the row of a new one, who comes into the study with their first session."""

from sqlalchemy import update

from voxelkeep.errors import InputError
from voxelkeep.intake.space import VoxelSpace
from voxelkeep.recipes import RECIPES
from voxelkeep.settings import Settings
from voxelkeep.store import lookup
from voxelkeep.store.arrays import content_hash, read_betas
from voxelkeep.store.database import Db, read_settings
from voxelkeep.store.deleting import files_in_own_folders
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.ownership import has_recorded_name, is_own
from voxelkeep.store.places import subject_folder
from voxelkeep.store.tables import JobRow, ModelRow, SubjectRow


def default_models(settings: Settings) -> list[ModelRow]:
    """Makes the models that every subject starts with: `linear`, and the network that the settings name."""
    recipes = {"linear": RECIPES["linear"], settings.encoder: settings.network_recipe}
    return [ModelRow(name=name, recipe=recipe.model_dump(mode="json")) for name, recipe in recipes.items()]


def known_subject(db: Db, name: str) -> SubjectRow | None:
    """Finds a subject, or None for a new one. It refuses a name that differs from a known one only in case."""
    for subject in lookup.subjects(db):
        if subject.name != name and subject.name.casefold() == name.casefold():
            raise InputError(f"The study has a subject '{subject.name}'. Did you mean it by '{name}'?")
    return lookup.find_subject(db, name)


def _is_someone_elses(files: StudyFiles, subject_id: int, betas_hash: str) -> bool:
    """Says whether the folder that a new subject would get is taken.

    The lab may have made it. Or an older database was put back, and the folder has the sessions of a subject whom that
    does not know. If the new betas are among those, it is the same person, who gets their folder back.
    """
    folder = files.root / subject_folder(subject_id)
    if folder.exists() and not (folder / "sessions").is_dir():
        return True
    unrecorded = files.markers.found("unrecorded")
    session_files = [
        name
        for name in files_in_own_folders(files, f"{subject_folder(subject_id)}/sessions")
        if has_recorded_name(name) and name not in unrecorded and is_own(files.root, name)
    ]
    if not session_files:
        return False
    return all(content_hash(read_betas(files, name)) != betas_hash for name in session_files)


def new_subject(
    db: Db, files: StudyFiles, name: str, space: VoxelSpace, betas_hash: str, models: list[ModelRow] | None = None
) -> SubjectRow:
    """Adds a subject, with the default `models` unless given others. `betas_hash` is that of their first session."""
    # Two people must never share a folder, or erasing one would take the other's files.
    subject_id = lookup.last_subject_id(db) + 1
    while _is_someone_elses(files, subject_id, betas_hash):
        subject_id += 1
    subject = SubjectRow(
        id=subject_id,
        participant=subject_id,
        name=name,
        voxels=len(space),
        grid=list(space.grid.shape),
        affine=None if space.grid.affine is None else space.grid.affine.tolist(),
        indices=space.indices.astype("<i8").tobytes(),
        models=models or default_models(read_settings(db)),
    )
    db.add(subject)
    was_queued_for_them = JobRow.participant.is_(None) & (JobRow.subject == name)
    db.execute(update(JobRow).where(was_queued_for_them).values(participant=subject.participant))
    db.flush()
    return subject
