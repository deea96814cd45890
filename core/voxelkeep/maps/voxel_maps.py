"""The maps that can be drawn and exported, each with a value for every voxel."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from voxelkeep.errors import InputError
from voxelkeep.io.masks import Regions
from voxelkeep.learning.feature_grid import gaussian_windows
from voxelkeep.maps.brain import Brain, read_regions
from voxelkeep.maps.ceiling import (
    Ceiling,
    by_region,
    by_session,
    ceiling_sentence,
    nsd_figures,
    over_voxels,
    session_sentence,
    share_sentence,
)
from voxelkeep.maps.measuring import (
    MeasureRequest,
    ModelMeasures,
    RepeatMeasures,
    cache_name,
    measure_repeats,
    plan,
    read_scans,
)
from voxelkeep.metrics.ceiling import FEWEST_IMAGES, Floats, ceiling_of_averages, ncsnr
from voxelkeep.store.database import Db, read_settings
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.lookup import session_numbers
from voxelkeep.store.tables import SessionRow, SubjectRow, VersionRow


class MapKind(NamedTuple):
    """How a map is named and explained."""

    title: str
    meaning: str
    unit: str  # on its colour bar
    is_fraction: bool  # and so drawn in percent
    needs: str  # what it takes for the map to have values
    is_signed: bool = False  # and so drawn around zero, in two colours


_NEEDS_REPEATS = f"It needs {FEWEST_IMAGES} images that came back in another run."
_NEEDS_FIELDS = "It needs a model with receptive fields, as the default ones have, that clearly predicts some voxels."
_BLANK = "Voxels that the model does not clearly predict are blank."
_COVERAGE_SIDE = 56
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
    "field-x": MapKind(
        title="Receptive field, left to right",
        meaning=f"How far right of the image's centre each voxel's receptive field lies. {_BLANK}",
        unit="of the image's width, right of its centre",
        is_fraction=True,
        needs=_NEEDS_FIELDS,
        is_signed=True,
    ),
    "field-y": MapKind(
        title="Receptive field, bottom to top",
        meaning=f"How far above the image's centre each voxel's receptive field lies. {_BLANK}",
        unit="of the image's height, above its centre",
        is_fraction=True,
        needs=_NEEDS_FIELDS,
        is_signed=True,
    ),
    "field-size": MapKind(
        title="Receptive field size",
        meaning=f"The standard deviation of each voxel's Gaussian window on the image features. {_BLANK}",
        unit="of the image's side",
        is_fraction=True,
        needs=_NEEDS_FIELDS,
    ),
}
_FIELD_MAPS = ("field-x", "field-y", "field-size")
COVERAGE = "coverage"
_COVERAGE_KIND = MapKind(
    title="Coverage of the image",
    meaning="Which part of the image the voxels see: the mean of their receptive fields, with a dot at each centre.",
    unit="mean of the fields, each with a peak of 100%",
    is_fraction=True,
    needs=_NEEDS_FIELDS,
)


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


@dataclass(frozen=True, kw_only=True)
class Coverage(VoxelMap):
    """The one map whose values are over the image, as rows x columns from its top left, and not over the voxels."""

    centres: Floats  # of the voxels that have a field: x and y

    @staticmethod
    def of(maps: dict[str, VoxelMap]) -> "Coverage":
        """Averages the receptive fields among `maps`."""
        fields = np.column_stack([maps[name].values for name in _FIELD_MAPS])
        fields = fields[np.isfinite(fields[:, 0])]
        total = np.zeros(_COVERAGE_SIDE**2, np.float32)
        for some in np.array_split(fields, 1 + len(fields) // 4096):
            total += gaussian_windows(some, _COVERAGE_SIDE).sum(0)
        mean = total / (len(fields) or np.nan)
        return Coverage(_COVERAGE_KIND, mean.reshape(_COVERAGE_SIDE, _COVERAGE_SIDE), centres=fields[:, :2])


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
    if model:
        for name, values in zip(_FIELD_MAPS, model.receptive_fields.T, strict=True):
            fill(name, values)
    if model and model.test_images >= FEWEST_IMAGES:
        fill("explained", *model.by_voxel.explained())
        fill("contribution", model.contribution)
        if has_repeats:
            fill("share", *model.by_voxel.share_of(repeats.by_voxel))
    return maps


# -- Turns what was measured of a subject into their figures and maps.


class Measures(NamedTuple):
    """All that was measured for a request."""

    repeats: RepeatMeasures
    model: ModelMeasures | None


@dataclass(frozen=True)
class BrainMaps:
    """A subject's noise ceiling as figures, and as maps of their voxels."""

    figures: Ceiling
    maps: dict[str, VoxelMap]  # by the names of `MAP_KINDS`
    brain: Brain
    problems: list[str]  # such as an atlas that can no longer be read

    @cached_property
    def drawable(self) -> dict[str, VoxelMap]:
        """The maps of the voxels, and then the map of the image that their receptive fields cover."""
        return self.maps | {COVERAGE: Coverage.of(self.maps)}

    def named(self, name: str) -> VoxelMap:
        """Gives the map of this name. It refuses one that is unknown or empty."""
        if name not in self.drawable:
            raise InputError("unknown_map", f"There is no map '{name}'. There are: {', '.join(self.drawable)}.")
        if self.drawable[name].is_empty:
            raise InputError("empty_map", self.drawable[name].caption)
        return self.drawable[name]


