"""Shows a session's quality in images: the mask, temporal SNR, head motion, and the data as a carpet."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from voxelkeep.display.charts import Chart, Point, Series
from voxelkeep.display.rasters import ColourScale, Raster, sections_by_run, three_slices
from voxelkeep.glm.design import MIN_TSNR
from voxelkeep.io.masks import Geometry
from voxelkeep.io.neuroimage_files import affine_of
from voxelkeep.io.scan_summary import CARPET_RANGE, ScanSummary
from voxelkeep.io.slices import Position, Slicer, fullest_planes
from voxelkeep.io.space import Affine, VoxelSpace
from voxelkeep.qc.results import HIGH_MOTION_MM
from voxelkeep.store.arrays import read_betas
from voxelkeep.store.database import Db
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.lookup import trials_of
from voxelkeep.store.tables import SessionRow
from voxelkeep.study.betas import voxel_space

ScanFigure = Chart | Raster
_Floats = NDArray[np.float32]

_MAX_MOTION_POINTS = 600
_MAX_VOXEL_ROWS = 200
_BETA_RANGE = 3.0  # in robust standard deviations, either way
_MAD_TO_SD = 1.4826
_TSNR_BINS = 30


def _upright_mask(slicer: Slicer, space: VoxelSpace) -> NDArray[np.bool_]:
    return slicer.upright(np.isfinite(space.on_grid(np.ones(len(space), np.float32))))


def _measured_planes(upright: _Floats) -> Position:
    """Finds the three planes in which a volume has values."""
    return fullest_planes(np.isfinite(upright))


def mask_over(background: _Floats, space: VoxelSpace, affine: Affine | None, what: str) -> Raster:
    """Outlines a mask over a volume that has values in three planes. `what` names that volume."""
    slicer = Slicer(space.grid.shape, affine)
    upright = slicer.upright(background)
    caption = f"The orange outline is the mask, over {what}. It should cover the intended cortex."
    scale = ColourScale.up_to(upright, "gray")
    return three_slices(
        "Mask", caption, slicer, _measured_planes(upright), upright, scale, _upright_mask(slicer, space)
    )


def _in_planes(summary: ScanSummary, values: _Floats, space: VoxelSpace) -> _Floats:
    volume = np.full(space.grid.shape, np.nan, np.float32)
    volume.flat[summary.voxels] = values
    return volume


def _tsnr_figure(summary: ScanSummary, space: VoxelSpace, affine: Affine | None) -> ScanFigure:
    """Shows temporal SNR in slices or, for surfaces, as a histogram."""
    caption = f"Each voxel's mean divided by its standard deviation over time, in run {summary.run[0]}."
    if not space.grid.is_volume:
        counts, edges = np.histogram(summary.tsnr, _TSNR_BINS)
        points = [Point(x, y) for x, y in zip((edges[:-1] + edges[1:]) / 2, counts / counts.sum(), strict=True)]
        return Chart("Temporal SNR", caption, "tSNR", "Share of voxels", [Series("voxels", points)])
    slicer = Slicer(space.grid.shape, affine)
    tsnr = slicer.upright(_in_planes(summary, summary.tsnr, space))
    scale = ColourScale.up_to(tsnr, "viridis", "tSNR")
    return three_slices("Temporal SNR", f"{caption} Higher is better.", slicer, _measured_planes(tsnr), tsnr, scale)


def _motion_chart(summary: ScanSummary) -> Chart:
    """Charts framewise displacement. Neighbouring volumes are reduced to their largest, so no spike is lost."""
    step = 1 + len(summary.displacement) // _MAX_MOTION_POINTS
    points = []
    for run in np.unique(summary.displacement_runs).tolist():
        values = summary.displacement[summary.displacement_runs == run]
        starts = np.arange(0, len(values), step)
        peaks = zip(starts.tolist(), np.fmax.reduceat(values, starts).tolist(), strict=True)
        points += [Point(run - 0.5 + start / len(values), peak) for start, peak in peaks if np.isfinite(peak)]
    high = (summary.displacement > HIGH_MOTION_MM).mean()
    return Chart(
        title="Head motion",
        caption=f"Framewise displacement averages {np.nanmean(summary.displacement):.2f} mm, and exceeds "
        f"{HIGH_MOTION_MM} mm in {high:.1%} of the volumes.",
        x_label="Run",
        y_label="Millimetres",
        series=[Series("displacement", points)],
        chance=HIGH_MOTION_MM,
        chance_label=f"{HIGH_MOTION_MM} mm",
        is_percent=False,
    )


def _carpet(summary: ScanSummary) -> Raster:
    return Raster(
        title="Carpet plot",
        caption="The z-scored time series of voxels in the mask. A vertical stripe is motion or a scanner artefact.",
        pixels=ColourScale(-CARPET_RANGE, CARPET_RANGE, "gray").paint(summary.carpet),
        x_label="Run",
        y_label="Voxels",
        sections=sections_by_run(summary.carpet_runs),
    )


def _trials_by_voxels(betas: _Floats, runs: NDArray[np.int64]) -> Raster:
    """Shows evenly spaced voxels. They are scaled by their medians, so that a bad run cannot hide itself."""
    columns = np.unique(np.linspace(0, betas.shape[1] - 1, _MAX_VOXEL_ROWS).astype(int))
    sample = betas[:, columns].T.astype(np.float64)
    sample[~np.isfinite(sample)] = np.nan
    has_data = np.isfinite(sample).any(1)
    centred = sample[has_data] - np.nanmedian(sample[has_data], axis=1, keepdims=True)
    sample[has_data] = centred / (_MAD_TO_SD * np.nanmedian(abs(centred), axis=1, keepdims=True)).clip(min=1e-30)
    return Raster(
        title="Trials × voxels",
        caption="The betas, z-scored by voxel. Good data look like uniform noise. A vertical stripe is a bad trial "
        "or run, and a gap is missing data.",
        pixels=ColourScale(-_BETA_RANGE, _BETA_RANGE, "gray").paint(sample),
        x_label="Run",
        y_label="Voxels",
        sections=sections_by_run(runs),
    )


def _mean_response(betas: _Floats, space: VoxelSpace, affine: Affine | None) -> Raster:
    slicer = Slicer(space.grid.shape, affine)
    means = np.ma.masked_invalid(betas).mean(0).filled(np.nan).astype(np.float32)
    reach = ColourScale.up_to(abs(means), "gray").high
    return three_slices(
        "Mean response",
        "Each voxel's mean beta, in three slices through the mask. It should look alike in every session.",
        slicer,
        fullest_planes(_upright_mask(slicer, space)),
        slicer.upright(space.on_grid(means)),
        ColourScale(-reach, reach, "Spectral_r", "Beta"),
        has_backdrop=True,
    )


def draw_scan(db: Db, files: StudyFiles, session: SessionRow) -> list[ScanFigure]:
    """Makes each figure that a session's data allow. It reads the session's betas."""
    summary = ScanSummary.from_bytes(session.summary)
    space = voxel_space(session.subject)
    affine = affine_of(space, Geometry.from_bytes(session.subject.geometry))
    betas = read_betas(files, session.path)

    figures: list[ScanFigure] = []
    if summary.mean.size and space.grid.is_volume:
        mean_image = _in_planes(summary, summary.mean, space)
        figures.append(mask_over(mean_image, space, affine, f"the mean image of run {summary.run[0]}"))
    if summary.tsnr.size and summary.tsnr.max() >= MIN_TSNR:
        figures.append(_tsnr_figure(summary, space, affine))
    if summary.displacement.size:
        figures.append(_motion_chart(summary))
    if summary.carpet_levels.size:
        figures.append(_carpet(summary))
    figures.append(_trials_by_voxels(betas, np.array([trial.run for trial in trials_of(db, session.id)])))
    if space.grid.is_volume:
        figures.append(_mean_response(betas, space, affine))
    return figures
