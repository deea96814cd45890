"""Runs a stored version in the caller's process: as a fitted estimator, or to score new betas. Both load torch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import select

from voxelkeep import learning, vision
from voxelkeep.errors import InputError
from voxelkeep.handover import Layout
from voxelkeep.io.betas.reading import open_betas
from voxelkeep.io.session_files import beta_files
from voxelkeep.io.stimuli import Stimuli, find_images, open_stimuli
from voxelkeep.learning.recipes import parse_recipe
from voxelkeep.metrics.retrieval import retrieval_accuracy
from voxelkeep.metrics.scores import Score
from voxelkeep.progress import SILENT
from voxelkeep.qc.outliers import is_same_scan, signature
from voxelkeep.qc.results import MIN_REFERENCE_TRIALS
from voxelkeep.qc.scan import empty_trials, reference_trials
from voxelkeep.store.arrays import Targets, read_betas
from voxelkeep.store.database import Db, Store
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.lookup import get_subject, require_pinned_weights, trials_of, weights_path
from voxelkeep.store.records import VersionRecord
from voxelkeep.store.tables import ImageRow, SessionRow, TargetFileRow, VersionRow
from voxelkeep.study.betas import voxel_space
from voxelkeep.study.models import choose_version
from voxelkeep.study.splits import learnable_images, plan_splits
from voxelkeep.text import some
from voxelkeep.vision.weights import weights_key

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
        raise InputError(
            "too_few_images", "This version has not been trained on any images. Import a session, and update the study."
        )
    baseline = read_betas(store.files, betas_path)[is_reference]
    images = _read_features(store.files, paths, identities)
    return learning.restore_estimator(recipe, weights, baseline, images, record.chosen, record.training)


def _unseen_images(store: Store, labels: Sequence[str]) -> tuple[list[str | None], Stimuli]:
    """Finds each trial's image among the stimuli. Copies of an image get one name.

    It is None for a trial without an image, and for one whose image, or an edit of it, a model may have learned.
    """
    settings = store.settings()
    if any(label.isdecimal() for label in labels) and any(each.ids_from is not None for each in settings.columns):
        raise InputError(
            "ambiguous_ids",
            "This study's tables use their own image numbering, so numbers are ambiguous. Give the images' names.",
        )
    stimuli = open_stimuli(store.locate(settings.images))
    names = find_images(labels, stimuli, are_ids_settled=False)
    if missing := [label for label, name in names.items() if name is None]:
        raise InputError("missing_images", f"These images are not in {stimuli.path}: {some(missing)}.")
    images = stimuli.load_many([name for name in names.values() if name])
    with store.read() as db:
        plan = plan_splits(db, images.values())
        learnable = learnable_images(db, plan)

    name_of_original: dict[str, str] = {}
    unseen = {}
    for name, image in images.items():
        original = plan.assigned[image.identity].original
        if original not in learnable:
            unseen[name] = name_of_original.setdefault(original, name)
    return [unseen.get(names.get(label) or "") for label in labels], stimuli


def _refuse_stored_scan(store: Store, subject: str, betas: NDArray[np.float32]) -> None:
    """Refuses a session of the study, in any units, or trials taken from one.

    Its test trials share drift with the trials that a model learned, so they would score too well.
    """
    own_signature = signature(betas)
    rows = {row.tobytes() for row in betas[~empty_trials(betas)]}
    with store.read() as db:
        sessions = [(each.number, each.path, each.signature) for each in get_subject(db, subject).sessions]
    for number, path, stored_signature in sessions:
        is_same = is_same_scan(own_signature, np.frombuffer(stored_signature or b"", "<f4"))
        if is_same or any(row.tobytes() in rows for row in read_betas(store.files, path)):
            raise InputError(
                "duplicate_session", f"These betas are from session {number}, whose scores the study already has."
            )


def score_new_betas(
    store: Store,
    subject: str,
    paths: Sequence[Path],
    labels: Sequence[str],
    model: str | None,
    version: int | None,
    array: str | None = None,
    layout: Layout | None = None,
) -> Score:
    """Scores a scan that is no session of the study against its true images, which are also the only candidates.

    The study's test images would make a larger pool, but they may be of another kind, and so too easy to rule out.
    """
    estimator = load_estimator(store, subject, model, version)
    clip = store.clip_source(store.settings())
    with store.read() as db:
        space = voxel_space(get_subject(db, subject))
        require_pinned_weights(db, weights_key(clip))
    in_order = not any(path.is_dir() for path in paths)  # The images were given in the order of the files.
    name = f"subject {subject}"
    betas = open_betas(beta_files(paths), [len(labels)], space, name, SILENT, array, layout, in_order=in_order).read()
    if len(betas) != len(labels):
        raise InputError("trial_count_mismatch", f"There are {len(betas):,} trials, but {len(labels):,} images.")
    _refuse_stored_scan(store, subject, betas)

    has_data = ~empty_trials(betas)
    names, stimuli = _unseen_images(store, labels)
    scored = {row: name for row, name in enumerate(names) if name and has_data[row]}
    distinct, columns = np.unique(list(scored.values()), return_inverse=True)
    if has_data.sum() < MIN_REFERENCE_TRIALS or len(distinct) < 2:
        raise InputError(
            "too_few_trials",
            f"Scoring needs a scan of at least {MIN_REFERENCE_TRIALS} trials, and at least two images that the study "
            f"does not train or validate on. These betas have {has_data.sum():,} trials and {len(distinct):,} such "
            "images.",
        )
    features = vision.embed_images([stimuli.open(name) for name in distinct.tolist()], clip)
    scores = estimator.decision_function(betas[list(scored)], features, baseline=betas[has_data])
    return retrieval_accuracy(scores, columns)