def cached_measures(db: Db, files: StudyFiles, request: MeasureRequest) -> Measures | None:
    """Reads what a job measured for a request. It gives None until one has."""
    path = files.cache_path(cache_name(db, request))
    repeats = RepeatMeasures.from_cache(path)
    model = ModelMeasures.from_cache(path) if request.version else None
    if repeats is None or (request.version and model is None):
        return None
    return Measures(repeats, model)


def measure_here(db: Db, files: StudyFiles, subject: SubjectRow, request: MeasureRequest) -> Measures:
    """Measures the ceiling in this process, and writes nothing. Only a job can run a model."""
    scans = read_scans(db, request.sessions)
    return Measures(measure_repeats(files, scans, request.pooled, subject.voxels), None)


def subject_figures(db: Db, subject: SubjectRow, request: MeasureRequest, measures: Measures) -> Ceiling:
    """Works out the figures of a subject and their sessions, so far without regions."""
    repeats, model = measures
    numbers = session_numbers(subject)
    version = db.get_one(VersionRow, request.version) if model else None
    overall = over_voxels(repeats, model, slice(None))
    ncsnr, averaged_ceiling = nsd_figures(overall.ceiling, repeats)
    return Ceiling(
        **dict(overall),
        subject=subject.name,
        simulated=read_settings(db).simulated,
        pooled_sessions=[numbers[session] for session in request.pooled],
        repeated_images=repeats.repeated_images,
        close_repeats=int(repeats.close_repeats),
        ncsnr=ncsnr,
        averaged_ceiling=averaged_ceiling,
        model=version.model.name if version else None,
        version=version.number if version else None,
        test_trials=int(model.test_trials) if model else 0,
        test_images=int(model.test_images) if model else 0,
        regions=[],
        sessions=by_session(repeats, model, [numbers[session] for session in request.sessions]),
    )


def _regions(brain: Brain) -> tuple[Regions, list[str]]:
    """Gives the regions of the atlas, or else the subject's own, and any problem with the atlas."""
    if not brain.atlas:
        return brain.own_regions(), []
    try:
        return read_regions(brain.atlas, brain.space), []
    except InputError as error:
        return brain.own_regions(), [f"The atlas was not used. {error.message}"]


def brain_maps(ceiling: Ceiling, measures: Measures, brain: Brain) -> BrainMaps:
    """Adds the regions to a subject's figures, and makes their maps."""
    regions, problems = _regions(brain)
    if brain.missing_anatomy:
        problems.append(f"The anatomy was not used: {brain.missing_anatomy} is no longer there.")
    with_regions = ceiling.model_copy(update={"regions": by_region(*measures, regions)})
    return BrainMaps(with_regions, voxel_maps(*measures), brain, problems)


# -- A noise ceiling in words, for a report. Neither function queues a job, loads torch or writes to the study.


def session_ceiling_in_words(db: Db, files: StudyFiles, session: SessionRow) -> str:
    """Words one session's noise ceiling. It reads that session's betas, and no others."""
    repeats = measure_repeats(files, read_scans(db, [session.id]), pooled_ids=(), voxels=session.subject.voxels)
    (ceiling,) = by_session(repeats, None, [session.number])
    return session_sentence(ceiling)


def subject_ceiling_in_words(db: Db, files: StudyFiles, subject: SubjectRow) -> str:
    """Words a subject's noise ceiling, and the model's share of it if a job has measured that.

    Until one has, it reads all of the subject's betas. It is empty if every session is excluded.
    """
    if all(session.state == "excluded" for session in subject.sessions):
        return ""
    request = plan(subject)
    measures = cached_measures(db, files, request) or measure_here(db, files, subject, request)
    ceiling = subject_figures(db, subject, request, measures)
    if ceiling.model is None:
        return ceiling_sentence(ceiling)
    return f"{ceiling_sentence(ceiling)} {share_sentence(ceiling)}"
