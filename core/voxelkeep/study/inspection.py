"""The inspection of a version: the job that computes it, and the charts and the voxel map that show it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from voxelkeep import io, jobs, study, tasks
from voxelkeep.display.charts import Chart, Point, Series
from voxelkeep.display.rasters import ColourScale, Raster, three_slices
from voxelkeep.io.slices import Slicer, fullest_planes
from voxelkeep.io.space import VoxelSpace
from voxelkeep.jobs.client import Jobs
from voxelkeep.jobs.lease import Lease
from voxelkeep.jobs.queue import JobRequest, submit
from voxelkeep.progress import Progress
from voxelkeep.results import Record, Result
from voxelkeep.store.arrays import InspectionArrays
from voxelkeep.store.database import Db, Store
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.layout import cache_folder, row_key
from voxelkeep.store.lookup import get_subject
from voxelkeep.store.tables import ImageRow, VersionRow
from voxelkeep.study.models import choose_version
from voxelkeep.study.retrieval import thumbnails
from voxelkeep.text import counted

_Floats = NDArray[np.float32]

_VOXEL_CAPTION = (
    "How well each voxel is predicted from the model's image embedding, as a correlation on validation trials."
)
_MAX_POINTS = 2000


class InspectRequest(JobRequest, frozen=True):
    """Inspect a version."""

    kind = "inspect"

    version: int  # the id of its row


@dataclass(frozen=True, repr=False)
class Inspection(Result):
    """The charts and the voxel map that show how a version works."""

    participant: int
    similarity: Chart
    embedding_map: Chart
    filters: list[Chart]
    voxels: Chart
    space: VoxelSpace
    geometry: io.Geometry
    voxel_map: _Floats  # in the shape of the subject's grid; NaN outside the mask

    def voxel_figure(self) -> Chart | Raster:
        """Shows the voxels that carry the signal: in three slices for a volume, and otherwise as a chart."""
        if self.voxels.is_empty or not self.space.grid.is_volume:
            return self.voxels
        slicer = Slicer(self.space.grid.shape, io.affine_of(self.space, self.geometry))
        volume = slicer.upright(self.voxel_map)
        position = fullest_planes(volume >= np.nanmedian(volume))
        scale = ColourScale.up_to(volume, "viridis", "Correlation")
        return three_slices(self.voxels.title, _VOXEL_CAPTION, slicer, position, volume, scale, has_backdrop=True)

    def _brief(self) -> str:
        return f"{counted(3 + len(self.filters), 'chart')}, and a map of {counted(len(self.space), 'voxel')}"

    def _records(self) -> list[Record]:
        correlations = self.voxel_map.reshape(-1)[self.space.indices].tolist()
        return [{"voxel": voxel, "correlation": value} for voxel, value in enumerate(correlations, 1)]


def _cache_name(version: VersionRow) -> str:
    """Names the file in the study's cache that holds a version's `InspectionArrays`."""
    version_key = row_key(version.id, version.created)
    return f"{cache_folder(version.model.subject_id)}/inside-{version_key}.npz"


def _heat_map(
    values: _Floats,
    *,
    title: str,
    caption: str,
    row_label: str,
    column_label: str,
    colour_label: str,
    first_column: int,
) -> Chart:
    """Charts `values` (rows x columns). Rows are numbered from 1, and columns from `first_column`."""
    series = []
    for row, row_values in enumerate(values.tolist(), 1):
        points = [Point(column, value) for column, value in enumerate(row_values, first_column)]
        series.append(Series(f"{row_label.lower()} {row}", points, row))
    return Chart(
        title=title,
        caption=caption,
        x_label=column_label,
        y_label=colour_label,
        series=series,
        is_percent=False,
        kind="heat_map",
        row_label=row_label,
    )


def _above_average(scores: _Floats) -> _Floats:
    """Z-scores each trial's row of `scores` (trials x images), and clips at 0, since only good matches matter."""
    if not scores.size:
        return scores
    centred = scores - scores.mean(1, keepdims=True)
    z_scores = centred / (scores.std(1, keepdims=True) + 1e-9)
    return np.asarray(z_scores.clip(min=0))


def _similarity_chart(insight: InspectionArrays) -> Chart:
    return _heat_map(
        _above_average(insight.similarity),
        title="Similarity of trials and images",
        caption="Each row is a test trial, and its own image is on the diagonal. A bright diagonal is good.",
        row_label="Trial",
        column_label="Image",
        colour_label="SDs above average",
        first_column=1,
    )


