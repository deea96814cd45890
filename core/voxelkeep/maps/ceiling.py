"""The noise ceiling of a subject, of each region and of each session, with what a model explains of it."""

import numpy as np
from pydantic import BaseModel

from voxelkeep.display import wording
from voxelkeep.io.masks import Regions
from voxelkeep.maps.measuring import MeasureRequest, Measures
from voxelkeep.metrics.ceiling import MIN_IMAGES, Variance, ceiling_of_averages, ncsnr
from voxelkeep.metrics.scores import Estimate, estimate_record
from voxelkeep.results import Record, Result
from voxelkeep.store.database import Db, read_settings
from voxelkeep.store.lookup import session_numbers
from voxelkeep.store.tables import SubjectRow, VersionRow


class Figures(BaseModel, frozen=True):
    """Fractions of the variance of single trials, over some voxels. One with too little data is None."""

    ceiling: Estimate | None  # what the image decides, and so the most that a model can explain
    explained: Estimate | None  # the model's R² on test trials
    share: Estimate | None  # explained, divided by the ceiling


class RegionFigures(Figures, frozen=True):
    name: str
    voxels: int
    contribution: float | None  # its part of the decoder's scores. Those of all voxels add up to 1


class SessionFigures(Figures, frozen=True):
    """One session's figures, from the repeats within it."""

    number: int
    repeated_images: int


class Ceiling(Result, Figures, frozen=True):
    """A subject's figures, over all their voxels and the sessions `pooled_sessions`."""

    subject: str
    simulated: bool
    pooled_sessions: list[int]
    repeated_images: int
    close_repeats: int  # trials that were left out, since they may share noise with an earlier presentation
    ncsnr: float | None  # that of a voxel with this ceiling
    averaged_ceiling: float | None  # likewise, with each image's repeats averaged
    model: str | None
    version: int | None
    test_trials: int
    test_images: int
    regions: list[RegionFigures]
    sessions: list[SessionFigures]

    def _brief(self) -> str:
        return f"{self.subject}, noise ceiling {wording.with_interval(self.ceiling)}"

    def _records(self) -> list[Record]:
        parts: list[tuple[str, Figures]] = [("all voxels", self)]
        parts += [(region.name, region) for region in self.regions]
        parts += [(f"session {session.number}", session) for session in self.sessions]
        return [
            {"part": name}
            | estimate_record("ceiling", figures.ceiling)
            | estimate_record("explained", figures.explained)
            | estimate_record("share", figures.share)
            for name, figures in parts
        ]


def figures_of(noise: Variance, repeated_images: int, errors: Variance | None = None, test_images: int = 0) -> Figures:
    """Computes the figures of one column of `noise` and `errors`, as far as there are enough images behind them."""
    ceiling = None
    explained = None
    share = None
    if repeated_images >= MIN_IMAGES:
        ceiling = noise.explained().as_estimate(lowest=0, highest=1)
    if errors and test_images >= MIN_IMAGES:
        explained = errors.explained().as_estimate(highest=1)
    if errors and ceiling and explained:
        share = errors.share_of(noise).as_estimate()
    return Figures(ceiling=ceiling, explained=explained, share=share)


def _over_voxels(measures: Measures, voxels: np.ndarray | slice) -> Figures:
    repeats, model = measures
    noise = repeats.by_voxel.pooled(voxels)
    if model is None:
        return figures_of(noise, repeats.repeated_images)
    return figures_of(noise, repeats.repeated_images, model.by_voxel.pooled(voxels), int(model.test_images))


def region_figures(measures: Measures, regions: Regions) -> list[RegionFigures]:
    model = measures.model
    rows = []
    for index, name in enumerate(regions.names):
        inside = regions.of_voxel == index
        contribution = None
        if model and np.isfinite(model.contribution).all():
            contribution = float(model.contribution[inside].sum() / len(inside))
        figures = _over_voxels(measures, inside)
        rows.append(RegionFigures(name=name, voxels=int(inside.sum()), contribution=contribution, **dict(figures)))
    return rows


def session_figures(measures: Measures, numbers: list[int]) -> list[SessionFigures]:
    """Computes the figures of each measured session. `numbers` has the sessions' numbers, in order."""
    repeats, model = measures
    rows = []
    for index, number in enumerate(numbers):
        column = slice(index, index + 1)
        repeated = int(repeats.session_repeats[index])
        errors = model.by_session.pooled(column) if model else None
        test_images = int(model.session_test_images[index]) if model else 0
        figures = figures_of(repeats.by_session.pooled(column), repeated, errors, test_images)
        rows.append(SessionFigures(number=number, repeated_images=repeated, **dict(figures)))
    return rows


def subject_figures(db: Db, subject: SubjectRow, request: MeasureRequest, measures: Measures) -> Ceiling:
    """Computes the figures of a subject and of their sessions. The regions are left empty, as they need files."""
    repeats, model = measures
    numbers = session_numbers(subject)
    version = db.get_one(VersionRow, request.version) if model else None
    overall = _over_voxels(measures, slice(None))
    ratio = ncsnr(np.array(overall.ceiling.value)) if overall.ceiling else None
    return Ceiling(
        **dict(overall),
        subject=subject.name,
        simulated=read_settings(db).simulated,
        pooled_sessions=[numbers[session] for session in request.pooled],
        repeated_images=repeats.repeated_images,
        close_repeats=int(repeats.close_repeats),
        ncsnr=None if ratio is None else float(ratio),
        averaged_ceiling=None if ratio is None else float(ceiling_of_averages(ratio, repeats.showings)),
        model=version.model.name if version else None,
        version=version.number if version else None,
        test_trials=int(model.test_trials) if model else 0,
        test_images=int(model.test_images) if model else 0,
        regions=[],
        sessions=session_figures(measures, [numbers[session] for session in request.sessions]),
    )
