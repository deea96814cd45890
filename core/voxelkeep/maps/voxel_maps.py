"""The maps of a subject that can be drawn and exported, made from what was measured."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from voxelkeep.errors import InputError
from voxelkeep.jobs.client import Jobs
from voxelkeep.jobs.queue import submit
from voxelkeep.learning.feature_grid import gaussian_windows
from voxelkeep.maps.brain import Brain
from voxelkeep.maps.ceiling import Ceiling, region_figures, subject_figures
from voxelkeep.maps.measuring import Measures, cached_measures, measure_ceiling, plan_measuring
from voxelkeep.metrics.ceiling import MIN_IMAGES, Floats, NoiseCeiling
from voxelkeep.results import Record, Result, records_of
from voxelkeep.store.database import Store
from voxelkeep.store.lookup import get_subject


class MapKind(NamedTuple):
    """How a map is named and explained."""

    title: str
    meaning: str
    unit: str  # on its colour bar
    needs: str  # what it takes for the map to have values
    is_fraction: bool = True  # and so drawn in percent
    is_signed: bool = False  # and so drawn around zero, in two colours


_NEEDS_REPEATS = f"It needs {MIN_IMAGES} images that were repeated in another run."
_NEEDS_FIELDS = "It needs a model with receptive fields, as the default ones have, that clearly predicts some voxels."
_BLANK = "Voxels that the model does not clearly predict are blank."
_COVERAGE_SIDE = 56
_MAP_KINDS = {
    "ceiling": MapKind(
        title="Noise ceiling",
        meaning="The share of each voxel's single-trial variance that is due to the image.",
        unit="Share of variance",
        needs=_NEEDS_REPEATS,
    ),
    "contribution": MapKind(
        title="Contribution",
        meaning="How much each voxel helps the model to tell the image shown from others, on test trials.",
        unit="Times the average voxel",
        is_fraction=False,
        needs=f"It needs a linear model, or a network guided by one, that beats chance on {MIN_IMAGES} or more "
        "test images.",
    ),
    "explained": MapKind(
        title="Explained by the model",
        meaning="How much of each voxel's variance the model predicts from the image, on test trials (R²).",
        unit="Share of variance",
        needs=f"It needs a model, and {MIN_IMAGES} test images.",
    ),
    "share": MapKind(
        title="Share of the ceiling",
        meaning="How much of each voxel's ceiling the model explains. Voxels where that is too uncertain are blank.",
        unit="Share of the ceiling",
        needs="It needs a model, and enough test images and repeats to tell it within 25 points in a single voxel.",
    ),
    "averaged": MapKind(
        title="Ceiling, repeats averaged",
        meaning="The noise ceiling of each voxel once each image's repeats are averaged.",
        unit="Share of variance",
        needs=_NEEDS_REPEATS,
    ),
    "ncsnr": MapKind(
        title="Signal-to-noise ratio",
        meaning="NSD's ncsnr: the spread of a voxel's responses to different images, over that between repeats.",
        unit="ncsnr",
        is_fraction=False,
        needs=_NEEDS_REPEATS,
    ),
    "field-x": MapKind(
        title="Receptive field, left to right",
        meaning="How far right of the image's centre each voxel's receptive field lies, in percent of its width. "
        f"{_BLANK}",
        unit="Right of the centre",
        needs=_NEEDS_FIELDS,
        is_signed=True,
    ),
    "field-y": MapKind(
        title="Receptive field, bottom to top",
        meaning="How far above the image's centre each voxel's receptive field lies, in percent of its height. "
        f"{_BLANK}",
        unit="Above the centre",
        needs=_NEEDS_FIELDS,
        is_signed=True,
    ),
    "field-size": MapKind(
        title="Receptive field size",
        meaning=f"The standard deviation of each voxel's Gaussian window on the image features. {_BLANK}",
        unit="Share of the image's side",
        needs=_NEEDS_FIELDS,
    ),
}
_FIELD_MAPS = ("field-x", "field-y", "field-size")
_COVERAGE_KIND = MapKind(
    title="Coverage of the image",
    meaning="Which part of the image the voxels see: the mean of their receptive fields, with a dot at each centre.",
    unit="Mean of the fields, each with a peak of 100%",
    needs=_NEEDS_FIELDS,
)


@dataclass(eq=False)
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


class Coverage(VoxelMap):
    """The one map whose values are over the image, as rows x columns from its top left, and not over the voxels."""

    def __init__(self, maps: dict[str, VoxelMap]) -> None:
        self.kind = _COVERAGE_KIND
        fields = np.column_stack([maps[name].values for name in _FIELD_MAPS])
        self.fields = fields[np.isfinite(fields[:, 0])]  # x, y and size of each voxel that has a receptive field

    @cached_property
    def values(self) -> Floats:  # type: ignore[override]
        """The mean of the receptive fields. It is slow for many voxels, so it is computed when it is first used."""
        total = np.zeros(_COVERAGE_SIDE**2, np.float32)
        for batch in np.array_split(self.fields, 1 + len(self.fields) // 4096):
            total += gaussian_windows(batch, _COVERAGE_SIDE).sum(0)
        mean = total / (len(self.fields) or np.nan)
        return mean.reshape(_COVERAGE_SIDE, _COVERAGE_SIDE)


def _voxel_maps(measures: Measures) -> dict[str, VoxelMap]:
    """Makes every map of `_MAP_KINDS`. One that has too few images behind it is empty."""
    repeats, model = measures
    unknown = np.full(repeats.noise.shape[1], np.nan, np.float32)
    maps = {name: VoxelMap(kind, unknown) for name, kind in _MAP_KINDS.items()}

    def fill(name: str, values: Floats, margins: Floats | None = None) -> None:
        maps[name] = VoxelMap(_MAP_KINDS[name], values.astype(np.float32), margins)

    has_repeats = repeats.repeated_images >= MIN_IMAGES
    if has_repeats:
        measured = NoiseCeiling.of(repeats.by_voxel, repeats.showings)
        fill("ceiling", measured.ceiling, measured.margin)
        fill("ncsnr", measured.ncsnr)
        fill("averaged", measured.averaged_ceiling)
    if model:
        for name, values in zip(_FIELD_MAPS, model.receptive_fields.T, strict=True):
            fill(name, values)
    if model and model.test_images >= MIN_IMAGES:
        fill("explained", *model.by_voxel.explained())
        fill("contribution", model.contribution)
        if has_repeats:
            fill("share", *model.by_voxel.share_of(repeats.by_voxel))
    return maps


@dataclass(frozen=True, repr=False)
class BrainMaps(Result):
    """A subject's noise ceiling as figures, and as maps of their voxels."""

    figures: Ceiling
    maps: dict[str, VoxelMap]  # by the names of `_MAP_KINDS`
    brain: Brain
    problems: list[str]  # such as an atlas that cannot be read

    @cached_property
    def drawable(self) -> dict[str, VoxelMap]:
        """The maps of the voxels, and then the map of the image that their receptive fields cover."""
        return self.maps | {"coverage": Coverage(self.maps)}

    def named(self, name: str) -> VoxelMap:
        """Returns the map of this name. It refuses one that is unknown or empty."""
        if name not in self.drawable:
            raise InputError("unknown_map", f"There is no map '{name}'. There are: {', '.join(self.drawable)}.")
        if self.drawable[name].is_empty:
            raise InputError("empty_map", self.drawable[name].caption)
        return self.drawable[name]

    def _brief(self) -> str:
        return f"{self.figures.subject}, maps {', '.join(self.maps)}"

    def _records(self) -> list[Record]:
        columns = {name: each.values for name, each in self.maps.items() if not each.is_empty}
        return records_of([list(columns), *zip(*columns.values(), strict=True)])


def maps_or_job(store: Store, jobs: Jobs, subject: str, model: str | None, version: int | None) -> BrainMaps | int:
    """Makes a subject's maps from the cache, or else queues the job that measures them and returns its id."""
    with store.read() as db:
        row = get_subject(db, subject)
        request = plan_measuring(row, model, version)
        measures = cached_measures(db, store.files, request)
        if measures is None and store.is_read_only:
            measures = measure_ceiling(db, store.files, row, request)
        if measures:
            figures = subject_figures(db, row, request, measures)
            brain = Brain.of(store, row)
    if measures is None:
        with jobs.queueing() as db:
            return submit(db, request, f"Measure the noise ceiling of {subject}", subject)

    regions, problems = brain.regions()
    if brain.missing_anatomy:
        problems.append(f"The anatomy was not used: {brain.missing_anatomy} is no longer there.")
    figures = figures.model_copy(update={"regions": region_figures(measures, regions)})
    return BrainMaps(figures, _voxel_maps(measures), brain, problems)
