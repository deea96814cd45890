"""A session's time series: paired with their events and confounds, checked against each other, and fitted.

`open_series` checks all that can be checked without reading the data. `fit_series` reads it, and runs the GLM.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxelkeep import glm
from voxelkeep.errors import Fix, InputError
from voxelkeep.glm.design import (
    MAX_VOLUMES,
    MIN_VOLUMES,
    Design,
    Doubles,
    Events,
    Mask,
    Run,
    clean_run,
    has_enough_data,
)
from voxelkeep.handover import Choices, Columns, Handover, TrCorrection
from voxelkeep.io import bids
from voxelkeep.io.betas.reading import Betas
from voxelkeep.io.betas.source import Matrix, Source
from voxelkeep.io.events import MAX_CONDITIONS, RunLength, clock_of, other_events, time_trials, with_usual_durations
from voxelkeep.io.files import reading
from voxelkeep.io.naming import FileName, sorted_by_name
from voxelkeep.io.pairing import files_by_run
from voxelkeep.io.provenance import GlmRecord, RunFit
from voxelkeep.io.run_choice import are_bids_events, by_run, have_bids_names
from voxelkeep.io.sampling import Sampling, read_sampling
from voxelkeep.io.scan_summary import (
    ScanSummary,
    carpet_of,
    mean_and_tsnr,
    motion_during,
    run_of_each,
    summarise_motion,
)
from voxelkeep.io.slices import voxels_in_three_planes
from voxelkeep.io.space import Indices
from voxelkeep.io.tables.confounds import Confounds, read_confounds
from voxelkeep.io.tables.rows import Trial
from voxelkeep.io.tables.trials import TrialTable
from voxelkeep.progress import Progress
from voxelkeep.qc.runs import MeanImage, Stencil, is_same_acquisition, misalignments, noise_signature
from voxelkeep.text import counted, earlier_or_later, numbered, some

_MAX_VOXELS_OUTSIDE = 12_000  # So many voxels outside the mask are read too, for the noise pool.
_MAX_MOVED_FRACTION = 0.25  # If more of a run's volumes are motion outliers, they are not censored.
_MIN_COVERED_FRACTION = 0.55  # If all trials come earlier in their run, the onsets may not be in seconds.
_MAX_LAST_ZERO_VOLUMES = 5  # More of them are an unfinished copy, and not censored volumes.


class InheritingRun(NamedTuple):
    """A run of a session in which some events are inherited, so that only the series' names say which run it is."""

    series: Path
    events: Path


def inheriting_runs(handover: Handover) -> dict[int, InheritingRun]:
    """Gives each run its events by BIDS' inheritance, by the run's number. It is empty unless a table is inherited."""
    if handover.in_order or not have_bids_names(handover.bold) or not are_bids_events(handover.trials):
        return {}
    series = [paths[0] for paths in by_run(sorted_by_name(handover.bold)).values()]
    runs = [InheritingRun(path, table) for path in series if (table := bids.events_of(path, handover.trials))]
    tables = {run.events for run in runs}
    stated = [bids.parse(path).entities.get("run", "") for path in series]
    some_name_no_run = any(stated) and any("run" not in bids.parse(table).entities for table in tables)
    is_inherited = len(runs) > 1 and (len(tables) < len(runs) or some_name_no_run)
    if not is_inherited or len(runs) < len(series) or tables != set(handover.trials):
        return {}
    numbers = [int(text) for text in stated if text.isdecimal()]
    return dict(zip(numbers if len(set(numbers)) == len(runs) else range(1, len(runs) + 1), runs, strict=True))


# Opening


class _OpenedRun(NamedTuple):
    """A run whose times are known, and whose data has not been read."""

    number: int
    source: Source
    sampling: Sampling
    trial_indices: list[int]  # of its scanned trials, among the table's
    trials: Events
    other_events: dict[str, Events]
    confounds: Confounds | None

    @property
    def confound_matrix(self) -> NDArray[np.float64]:
        """Its regressors, as volumes x regressors."""
        return np.array(list(self.regressors.values())).reshape(-1, self.source.trials).T

    @property
    def has_too_much_motion(self) -> bool:
        return self.confounds is not None and bool(self.confounds.is_moved.mean() > _MAX_MOVED_FRACTION)

    @property
    def censored(self) -> Mask:
        if self.confounds is None:
            return np.zeros(self.source.trials, bool)
        if self.has_too_much_motion:
            return self.confounds.is_unsteady
        return self.confounds.is_unsteady | self.confounds.is_moved

    @property
    def regressors(self) -> dict[str, Doubles]:
        return self.confounds.regressors if self.confounds else {}

    @property
    def last_frame_time(self) -> float:
        return self.sampling.start_time + self.sampling.repetition_time * (self.source.trials - 1)


