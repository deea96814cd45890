"""The noise ceiling of a subject, of each region and of each session, with what a model explains of it."""

import math

import numpy as np
from pydantic import BaseModel

from voxelkeep.intake.geometry import Regions
from voxelkeep.maps.measures import ModelMeasures, RepeatMeasures
from voxelkeep.scores import Estimate
from voxelkeep.scoring.ceiling import FEWEST_IMAGES, Measured, Variance, ceiling_of_averages, ncsnr


class Figures(BaseModel, frozen=True):
    """Shares of the variance of single trials, over some voxels. One that the data cannot settle is None."""

    ceiling: Estimate | None  # what the image decides, and so the most that a model can explain
    explained: Estimate | None  # what the model explains, on test trials: R²
    share: Estimate | None  # the one over the other


class RegionFigures(Figures, frozen=True):
    """One region's figures."""

    name: str
    voxels: int
    contribution: float | None  # its part of the decoder's scores. Those of all voxels add up to 1


class SessionFigures(Figures, frozen=True):
    """One session's figures, from the repeats within it."""

    number: int
    repeated_images: int


class Ceiling(Figures, frozen=True):
    """A subject's figures, over all their voxels and the sessions `pooled_sessions`."""

    subject: str
    simulated: bool
    pooled_sessions: list[int]
    repeated_images: int
    close_repeats: int  # trials that were left out, since they may share noise with an earlier showing
    ncsnr: float | None  # that of a voxel with this ceiling
    averaged_ceiling: float | None  # likewise, with each image's repeats averaged
    model: str | None
    version: int | None
    test_trials: int
    test_images: int
    regions: list[RegionFigures]
    sessions: list[SessionFigures]


def _estimate(measured: Measured, lowest: float = -math.inf, highest: float = math.inf) -> Estimate | None:
    """Turns the one column of `measured` into an estimate within bounds."""
    value = float(measured.value[0])
    margin = float(measured.margin[0])
    if math.isnan(value + margin):
        return None
    low, value, high = np.clip([value - margin, value, value + margin], lowest, highest).tolist()
    return Estimate(value=value, low=low, high=high)


def figures_of(noise: Variance, repeated_images: int, errors: Variance | None = None, test_images: int = 0) -> Figures:
    """Works out the figures of one column of `noise` and `errors`, as far as there are enough images behind them."""
    ceiling = None
    explained = None
    share = None
    if repeated_images >= FEWEST_IMAGES:
        ceiling = _estimate(noise.explained(), lowest=0, highest=1)
    if errors and test_images >= FEWEST_IMAGES:
        explained = _estimate(errors.explained(), highest=1)
    if errors and ceiling and explained:
        share = _estimate(errors.share_of(noise))
    return Figures(ceiling=ceiling, explained=explained, share=share)


def over_voxels(repeats: RepeatMeasures, model: ModelMeasures | None, voxels: np.ndarray | slice) -> Figures:
    """Works out the figures of some voxels together."""
    noise = repeats.by_voxel.pooled(voxels)
    if model is None:
        return figures_of(noise, repeats.repeated_images)
    return figures_of(noise, repeats.repeated_images, model.by_voxel.pooled(voxels), int(model.test_images))


def by_region(repeats: RepeatMeasures, model: ModelMeasures | None, regions: Regions) -> list[RegionFigures]:
    """Works out each region's figures."""
    rows = []
    for place, name in enumerate(regions.names):
        inside = regions.of_voxel == place
        contribution = None
        if model and np.isfinite(model.contribution).all():
            contribution = float(model.contribution[inside].sum() / len(inside))
        figures = over_voxels(repeats, model, inside)
        rows.append(RegionFigures(name=name, voxels=int(inside.sum()), contribution=contribution, **dict(figures)))
    return rows


def by_session(repeats: RepeatMeasures, model: ModelMeasures | None, numbers: list[int]) -> list[SessionFigures]:
    """Works out the figures of each measured session. `numbers` has their numbers."""
    rows = []
    for place, number in enumerate(numbers):
        column = slice(place, place + 1)
        repeated = int(repeats.session_repeats[place])
        errors = model.by_session.pooled(column) if model else None
        test_images = int(model.session_test_images[place]) if model else 0
        figures = figures_of(repeats.by_session.pooled(column), repeated, errors, test_images)
        rows.append(SessionFigures(number=number, repeated_images=repeated, **dict(figures)))
    return rows


def nsd_figures(ceiling: Estimate | None, repeats: RepeatMeasures) -> tuple[float | None, float | None]:
    """Gives the ncsnr, and the ceiling of averaged repeats, of a voxel with this single-trial ceiling."""
    if ceiling is None:
        return None, None
    ratio = ncsnr(np.array(ceiling.value))
    return float(ratio), float(ceiling_of_averages(ratio, repeats.showings.tolist()))
