"""Looks inside a version, and caches what it saw."""

import torch
from torch import Tensor

from voxelkeep.compute.context import JobContext
from voxelkeep.compute.gathering import learned_specs, version_spec
from voxelkeep.encoders.dft import FilterBlock
from voxelkeep.jobs.lease import Lease
from voxelkeep.learning.components import fit_components
from voxelkeep.learning.decoders import Decoder
from voxelkeep.learning.trials import Lesson, Trials
from voxelkeep.models.insight import Insight
from voxelkeep.models.inspection import insight_cache
from voxelkeep.models.requests import InspectRequest
from voxelkeep.progress import Progress
from voxelkeep.store.tables import VersionRow
from voxelkeep.tasks.loading import Loader


def run_inspection(request: InspectRequest, lease: Lease, progress: Progress) -> None:
    """Looks inside a version, and caches what it saw."""
    with lease.store.read() as db:
        row = db.get_one(VersionRow, request.version)
        version, voxels, sessions, cache = (
            version_spec(row),
            row.model.subject.voxels,
            learned_specs(db, row),
            insight_cache(row),
        )
    decoder, loader = JobContext(lease).load(version, voxels, sessions, (), progress.part(0, 0.2))
    insight = inspect(decoder, loader, progress.part(0.2, 1, "Looking inside: "))
    lease.store.files.write_cache(cache, insight.to_bytes())


_SHOWN_IMAGES = 40
_IMAGE_AXES = 32
_CPU = torch.device("cpu")


def _one_trial_an_image(trials: Trials) -> Trials:
    first = {image: row for row, image in reversed(list(enumerate(trials.images.tolist())))}
    return trials[torch.tensor([first[image] for image in sorted(first)[:_SHOWN_IMAGES]], dtype=torch.int64)]


def _maps(brain: Tensor, image: Tensor) -> tuple[Tensor, Tensor]:
    """Both sides on the images' two main axes, each scaled to unit spread."""
    if len(image) < 3:
        return torch.zeros(0, 2), torch.zeros(0, 2)
    axes = torch.linalg.svd(image - image.mean(0), full_matrices=False).Vh[:2].T
    first, second = (side @ axes for side in (brain, image))
    return (first - first.mean(0)) / (first.std(0) + 1e-9), (second - second.mean(0)) / (second.std(0) + 1e-9)


def _filters(decoder: Decoder) -> Tensor:
    gains = [block.filter.response().abs().T.cpu() for block in decoder.modules() if isinstance(block, FilterBlock)]
    if not gains:
        return torch.zeros(0, 0, 0)
    return torch.nn.utils.rnn.pad_sequence(gains, batch_first=True, padding_value=torch.nan).transpose(1, 2)


def _voxel_signal(lesson: Lesson, image_vectors: Tensor) -> Tensor:
    """How well each voxel is predicted from the model's image embedding: fitted on training, scored on validation.

    A decoder's own weights would mislead, since it also weighs voxels that only cancel noise.
    """
    if len(lesson.validation) < 10:
        return torch.full((lesson.voxels,), torch.nan)
    shown = torch.cat([session.images for session in lesson.sessions])
    axes = fit_components(image_vectors, shown, _IMAGE_AXES, _CPU).reduce(image_vectors)
    cross = sum(axes[session.images].T @ session.read_betas().float() for session in lesson.sessions)
    covariance = axes[shown].T @ axes[shown]
    covariance.diagonal().add_(0.1 * covariance.diagonal().mean() + 1e-9)
    predicted = axes[lesson.validation.images] @ torch.linalg.solve(covariance, cross)
    actual = lesson.validation.betas.float()
    return torch.cosine_similarity(predicted - predicted.mean(0), actual - actual.mean(0), dim=0)


@torch.no_grad()
def inspect(decoder: Decoder, loader: Loader, progress: Progress) -> Insight:
    lesson, test = loader.lesson((), progress)
    sample = _one_trial_an_image(test.trials)
    image_vectors = decoder.embed_images(lesson.targets).cpu()
    brain = decoder.embed_trials(sample.betas).cpu() if len(sample) else image_vectors[:0]
    image, axes = image_vectors[sample.images], decoder.embedding_axes
    brain_map, image_map = _maps(brain[:, axes], image[:, axes])
    return Insight(
        images=loader.image_ids[sample.images].numpy(),
        similarity=(brain @ image.T).numpy(),
        brain_map=brain_map.numpy(),
        image_map=image_map.numpy(),
        filters=_filters(decoder).numpy(),
        voxel_signal=_voxel_signal(lesson, image_vectors[:, axes]).numpy(),
    )
