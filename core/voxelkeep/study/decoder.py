"""Gives a stored version to a script or a notebook, as a fitted estimator. Torch is loaded only when one is made."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import select

from voxelkeep import learning
from voxelkeep.errors import InputError
from voxelkeep.learning.recipes import parse_recipe
from voxelkeep.qc.scan import reference_trials
from voxelkeep.store.arrays import Targets, read_betas
from voxelkeep.store.database import Db, Store
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.lookup import get_subject, trials_of, weights_path
from voxelkeep.store.records import VersionRecord
from voxelkeep.store.tables import ImageRow, SessionRow, TargetFileRow, VersionRow
from voxelkeep.study.models import choose_version

_TARGET = "layered"  # the features that `embed_images` computes


def _require_usable(version: VersionRow, record: VersionRecord) -> None:
    name = f"Version {version.number} of {version.model.name}"
    if record.retired:
        raise InputError(
            "retired_version",
            f"{name} was fitted by an earlier release, in a way that the estimators do not support. "
            "Update the study, and use the new version.",
        )
    if version.recipe["target"] != _TARGET:
        raise InputError(
            "unsupported_target",
            f"{name} was trained on the target '{version.recipe['target']}', but an estimator takes the features of "
            f"embed_images, which are '{_TARGET}'. Choose a model with that target, or export this one's weights.",
        )


def _learned_identities(db: Db, version: VersionRow) -> dict[int, str]:
    """Looks up the identities of the training and validation images of a version's sessions, by their ids."""
    shown = {trial.image_id for session in version.sessions for trial in trials_of(db, session) if trial.used}
    images = db.execute(select(ImageRow.id, ImageRow.identity).where(ImageRow.split != "test"))
    return {image.id: image.identity for image in images if image.id in shown}


def _read_features(
    files: StudyFiles, paths: Sequence[str], identities: Mapping[int, str]
) -> Iterator[tuple[list[str], NDArray[np.float16]]]:
    """Yields the identities and features of the wanted images a file at a time, since all may not fit in memory."""
    for path in paths:
        targets = Targets.from_bytes(files.read(path))
        is_wanted = np.isin(targets.images, list(identities))
        yield [identities[image] for image in targets.images[is_wanted].tolist()], targets.values[is_wanted]


def load_estimator(
    store: Store, subject: str, model: str | None, version: int | None
) -> learning.EncodingModel | learning.ContinualNetwork:
    """Loads a version as a fitted estimator, on the CPU. The defaults are the best model and its active version.

    The estimator takes raw betas and the features of `embed_images`. Unless it is given a `baseline`, it z-scores betas
    as the study z-scored the version's session with the highest number. It does not remove drift from a blocked
    session, as the study does. It refuses `partial_fit`, because a version keeps none of its training data.
    """
    with store.read() as db:
        row = choose_version(get_subject(db, subject), model, version)
        record = VersionRecord(**row.record)
        _require_usable(row, record)
        recipe = parse_recipe(row.recipe)
        weights = store.files.read(weights_path(row))
        latest = max((db.get_one(SessionRow, session) for session in row.sessions), key=lambda session: session.number)
        is_reference = reference_trials(trials_of(db, latest.id))
        betas_path = latest.path
        identities = _learned_identities(db, row)
        target_files = db.scalars(select(TargetFileRow).where(TargetFileRow.kind == _TARGET))
        paths = [file.path for file in target_files if not identities.keys().isdisjoint(file.images)]
    if not paths:
        raise InputError("too_few_images", "This version has learned no image. Add a session, and update the study.")
    baseline = read_betas(store.files, betas_path)[is_reference]
    images = _read_features(store.files, paths, identities)
    return learning.restore_estimator(recipe, weights, baseline, images, record.chosen, record.training)
