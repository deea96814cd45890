"""A look inside a version, as charts and a map of voxels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from voxelkeep.charts import Chart, Point, Series
from voxelkeep.intake.space import VoxelSpace
from voxelkeep.models.insight import Insight
from voxelkeep.store.database import Db
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.places import cache_folder, row_key
from voxelkeep.store.spaces import voxel_space
from voxelkeep.store.tables import ImageRow, VersionRow

Floats = NDArray[np.float32]

VOXEL_CAPTION = (
    "How well each voxel is predicted from the model's image embedding, as a correlation on validation trials."
)
_MOST_POINTS = 2000


@dataclass(frozen=True)
class Inspection:
    similarity: Chart
    embedding_map: Chart
    filters: list[Chart]
    voxels: Chart
    space: VoxelSpace
    voxel_map: Floats  # in the shape of the subject's grid; NaN outside the mask


def insight_cache(version: VersionRow) -> str:
    return f"{cache_folder(version.model.subject_id)}/inside-{row_key(version.id, version.created)}.npz"


def _heat_map(title: str, caption: str, labels: tuple[str, str, str], values: Floats, first_column: int) -> Chart:
    rows, columns, colour = labels
    series = [
        Series(f"{rows.lower()} {row}", [Point(x, y) for x, y in enumerate(line, first_column)], row)
        for row, line in enumerate(values.tolist(), 1)
    ]
    return Chart(title, caption, columns, colour, series, is_percent=False, kind="heat_map", row_label=rows)


def _above_average(scores: Floats) -> Floats:
    """Each trial's scores on its own scale. How badly an image fits is of no interest."""
    if not scores.size:
        return scores
    return np.asarray(((scores - scores.mean(1, keepdims=True)) / (scores.std(1, keepdims=True) + 1e-9)).clip(min=0))


def _voxel_chart(signal: Floats) -> Chart:
    best = np.sort(np.argsort(-signal)[:_MOST_POINTS])
    points = [Point(int(voxel) + 1, float(signal[voxel])) for voxel in best if np.isfinite(signal[voxel])]
    caption = VOXEL_CAPTION + f" The best {_MOST_POINTS:,} are shown." * (len(signal) > _MOST_POINTS)
    return Chart(
        "Voxels that carry the signal",
        caption,
        "Voxel",
        "Correlation",
        [Series("voxels", points)],
        is_percent=False,
        kind="scatter",
    )


def read_inspection(db: Db, files: StudyFiles, version: VersionRow) -> Inspection | None:
    """None until the version has been inspected."""
    if (insight := Insight.from_cache(files.cache_path(insight_cache(version)))) is None:
        return None
    names = [db.get_one(ImageRow, image).name for image in insight.images.tolist()]
    sides = [
        Series(label, [Point(x, y, note=name) for (x, y), name in zip(points.tolist(), names, strict=False)])
        for label, points in (("images", insight.image_map), ("brain", insight.brain_map))
    ]
    space = voxel_space(version.model.subject)
    voxel_map = np.full(space.grid.size, np.nan, np.float32)
    voxel_map[space.indices] = insight.voxel_signal
    return Inspection(
        _heat_map(
            "Similarity of trials and images",
            "Test trials against their images, in the same order. A bright diagonal is good.",
            ("Trial", "Image", "SDs above average"),
            _above_average(insight.similarity),
            1,
        ),
        Chart(
            "Map of embeddings",
            "The same trials and images on the images' two main axes. A line joins each trial to its image.",
            "First axis",
            "Second axis",
            sides,
            is_percent=False,
            kind="scatter",
        ),
        [
            _heat_map(
                f"DFT filter of block {block}",
                "The size of the learned gain, for each channel and each frequency over the patches.",
                ("Channel", "Frequency", "Gain"),
                gains.T[np.isfinite(gains[0])],
                0,
            )
            for block, gains in enumerate(insight.filters, 1)
        ],
        _voxel_chart(insight.voxel_signal),
        space,
        voxel_map.reshape(space.grid.shape),
    )
