"""Puts noise ceilings into words and tables, the same in the window, the terminal and the report."""

import math

import numpy as np
from pydantic import BaseModel

from voxelkeep.display import wording
from voxelkeep.display.charts import TextTable
from voxelkeep.io.masks import Regions
from voxelkeep.maps.brain import Brain
from voxelkeep.maps.measuring import ModelMeasures, RepeatMeasures
from voxelkeep.metrics.ceiling import FEWEST_IMAGES, Measured, Variance, ceiling_of_averages, ncsnr
from voxelkeep.metrics.scores import Estimate
from voxelkeep.text import counted

# -- The noise ceiling of a subject, of each region and of each session, with what a model explains of it.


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


# -- Puts noise ceilings into words and tables, the same in the window, the terminal and the report.


TERMS = (
    "Ceiling: the part of a single trial's variance that the image decides, and so the most that a model can explain. "
    "Explained: the part that the model predicts, on test trials. Share: explained, divided by the ceiling."
)
_INTERVALS = "In brackets, 95% intervals. A dash means that the data cannot tell yet."
_HEADER = ["Ceiling", "Explained", "Share"]


def _too_few_repeats(repeated_images: int) -> str:
    return (
        f"There are too few repeats for a noise ceiling: {counted(repeated_images, 'image')} came back in "
        f"another run, and {FEWEST_IMAGES} would settle it."
    )


def ceiling_sentence(figures: Ceiling) -> str:
    """Words a subject's noise ceiling, or what it would take to measure it."""
    if not figures.pooled_sessions:
        return "Every session is held. There will be a noise ceiling once one is accepted."
    if figures.ceiling is None:
        return _too_few_repeats(figures.repeated_images)
    return (
        f"The noise ceiling is {wording.with_interval(figures.ceiling)} of a single trial's variance, in the average "
        f"voxel, from {figures.repeated_images:,} repeated images in {wording.sessions(figures.pooled_sessions)}."
    )


def session_sentence(session: SessionFigures) -> str:
    """Words one session's noise ceiling, or what it would take to measure it."""
    if session.ceiling is None:
        return _too_few_repeats(session.repeated_images)
    return (
        f"This session's noise ceiling, the most of a single trial's variance that any model could explain, is "
        f"{wording.with_interval(session.ceiling)}, from the {session.repeated_images:,} images that it repeats."
    )


def share_sentence(figures: Ceiling) -> str:
    """Words the share of the ceiling that the model explains, or what it would take to measure it."""
    if figures.model is None:
        return "No model has been held against it yet."
    name = f"{figures.model} v{figures.version}"
    if figures.explained is None:
        shown = counted(figures.test_images, "test image")
        return f"What {name} explains cannot be told from {shown}: {FEWEST_IMAGES} would settle it."
    trials = counted(figures.test_trials, "test trial")
    explains = f"On {trials}, {name} explains {wording.with_interval(figures.explained)} of the variance"
    if figures.share:
        return f"{explains}, which is {wording.with_interval(figures.share)} of the ceiling."
    if figures.ceiling is None:
        return f"{explains}."
    if figures.ceiling.low <= 0:
        return f"{explains}. The ceiling is not clearly above zero, so there is no share of it to give."
    return f"{explains}. Its share of the ceiling is too uncertain to give: more test images and repeats would tell."


def details_sentence(figures: Ceiling) -> str:
    """Words the ceiling in NSD's other terms, and the repeats that were left out. It may be empty."""
    parts = []
    if figures.ncsnr is not None:
        parts.append(
            f"That ceiling means a signal-to-noise ratio (NSD's ncsnr) of {figures.ncsnr:.2f}, and "
            f"{wording.percent(figures.averaged_ceiling)} with each image's repeats averaged."
        )
    if figures.close_repeats:
        parts.append(f"Left out, as trials of one run share noise: {counted(figures.close_repeats, 'repeat')}.")
    return " ".join(parts)


def view_sentence(brain: Brain) -> str:
    """Words how to read the picture of a subject's map. It is empty where the picture says it all."""
    if brain.space.grid.is_volume and brain.affine is not None:
        return "L is the subject's left. z and y are each slice's place, in millimetres."
    if brain.structures().names and not brain.anatomy:
        return "To see it on the cortex, give each hemisphere's surface as the anatomy."
    return ""


def _cells(figures: Figures) -> list[str]:
    return [wording.with_interval(estimate) for estimate in (figures.ceiling, figures.explained, figures.share)]


def region_table(figures: Ceiling) -> TextTable:
    """Gives a row for each region."""
    rows = []
    for region in figures.regions:
        rows.append([region.name, f"{region.voxels:,}", *_cells(region), wording.percent(region.contribution)])
    caption = f"Contribution: the region's part in telling the image seen from others. {_INTERVALS}"
    return TextTable(caption, ["Region", "Voxels", *_HEADER, "Contribution"], rows)


def session_table(figures: Ceiling) -> TextTable:
    """Gives a row for each session."""
    rows = [[str(session.number), f"{session.repeated_images:,}", *_cells(session)] for session in figures.sessions]
    caption = f"Repeated: the images that came back in another run of the same session. {_INTERVALS}"
    return TextTable(caption, ["Session", "Repeated", *_HEADER], rows)