def _image_points(positions: _Floats, names: list[str], jpegs: Sequence[bytes | None]) -> list[Point]:
    """Makes a point of each row of `positions` (images x 2). It has no rows if there were too few images."""
    rows = zip(positions.tolist(), names, jpegs, strict=False)
    return [Point(x, y, note=name, image=jpeg) for (x, y), name, jpeg in rows]


def _embedding_chart(db: Db, insight: InspectionArrays) -> Chart:
    image_ids = insight.images.tolist()
    names = [db.get_one(ImageRow, image).name for image in image_ids]
    jpegs = thumbnails(db, image_ids)
    return Chart(
        title="Embedding map",
        caption="Test images on their first two principal components. A line joins each image to the embedding of "
        "the brain's response to it, so short lines are good.",
        x_label="First component",
        y_label="Second component",
        series=[
            Series("images", _image_points(insight.image_map, names, [jpegs.get(image) for image in image_ids])),
            Series("brain responses", _image_points(insight.brain_map, names, [None] * len(names))),
        ],
        is_percent=False,
        kind="scatter",
    )


def _filter_chart(block: int, gains: _Floats) -> Chart:
    """Charts one block's `gains` (frequencies x channels), without the NaN channels that pad it."""
    is_channel = np.isfinite(gains[0])
    return _heat_map(
        gains.T[is_channel],
        title=f"DFT filter of block {block}",
        caption="The size of the learned gain, for each channel and each frequency over the patches.",
        row_label="Channel",
        column_label="Frequency",
        colour_label="Gain",
        first_column=0,
    )


def _voxel_chart(signal: _Floats) -> Chart:
    """Charts the best of `signal`, which has a correlation for each voxel."""
    best_first = np.argsort(-signal)
    shown = np.sort(best_first[:_MAX_POINTS])
    points = [Point(int(voxel) + 1, float(signal[voxel])) for voxel in shown if np.isfinite(signal[voxel])]
    caption = _VOXEL_CAPTION
    if len(signal) > _MAX_POINTS:
        caption += f" The best {_MAX_POINTS:,} are shown."
    return Chart(
        title="Voxels that carry the signal",
        caption=caption,
        x_label="Voxel",
        y_label="Correlation",
        series=[Series("voxels", points)],
        when_empty="There are too few validation trials to measure this yet.",
        is_percent=False,
        kind="scatter",
    )


def _read_inspection(db: Db, files: StudyFiles, version: VersionRow) -> Inspection | None:
    """Turns a version's cached `InspectionArrays` into charts. None until the version has been inspected."""
    insight = InspectionArrays.from_cache(files.cache_path(_cache_name(version)))
    if insight is None:
        return None
    space = study.voxel_space(version.model.subject)
    return Inspection(
        participant=version.model.subject.participant,
        similarity=_similarity_chart(insight),
        embedding_map=_embedding_chart(db, insight),
        filters=[_filter_chart(block, gains) for block, gains in enumerate(insight.filters, 1)],
        voxels=_voxel_chart(insight.voxel_signal),
        space=space,
        geometry=io.Geometry.from_bytes(version.model.subject.geometry),
        voxel_map=space.on_grid(insight.voxel_signal),
    )


def try_inspect(store: Store, queue: Jobs, subject: str, model: str | None, version: int | None) -> Inspection | int:
    """Returns a version's inspection if it is cached. Otherwise it queues the job, and returns its id."""
    with store.read() as db:
        row = choose_version(get_subject(db, subject), model, version)
        if inspection := _read_inspection(db, store.files, row):
            return inspection
        title = f"Inspect {row.model.name} v{row.number}"
    with queue.queueing() as db:
        return submit(db, InspectRequest(version=row.id), title, subject)


def run_inspection(request: InspectRequest, lease: Lease, progress: Progress) -> None:
    """Inspects the version that a job names, and writes the result to the cache."""
    with lease.store.read() as db:
        row = db.get_one(VersionRow, request.version)
        version = jobs.version_spec(row)
        voxels = row.model.subject.voxels
        sessions = jobs.learned_specs(db, row)
        cache = _cache_name(row)
    loading, inspecting = progress.split(1, 4)
    decoder, loader = jobs.JobContext(lease).load(version, voxels, sessions, pool=(), progress=loading)
    insight = tasks.inspect(decoder, loader, inspecting.prefixed("Inspecting the model: "))
    lease.store.files.write_cache(cache, insight.to_bytes())
