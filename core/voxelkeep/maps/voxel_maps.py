"""The maps that can be drawn and exported, each with a value for every voxel."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from voxelkeep.maps.measures import ModelMeasures, RepeatMeasures
from voxelkeep.scoring.ceiling import FEWEST_IMAGES, Floats, ceiling_of_averages, ncsnr


class MapKind(NamedTuple):
    """How a map is named and explained."""

    title: str
    meaning: str
    unit: str  # on its colour bar
    is_fraction: bool  # and so drawn in percent
    needs: str  # what it takes for the map to have values


_NEEDS_REPEATS = f"It needs {FEWEST_IMAGES} images that came back in another run."
MAP_KINDS = {
    "ceiling": MapKind(
        title="Noise ceiling",
        meaning="How much of each voxel's variance over single trials the image decides.",
        unit="of the variance",
        is_fraction=True,
        needs=_NEEDS_REPEATS,
    ),
    "contribution": MapKind(
        title="Contribution",
        meaning="Each voxel's part in how the model tells the image seen from others, on test trials.",
        unit="times the average voxel",
        is_fraction=False,
        needs=f"It needs a linear decoder, or a network guided by one, that beats chance on {FEWEST_IMAGES} or more "
        "test images.",
    ),
    "explained": MapKind(
        title="Explained by the model",
        meaning="How much of each voxel's variance the model predicts from the image, on test trials (R²).",
        unit="of the variance",
        is_fraction=True,
        needs=f"It needs a model, and {FEWEST_IMAGES} test images.",
    ),
    "share": MapKind(
        title="Share of the ceiling",
        meaning="How much of each voxel's ceiling the model explains. Voxels where that is too uncertain are blank.",
        unit="of the ceiling",
        is_fraction=True,
        needs="It needs a model, and enough test images and repeats to tell it within 25 points in a single voxel.",
    ),
    "averaged": MapKind(
        title="Ceiling, repeats averaged",
        meaning="The noise ceiling of each voxel once each image's repeats are averaged.",
        unit="of the variance",
        is_fraction=True,
        needs=_NEEDS_REPEATS,
    ),
    "ncsnr": MapKind(
        title="Signal-to-noise ratio",
        meaning="NSD's ncsnr: the spread of a voxel's responses to different images, over that between repeats.",
        unit="ncsnr",
        is_fraction=False,
        needs=_NEEDS_REPEATS,
    ),
}


@dataclass(frozen=True)
class VoxelMap:
    """A value for each of a subject's voxels, in their order. It is NaN where nothing is known."""

    kind: MapKind
    values: Floats
    margins: Floats | None = None  # half the width of each value's 95% interval

    @property
    def is_empty(self) -> bool:
        return not np.isfinite(self.values).any()

    @property
    def caption(self) -> str:
        """What the map shows and how far one voxel can be trusted, or why it shows nothing."""
        if self.is_empty:
            return f"This map cannot be made yet. {self.kind.needs}"
        if self.margins is None or not np.isfinite(self.margins).any():
            return self.kind.meaning
        return f"{self.kind.meaning} One voxel is uncertain by about {100 * np.nanmedian(self.margins):.1f} points."


def voxel_maps(repeats: RepeatMeasures, model: ModelMeasures | None) -> dict[str, VoxelMap]:
    """Makes every map of `MAP_KINDS`. One that has too few images behind it is empty."""
    unknown = np.full(repeats.noise.shape[1], np.nan, np.float32)
    maps = {name: VoxelMap(kind, unknown) for name, kind in MAP_KINDS.items()}

    def fill(name: str, values: Floats, margins: Floats | None = None) -> None:
        maps[name] = VoxelMap(MAP_KINDS[name], values.astype(np.float32), margins)

    has_repeats = repeats.repeated_images >= FEWEST_IMAGES
    if has_repeats:
        ceiling = repeats.by_voxel.explained()
        ratio = ncsnr(ceiling.value)
        fill("ceiling", ceiling.value.clip(min=0), ceiling.margin)
        fill("ncsnr", ratio)
        fill("averaged", ceiling_of_averages(ratio, repeats.showings.tolist()))
    if model and model.test_images >= FEWEST_IMAGES:
        fill("explained", *model.by_voxel.explained())
        fill("contribution", model.contribution)
        if has_repeats:
            fill("share", *model.by_voxel.share_of(repeats.by_voxel))
    return maps
