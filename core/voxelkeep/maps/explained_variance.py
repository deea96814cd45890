"""Measures on test trials the variance that a version explains in each voxel, and each voxel's part in its scores."""

import numpy as np
import torch
from torch import Tensor

from voxelkeep.jobs.context import JobContext, session_spec, version_spec
from voxelkeep.jobs.lease import Lease
from voxelkeep.learning.data import Trials
from voxelkeep.learning.patterns import expected_responses, fit_patterns, voxel_weights
from voxelkeep.learning.preprocessing import z_score
from voxelkeep.maps.measuring import MeasureRequest, ModelMeasures, group_of
from voxelkeep.metrics.ceiling import GROUPS, MIN_IMAGES, Floats, Variance
from voxelkeep.progress import Progress
from voxelkeep.store.arrays import read_betas
from voxelkeep.store.tables import SessionRow, VersionRow
from voxelkeep.tasks.loading import Loader
from voxelkeep.tasks.specs import SessionSpec

_MIN_Z = 3.0  # standard errors


def _with_drift(loader: Loader, session: SessionSpec) -> Tensor:
    """Reads a blocked session's test trials with their drift left in, since the ceiling counts that as noise too."""
    betas = torch.from_numpy(read_betas(loader.files, session.path))
    return z_score(betas, torch.tensor(session.reference))[loader.scored_mask(session, "test")]


def _errors(betas: Tensor, predicted: Tensor, groups: list[int]) -> Variance:
    """Sums squared errors and squared betas by group. Both tensors are trials x voxels."""
    is_present = betas != 0  # Z-scoring has put 0 where a voxel had no data.
    membership = torch.eye(GROUPS)[:, groups]
    errors = membership @ ((betas - predicted).square() * is_present)
    return Variance(errors.numpy(), (membership @ betas.square()).numpy())


def _contribution(test: Trials, responses: Tensor, weights: Tensor | None) -> Floats:
    """Splits over the voxels how much better a trial matches its own image than the average image.

    A voxel's part is the mean of x[v] W[v]·(u - mean u), for betas x, weights W and predicted responses u. The weight
    alone would mislead, because a voxel that only cancels noise has a large one. The result is NaN unless the model is
    clearly above chance.
    """
    unknown = np.full(test.betas.shape[1], np.nan, np.float32)
    images, image_of_trial = test.images.unique(return_inverse=True)
    if weights is None or len(images) < MIN_IMAGES:
        return unknown
    centred = responses[test.images] - responses[test.images].mean(0)
    parts = (centred @ weights.T).mul_(test.betas)  # trials x voxels
    by_image = torch.zeros(len(images)).index_add_(0, image_of_trial, parts.sum(1))
    if by_image.mean() <= _MIN_Z * by_image.std() / len(images) ** 0.5:
        return unknown
    return (parts.mean(0) / parts.mean()).numpy()


@torch.no_grad()
def measure_model(request: MeasureRequest, lease: Lease, progress: Progress) -> ModelMeasures:
    """Runs the request's version on the test trials of the pooled sessions."""
    with lease.store.read() as db:
        row = db.get_one(VersionRow, request.version)
        version = version_spec(row)
        voxels = row.model.subject.voxels
        specs = [session_spec(db, db.get_one(SessionRow, session)) for session in request.pooled]
    loading, reading, fitting = progress.split(1, 5, 4)
    decoder, loader = JobContext(lease).load(version, voxels, specs, pool=(), progress=loading)
    sessions = loader.sessions(reading.prefixed("Predicting voxels: "))
    data, test = sessions.all_training_data(), sessions.test_trials()
    responses = expected_responses(decoder, data)
    patterns = fit_patterns(data, responses, fitting.prefixed("Predicting voxels: "))

    by_voxel = Variance.empty(voxels)
    by_session = Variance.empty(len(request.sessions))
    session_images = np.zeros(len(request.sessions), np.int64)
    for spec in specs:
        trials = sessions.test[spec.id].trials
        betas = _with_drift(loader, spec) if spec.id in loader.blocked_sessions else trials.betas
        images = loader.image_ids[trials.images].tolist()
        errors = _errors(betas.float(), responses[trials.images] @ patterns, [group_of(image) for image in images])
        by_voxel.left[:] += errors.left
        by_voxel.total[:] += errors.total
        column = request.sessions.index(spec.id)
        by_session.left[:, column] = errors.left.sum(1)
        by_session.total[:, column] = errors.total.sum(1)
        session_images[column] = len(set(images))

    fields = decoder.receptive_fields
    return ModelMeasures(
        test_trials=np.array(len(test.trials)),
        test_images=np.array(len(test.trials.images.unique())),
        errors=by_voxel.left.astype(np.float32),
        errors_total=by_voxel.total.astype(np.float32),
        session_test_images=session_images,
        session_errors=by_session.left,
        session_errors_total=by_session.total,
        contribution=_contribution(test.trials, responses, voxel_weights(decoder, data.validation.betas)),
        receptive_fields=np.full((voxels, 3), np.nan, np.float32) if fields is None else fields.cpu().numpy(),
    )