@dataclass(frozen=True)
class SessionSeries:
    """A session's time series: opened and timed, but not yet read."""

    files: Betas  # whose "trials" are volumes
    runs: list[_OpenedRun]
    trials: list[Trial]  # those that were scanned
    shift_events: float
    notes: list[str]
    omissions: list[str]  # the trials and runs that were left out, in words

    @property
    def middle_run(self) -> _OpenedRun:
        return self.runs[len(self.runs) // 2]

    @property
    def tr_corrections(self) -> list[TrCorrection]:
        return list(dict.fromkeys(run.sampling.correction for run in self.runs if run.sampling.correction))


def _confounds_of(source: Source, path: Path | None) -> Confounds | None:
    if path is None:
        return None
    confounds = read_confounds(path)
    if confounds.volumes != source.trials:
        raise InputError(
            "confound_length_mismatch",
            f"{path.name} has {confounds.volumes:,} rows, but {source.path.name} has {source.trials:,} volumes. They "
            "are of different runs, or volumes were cut from only one of them.",
        )
    return confounds


def _lone_runs(handover: Handover, series: Sequence[Path], rows: Sequence[Trial]) -> dict[int, str]:
    """Finds the runs that only the series have, or only a log of the whole session, and words each as left out.

    It finds none unless one side has all of the other's runs. A log that counts from 0 may be about the next runs.
    """
    scanned = {FileName(path).run or 0 for path in series}
    logged = {row.run or 0 for row in rows if row.label}
    is_comparable = len(handover.trials) == 1 and len(scanned) == len(series) and not handover.in_order
    stated = {row.stated_run for row in rows if row.label}
    if not is_comparable or stated == {None} or 0 in stated | scanned or not (scanned < logged or logged < scanned):
        return {}
    lone = dict.fromkeys(scanned - logged, "It has no events.")
    lone |= dict.fromkeys(logged - scanned, "It has events, but no time series.")
    if not handover.skip_incomplete_runs:
        raise InputError(
            "run_mismatch",
            f"The time series are of {numbered('run', list(scanned))}, but the trials of "
            f"{numbered('run', list(logged))}. Add what is missing, or leave incomplete runs out.",
            Fix("skip_incomplete_runs", True),
        )
    return {run: f"Run {run} is skipped. {reason}" for run, reason in sorted(lone.items())}


def _without_aborted(sources: dict[int, Source], may_skip: bool) -> tuple[dict[int, Source], list[str]]:
    """Leaves out the runs that were stopped too soon to be fitted, and says so. It refuses other wrong lengths."""
    kept = {number: source for number, source in sources.items() if source.trials >= MIN_VOLUMES}
    omissions = []
    for number, source in sources.items():
        length = f"{source.path.name} has {counted(source.trials, 'volume')}"
        is_aborted = bool(kept) and number not in kept
        if is_aborted and may_skip:
            omissions.append(f"Run {number} is skipped. {length}, which is too few to fit.")
        elif not MIN_VOLUMES <= source.trials <= MAX_VOLUMES:
            fixes = [Fix("skip_incomplete_runs", True)] if is_aborted else []
            message = f"{length}. Each run must be one file of {MIN_VOLUMES} to {MAX_VOLUMES:,} volumes."
            raise InputError("invalid_run_length", message, *fixes)
    return kept, omissions


def _other_conditions(runs: Sequence[_OpenedRun]) -> list[str]:
    return sorted({name for run in runs for name in run.other_events})


def _timing_notes(runs: Sequence[_OpenedRun], handover: Handover, columns: Columns) -> list[str]:
    seconds = some(dict.fromkeys(f"{run.sampling.repetition_time:g} s" for run in runs))
    given = ", as you specified" if handover.repetition_time else ""
    notes = [f"Betas are fitted to the time series, which have a volume every {seconds}{given}."]
    notes += dict.fromkeys(note for run in runs for note in run.sampling.notes)
    if trigger := columns.trigger:
        notes.append(f"The onsets are those in {columns.onset}, counted from each run's {trigger}.")
    if handover.shift_events:
        notes.append(f"The events were moved {earlier_or_later(handover.shift_events)}, as you asked.")
    covered = max(run.trials.onsets.max() / run.last_frame_time for run in runs)
    if covered < _MIN_COVERED_FRACTION:
        notes.append(f"All images come in the first {covered:.0%} of their run. Are the onsets in seconds?")
    return notes


def _model_notes(runs: Sequence[_OpenedRun]) -> list[str]:
    notes = []
    if conditions := _other_conditions(runs):
        notes.append(
            f"These events were modelled, but are not stored as trials: {some(conditions, MAX_CONDITIONS + 1)}."
        )
    if restless := [run.number for run in runs if run.has_too_much_motion]:
        notes.append(f"In {numbered('run', restless)}, too many volumes are motion outliers to leave them out.")
    first = bids.parse(runs[0].source.path)
    if first.task and not first.is_preprocessed and "desc" not in first.entities:
        notes.append("The files are named as raw data. They must be corrected for motion, and aligned, beforehand.")
    return notes


def _pairing_notes(paths: Mapping[int, Path], rows: Sequence[Trial]) -> list[str]:
    table_of = {row.run: row.row.sheet.path.name for row in rows if row.row}
    with_trials = {row.run for row in rows if row.label}
    notes = []
    for run, path in paths.items():
        fate = "" if run in with_trials else " That run has no image trials, so it was left out."
        notes.append(f"Run {run}: {path.name} was paired with {table_of[run]}.{fate}")
    return notes


def open_series(
    handover: Handover, files: Betas, table: TrialTable, rows: Sequence[Trial], remembered: Choices
) -> SessionSeries:
    """Pairs the opened `files` with the runs of the events' `rows`, and with the handover's confounds."""
    with_rows = {row.row.sheet.path for row in rows if row.row}
    if empty := [path.name for path in handover.trials if path not in with_rows]:
        raise InputError("missing_events", f"{some(empty)} has no events. Leave that run's files out.")
    source_of = {source.path: source for source in files.sources}
    lone_runs = _lone_runs(handover, list(source_of), rows) if not table.run_names else {}
    rows = [row for row in rows if row.run not in lone_runs]
    series_paths, confounds_paths = (
        [path for path in own if FileName(path).run not in lone_runs] for own in (source_of, handover.confounds)
    )
    paths = files_by_run(series_paths, rows, handover.in_order, "time series", table.run_names)
    confounds = files_by_run(confounds_paths, rows, handover.in_order, "confounds", table.run_names)

    shown = [row for row in rows if row.label]
    sources = {number: source_of[paths[number]] for number in dict.fromkeys(row.run or 0 for row in shown)}
    sources, omissions = _without_aborted(sources, handover.skip_incomplete_runs)
    omissions += lone_runs.values()
    indices = {number: [index for index, row in enumerate(shown) if row.run == number] for number in sources}
    lines = {number: [row for index in own if (row := shown[index].row)] for number, own in indices.items()}
    samplings = {}
    clocks = {}
    for number, (first, *_) in lines.items():
        said = handover.repetition_time
        samplings[number] = read_sampling(sources[number].path, first.sheet.path, said, remembered.repetition_times)
        earlier = [
            row.line for trial in shown if (row := trial.row) and row.sheet is first.sheet and trial.run != number
        ]
        previous_line = max((line for line in earlier if line < first.line), default=0)
        clocks[number] = clock_of(lines[number], previous_line, table.columns[first.sheet.path], handover.shift_events)
    events, on_durations = with_usual_durations([clocks[number].events(lines[number]) for number in sources])
    seconds = {number: source.trials * samplings[number].repetition_time for number, source in sources.items()}

    runs = []
    for (number, source), listed in zip(sources.items(), events, strict=True):
        length = RunLength(source.path.name, seconds[number], max(seconds.values()))
        timed = time_trials(lines[number], listed, length, handover.trim_events)
        scanned = np.array(indices[number])[timed.is_scanned].tolist()
        others = other_events(rows, number, clocks[number]) | timed.others
        own_confounds = _confounds_of(source, confounds.get(number))
        if scanned:
            runs.append(_OpenedRun(number, source, samplings[number], scanned, timed.trials, others, own_confounds))
        omissions += timed.omissions
    if not runs:
        raise InputError("onset_after_run", "No trial lies within its run's scan. Check the onsets and their unit.")

    trials = [shown[index] for index in sorted(index for run in runs for index in run.trial_indices)]
    on_timing = _timing_notes(runs, handover, clocks[runs[0].number].columns)
    notes = [*on_timing, *on_durations, *_model_notes(runs), *_pairing_notes(paths, rows)]
    return SessionSeries(files, runs, trials, handover.shift_events, notes, omissions)


# Reading and fitting


class _ReadRun(NamedTuple):
    """A run's data, and what its checks need."""

    values: Matrix  # volumes x voxels, the mask's first
    censored: Mask
    mean_image: MeanImage
    to_draw: Matrix  # the volumes that are not censored x the voxels that were asked for


def _zero_volumes(source: Source, values: Matrix) -> Mask:
    """Marks the volumes that a pipeline censored by setting them to zero. It refuses an unfinished copy.

    Such a copy ends in zeros too, but these begin within a volume, or go on for longer.
    """
    is_zero: Mask = np.count_nonzero(np.nan_to_num(values), axis=1) == 0
    filled = values[~is_zero] != 0
    if source.has_checksum or not is_zero[-1] or len(filled) < 2:
        return is_zero
    stops_within_a_volume = (filled[:-1].all(0) & ~filled[-1]).any()
    if stops_within_a_volume or is_zero[-_MAX_LAST_ZERO_VOLUMES - 1 :].all():
        raise InputError("incomplete_file", f"{source.path.name} ends in zeros. It may still be being copied.")
    return is_zero


def _read_run(run: _OpenedRun, voxels: Indices, mask_size: int, stencil: Stencil, to_draw: Indices) -> _ReadRun:
    """Reads volumes x `voxels`. It refuses a run that has too little data in the first `mask_size` of them."""
    source = run.source
    ascending = np.unique(np.concatenate([voxels, stencil.voxels, to_draw]))
    with reading(source.path):
        every = source.read(ascending)
    censored = run.censored | _zero_volumes(source, every)
    values = np.ascontiguousarray(every[:, np.searchsorted(ascending, voxels)])
    if not has_enough_data(values[:, :mask_size], censored):
        raise InputError(
            "no_data_in_mask", f"{source.path.name} has too little data inside the mask. Does the mask fit this scan?"
        )
    mean_image = stencil.mean_image(every[~censored], np.searchsorted(ascending, stencil.voxels))
    return _ReadRun(values, censored, mean_image, every[:, np.searchsorted(ascending, to_draw)][~censored])


def _refuse_same_acquisition(first: Path, second: Path) -> InputError:
    """Returns the error for one acquisition in two files, with the entities by which one of them can be chosen."""
    names = [bids.parse(path).entities for path in (first, second)]
    differing = [key for key in ("acq", "ce", "rec") if names[0].get(key) != names[1].get(key)]
    fixes = [Fix("prefer", f"{key}-{name.get(key, '')}") for key in differing[:1] for name in names]
    advice = "Choose one version of each run." if fixes else "One of them may be a copy in the place of a missing run."
    message = f"{first.name} and {second.name} hold the same scan, since they have the same noise. {advice}"
    return InputError("duplicate_series", message, *fixes)


def _voxels_to_draw(series: SessionSeries, run: _OpenedRun) -> Indices:
    """Lists the voxels whose mean and temporal SNR are kept. Only the middle run has any."""
    if run is not series.middle_run:
        return series.files.columns[:0]
    return voxels_in_three_planes(series.files.space) if run.source.grid.is_volume else series.files.columns


def _read_runs(series: SessionSeries) -> list[_ReadRun]:
    """Reads each run at the mask's voxels, followed by a sample of the others. It refuses one that is there twice."""
    in_mask = series.files.columns
    grid = series.runs[0].source.grid
    sample = np.random.default_rng(0).choice(grid.size, min(grid.size, _MAX_VOXELS_OUTSIDE), replace=False)
    voxels = np.concatenate([in_mask, np.setdiff1d(sample, in_mask)])
    stencil = Stencil.around(in_mask, grid.shape)
    read = [_read_run(run, voxels, len(in_mask), stencil, _voxels_to_draw(series, run)) for run in series.runs]

    signatures = {run.source.path: noise_signature(own.values) for run, own in zip(series.runs, read, strict=True)}
    for first, second in combinations(signatures, 2):
        if is_same_acquisition(signatures[first], signatures[second]):
            raise _refuse_same_acquisition(first, second)
    return read


def runs_for_glm(series: SessionSeries) -> Iterator[tuple[Run, list[int]]]:
    """Reads and cleans each run in the mask, and gives it with the indices of its trials among the session's."""
    in_mask = series.files.columns
    stencil = Stencil.around(in_mask, series.runs[0].source.grid.shape)
    scanned = sorted(index for run in series.runs for index in run.trial_indices)
    for run in series.runs:
        read = _read_run(run, in_mask, len(in_mask), stencil, to_draw=in_mask[:0])
        frame_times = run.sampling.start_time + run.sampling.repetition_time * np.arange(run.source.trials, dtype=float)
        design = Design(frame_times, run.trials, run.other_events, run.confound_matrix, read.censored)
        yield clean_run(design, read.values), np.searchsorted(scanned, run.trial_indices).tolist()


def _summarise(series: SessionSeries, read: Sequence[_ReadRun], trial_order: Indices) -> ScanSummary:
    """Keeps what is needed to draw the time series. The GLM overwrites them, so this comes first."""
    runs = series.runs
    motion = []
    for run in runs:
        displacement = run.confounds.displacement if run.confounds else np.full(run.source.trials, np.nan)
        motion.append(motion_during(run.trials.onsets.tolist(), displacement, run.sampling.repetition_time))
    mean, tsnr = mean_and_tsnr(next(own.to_draw for own in read if own.to_draw.size))
    mask_size = len(series.files.columns)
    return summarise_motion({run.number: run.confounds.displacement for run in runs if run.confounds})._replace(
        trial_motion=np.concatenate(motion)[trial_order],
        carpet_levels=np.hstack([carpet_of(own.values[:, :mask_size], own.censored) for own in read]),
        carpet_runs=run_of_each({run.number: run.source.trials for run in runs}),
        run=np.array([series.middle_run.number]),
        voxels=_voxels_to_draw(series, series.middle_run),
        mean=mean,
        tsnr=tsnr,
    )


def fit_series(series: SessionSeries, progress: Progress) -> tuple[Matrix, GlmRecord, ScanSummary]:
    """Reads and fits the time series. Returns the betas (trials x voxels), how they were made, and a summary."""
    runs = series.runs
    read = _read_runs(series)
    trial_order = np.argsort([trial for run in runs for trial in run.trial_indices])
    summary = _summarise(series, read, trial_order)
    values_by_run = [run.values for run in read]
    displacements = misalignments([run.mean_image for run in read])
    model = glm.SingleTrialGLM(
        t_r=[run.sampling.repetition_time for run in runs],
        start_time=[run.sampling.start_time for run in runs],
        slice_time_corrected=[run.sampling.is_slice_time_corrected for run in runs],
        copy=False,
    )
    model.fit(
        values_by_run,
        onsets=[run.trials.onsets for run in runs],
        durations=[run.trials.durations for run in runs],
        confounds=[run.confound_matrix for run in runs],
        other_events=[run.other_events for run in runs],
        censored=[run.censored for run in read],
        mask=np.arange(values_by_run[0].shape[1]) < len(series.files.columns),
        progress=progress,
    )

    run_fits = {}
    for index, run in enumerate(runs):
        run_fits[run.number] = RunFit(
            volumes=run.source.trials,
            repetition_time=run.sampling.repetition_time,
            start_time=run.sampling.start_time,
            censored_volumes=int(model.censored_[index].sum()),
            tsnr=model.tsnr_[index],
            explained=model.r2_[index],
            noise=model.noise_levels_[index],
            best_shift=model.timing_.runs_off.get(index),
            misalignment=displacements[index],
        )
    fitting = GlmRecord(
        software=version("voxelkeep"),
        runs=run_fits,
        noise_components=model.n_noise_components_,
        confounds=list(dict.fromkeys(name for run in runs for name in run.regressors)),
        other_events=_other_conditions(runs),
        shift_events=series.shift_events,
        best_shift=model.timing_.best_shift,
        is_timing_off=model.timing_.is_off,
    )
    return model.betas_[trial_order], fitting, summary
