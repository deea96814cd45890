"""Turns rows of the database into the specs that tasks take."""

from collections.abc import Sequence

from voxelkeep.recipes import parse_recipe
from voxelkeep.records import VersionRecord
from voxelkeep.scores import POOL
from voxelkeep.scoring.behaviour import dcl_weight
from voxelkeep.scoring.reference import reference_trials
from voxelkeep.store.database import Db
from voxelkeep.store.lookup import test_images, trials_of, weights_path
from voxelkeep.store.tables import SessionRow, VersionRow
from voxelkeep.tasks.specs import SessionSpec, VersionSpec


def session_spec(db: Db, session: SessionRow) -> SessionSpec:
    """Describes a session and its trials for a task."""
    trials = trials_of(db, session.id)
    return SessionSpec(
        id=session.id,
        path=session.path,
        weight=session.quality["weight"],
        activation_weight=dcl_weight(session.quality["activation"]),
        images=[trial.image_id for trial in trials],
        runs=[trial.run for trial in trials],
        kept=[trial.exclusion is None for trial in trials],
        reference=reference_trials(trials).tolist(),
    )


def version_spec(version: VersionRow) -> VersionSpec:
    """Describes a version for a task that loads it."""
    recipe = parse_recipe(version.recipe)
    return VersionSpec(recipe=recipe, weights=weights_path(version), record=VersionRecord(**version.record))


def learned_specs(db: Db, version: VersionRow) -> list[SessionSpec]:
    """Describes every session that a version has learned."""
    return [session_spec(db, db.get_one(SessionRow, session)) for session in version.sessions]


def shown_images(sessions: Sequence[SessionSpec]) -> set[int]:
    """Collects the ids of the images shown in trials that are not excluded."""
    return {image for session in sessions for image in session.shown}


def pool_for(db: Db, sessions: Sequence[SessionSpec]) -> list[int]:
    """Chooses the images among which test trials are ranked.

    They are the test images that were shown, filled up with the study's oldest others, so that new ones change nothing.
    """
    candidates = test_images(db)
    shown = shown_images(sessions)
    pool = [image for image in candidates if image in shown]
    others = [image for image in candidates if image not in shown]
    room = max(0, POOL - len(pool))
    return pool + others[:room]
