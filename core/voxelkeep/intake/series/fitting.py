"""Reads a session's time series through the mask, a run at a time, and has the GLM fit them."""

import hashlib
from importlib.metadata import version

import numpy as np

from voxelkeep.errors import InputError
from voxelkeep.glm.cleaning import Run, clean_run
from voxelkeep.glm.fitting import fit_betas
from voxelkeep.glm.timing import check_timing, onsets_count_volumes
from voxelkeep.intake.betas.source import Matrix
from voxelkeep.intake.files import reading
from voxelkeep.intake.series.opening import Series, SeriesRun
from voxelkeep.intake.space import Indices
from voxelkeep.progress import Progress
from voxelkeep.records import Fitting, RunFit

_MOST_VOXELS_OUTSIDE = 12_000  # They show the noise that voxels share.
_FEWEST_USABLE_VOLUMES = 15


def _voxels_to_read(series: Series) -> Indices:
    """Lists the mask's voxels, and after them an even sample of the others."""
    wanted = series.files.columns
    grid_size = series.runs[0].source.grid.size
    sample = np.random.default_rng(0).choice(grid_size, min(grid_size, _MOST_VOXELS_OUTSIDE), replace=False)
    return np.concatenate([wanted, np.setdiff1d(sample, wanted)])


def _read_run(run: SeriesRun, voxels: Indices, wanted: int) -> Matrix:
    """Reads volumes x `voxels`. It refuses a run that has too little data in the first `wanted` of them."""
    source = run.source
    rising = np.sort(voxels)
    with reading(source.path):
        values = source.read(rising)[:, np.searchsorted(rising, voxels)]
    if not source.has_checksum and not values[-1].any():
        raise InputError(f"{source.path.name} ends in a volume of zeros. It may still be being copied.")
    is_usable = np.isfinite(values[:, :wanted]).any(1) & ~run.design.censored
    if is_usable.sum() < _FEWEST_USABLE_VOLUMES or not (values[1:, :wanted] != values[0, :wanted]).any():
        raise InputError(f"{source.path.name} has too little data inside the mask. Does the mask fit this scan?")
    return values


def read_runs(series: Series) -> list[Run]:
    """Reads and cleans each run. It refuses two files with the same data."""
    voxels = _voxels_to_read(series)
    first_with: dict[bytes, SeriesRun] = {}
    runs = []
    for run in series.runs:
        values = np.ascontiguousarray(_read_run(run, voxels, len(series.files.columns)))
        first = first_with.setdefault(hashlib.sha256(values.data).digest(), run)
        if first is not run:
            names = f"{first.source.path.name} and {run.source.path.name}"
            raise InputError(f"{names} hold the same time series. One of them stands in for a run that is missing.")
        runs.append(clean_run(run.design, values))
    return runs


def fit_runs(series: Series, runs: list[Run], progress: Progress) -> tuple[Matrix, Fitting]:
    """Fits the `runs` that were read. Gives the betas, as the session's trials x voxels, and how they were made."""
    wanted = len(series.files.columns)
    progress("Checking the timing", 0)
    if onsets_count_volumes(runs, wanted):
        raise InputError("The onsets fit the time series far better as numbers of volumes. They must be in seconds.")
    samplings = [run.sampling for run in series.runs]
    slack = max(0 if each.is_slice_time_corrected else each.repetition_time / 2 for each in samplings)
    timing = check_timing(runs, wanted, early_slack=slack)
    fit = fit_betas(runs, wanted, progress.part(0.1, 1, "Fitting betas: "))

    run_fits = {}
    for place, (opened, run) in enumerate(zip(series.runs, runs, strict=True)):
        run_fits[opened.number] = RunFit(
            volumes=len(run.series),
            repetition_time=opened.sampling.repetition_time,
            start_time=opened.sampling.start_time,
            censored_volumes=int(run.design.censored.sum()),
            tsnr=run.median_tsnr(slice(wanted)),
            explained=fit.explained[place],
            noise=fit.noise_levels[place],
            best_shift=timing.runs_off.get(place),
        )
    confounds = [name for run in series.runs if run.confounds for name in run.confounds.regressors]
    fitting = Fitting(
        software=version("voxelkeep"),
        runs=run_fits,
        noise_components=fit.noise_components,
        confounds=list(dict.fromkeys(confounds)),
        other_events=sorted({kind for run in runs for kind in run.design.others}),
        shift_events=series.shift_events,
        best_shift=timing.best_shift,
        is_timing_off=timing.is_off,
    )
    trial_of_beta = [trial for run in series.runs for trial in run.trials]
    return fit.betas[np.argsort(trial_of_beta)], fitting
