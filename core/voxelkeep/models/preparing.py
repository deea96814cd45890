"""Gathers from the database all that one update needs, so that it can run without it."""

from dataclasses import dataclass

from voxelkeep.compute.context import JobContext
from voxelkeep.compute.gathering import pool_for, session_spec, version_spec
from voxelkeep.models.donors import offered_donors
from voxelkeep.progress import Progress
from voxelkeep.recipes import Recipe, parse_recipe
from voxelkeep.store.database import Db
from voxelkeep.store.places import cache_folder, version_folder
from voxelkeep.store.tables import ModelRow, SessionRow, VersionRow
from voxelkeep.tasks.specs import DonorSpec, SessionSpec, UpdateSpec, VersionSpec


@dataclass(frozen=True)
class PreparedUpdate:
    """All that an update needs but its targets, which are slow to make and so wait until the database is let go."""

    voxels: int
    sessions: list[SessionSpec]
    recipe: Recipe
    new_sessions: list[int]
    pool: list[int]
    parent: VersionSpec | None
    donors: list[DonorSpec]
    folder: str
    cache: str

    def spec(self, context: JobContext, progress: Progress) -> UpdateSpec:
        """Makes any targets that are missing, and gives the spec that the update runs on."""
        data = context.task_data(self.voxels, self.sessions, self.pool, self.recipe.target, progress)
        return UpdateSpec(
            data=data,
            recipe=self.recipe,
            new_sessions=self.new_sessions,
            pool=self.pool,
            parent=self.parent,
            donors=self.donors,
            folder=self.folder,
            cache=self.cache,
        )


def prepare_update(
    db: Db, model: ModelRow, number: int, parent: VersionRow | None, ids: list[int], new_ids: list[int]
) -> PreparedUpdate:
    """Prepares version `number`, which learns the sessions `new_ids` and then knows all of `ids`.

    Without a `parent` to build on, all the sessions are learned afresh.
    """
    recipe = parse_recipe(model.recipe)
    subject = model.subject
    sessions = [session_spec(db, db.get_one(SessionRow, session_id)) for session_id in ids]
    return PreparedUpdate(
        voxels=subject.voxels,
        sessions=sessions,
        recipe=recipe,
        new_sessions=new_ids if parent else ids,
        pool=pool_for(db, sessions),
        parent=version_spec(parent) if parent else None,
        donors=offered_donors(db, subject, recipe.target) if recipe.linear_recipe else [],
        folder=version_folder(subject.id, model.id, number),
        cache=cache_folder(subject.id),
    )
