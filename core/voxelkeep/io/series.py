"""A session's time series: when their volumes were sampled, their events and confounds, and the betas fitted to them.

`open_series` checks all that can be checked without reading the data. `fit_series` reads it, and runs the GLM.
"""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import nibabel
import numpy as np
from pydantic import BaseModel, FiniteFloat, ValidationError

from voxelkeep import glm
from voxelkeep.arguments import explain
from voxelkeep.errors import Fix, InputError
from voxelkeep.glm.design import (
    LONGEST_RESPONSE_SECONDS,
    MAX_REPETITION_TIME,
    MAX_VOLUMES,
    MIN_VOLUMES,
    Doubles,
    Events,
    Mask,
    has_enough_data,
)
from voxelkeep.handover import Handover
from voxelkeep.io.betas.reading import Betas
from voxelkeep.io.betas.source import Matrix, Source
from voxelkeep.io.files import reading
from voxelkeep.io.naming import entities, is_preprocessed
from voxelkeep.io.pairing import files_by_run
from voxelkeep.io.provenance import GlmRecord, RunFit
from voxelkeep.io.space import Indices
from voxelkeep.io.tables.confounds import Confounds, read_confounds
from voxelkeep.io.tables.formats import Row
from voxelkeep.io.tables.rows import ONE_BACK, Trial, other_event
from voxelkeep.progress import Progress
from voxelkeep.text import counted, earlier_or_later, numbered, some

_MAX_VOXELS_OUTSIDE = 12_000  # So many voxels outside the mask are read too, for the noise pool.
_MAX_MOVED_FRACTION = 0.25  # If more of a run's volumes are motion outliers, they are not censored.
_MIN_COVERED_FRACTION = 0.55  # If all trials come earlier in their run, the onsets may not be in seconds.

# When the volumes were sampled

_FOLDERS_UP_TO_A_DATASET = 4  # func, ses-, sub-, and the dataset's own
_SECONDS_BY_UNIT = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6}
_MIN_REPETITION_TIME = 0.05
_ROUNDING_SECONDS = 0.001


class _Sidecar(BaseModel):
    """The fields of BIDS that bear on timing."""

    RepetitionTime: FiniteFloat | None = None
    StartTime: FiniteFloat | None = None
    SliceTimingCorrected: bool = False
    VolumeTiming: list[float] | None = None
    NumberOfVolumesDiscardedByUser: int = 0


class _Sampling(NamedTuple):
    """Volume k was sampled `start_time` + k x `repetition_time` seconds after the start of the first volume."""

    repetition_time: float
    start_time: float
    is_slice_time_corrected: bool
    notes: list[str]


def sidecars_of(path: Path) -> list[Path]:
    """Lists the JSON files that describe a time series, the most general first, as BIDS has them inherited."""
    nearby = path.parents[:_FOLDERS_UP_TO_A_DATASET]
    depth = next((up for up, folder in enumerate(nearby) if (folder / "dataset_description.json").is_file()), 0)
    own = entities(path).items()
    sidecars = []
    for folder in reversed(nearby[: depth + 1]):
        candidates = [each for each in folder.glob("*bold.json") if not each.name.startswith(".")]
        inherited = [each for each in candidates if entities(each) and entities(each).items() <= own]
        sidecars += sorted(inherited, key=lambda each: len(entities(each)))
    namesake = path.with_name(path.name.removesuffix(".gz")).with_suffix(".json")
    return [*sidecars, namesake] if namesake.is_file() and namesake not in sidecars else sidecars


def _read_sidecars(path: Path) -> _Sidecar:
    fields: dict[str, Any] = {}
    for sidecar in sidecars_of(path):
        with reading(sidecar):
            text = sidecar.read_text("utf-8-sig")
        try:
            fields |= _Sidecar.model_validate_json(text).model_dump(exclude_unset=True)
        except ValidationError as error:
            raise InputError("invalid_sidecar", f"{sidecar.name} cannot be read. {explain(error)}") from error
    return _Sidecar(**fields)


def _header_readings(path: Path) -> list[float]:
    """Lists the repetition times that a NIfTI or CIFTI header may mean. One without a unit has two readings."""
    if not path.name.casefold().endswith((".nii", ".nii.gz")):
        return []
    with reading(path):
        image: Any = nibabel.load(path)
        if isinstance(image, nibabel.Cifti2Image):
            axis = image.header.get_axis(0)
            return [float(axis.step)] if getattr(axis, "unit", "") == "SECOND" and axis.step > 0 else []
    step = round(float(image.header["pixdim"][4]), 6)
    unit = image.header.get_xyzt_units()[1]
    if not step > 0:
        return []
    if unit in _SECONDS_BY_UNIT:
        return [step * _SECONDS_BY_UNIT[unit]]
    return [] if step == 1 else [step, step / 1000]  # Programs write 1 when they were told nothing.


def _refuse_tr(code: str, problem: str) -> InputError:
    return InputError(code, f"{problem} Give the repetition time in seconds.", Fix("repetition_time"))


def _repetition_time(path: Path, stated: float | None) -> float:
    """Returns the repetition time on which a sidecar and the header agree. It refuses one that cannot be in seconds."""
    readings = _header_readings(path)
    if stated is None:
        plausible = [seconds for seconds in readings if _MIN_REPETITION_TIME <= seconds <= MAX_REPETITION_TIME]
        if plausible:
            return plausible[0]
        if readings:
            raise _refuse_tr("invalid_tr", f"The header of {path.name} gives a repetition time of {readings[0]:g} s.")
        raise _refuse_tr("missing_tr", f"Neither the header of {path.name} nor a JSON file gives its repetition time.")
    if not _MIN_REPETITION_TIME <= stated <= MAX_REPETITION_TIME:
        cause = " It seems to be in milliseconds, but BIDS asks for seconds." if stated > MAX_REPETITION_TIME else ""
        raise _refuse_tr("invalid_tr", f"The JSON file of {path.name} gives a RepetitionTime of {stated:g}.{cause}")
    if readings and not any(math.isclose(stated, seconds, abs_tol=_ROUNDING_SECONDS) for seconds in readings):
        raise _refuse_tr(
            "tr_mismatch",
            f"{path.name} has a repetition time of {readings[0]:g} s in its header, but {stated:g} s in its JSON file. "
            "One of them is wrong.",
        )
    return stated


def _read_sampling(path: Path, repetition_time: float | None) -> _Sampling:
    """Reads when a series' volumes were sampled. The operator's `repetition_time` overrules that of the files."""
    sidecar = _read_sidecars(path)
    if sidecar.VolumeTiming:
        raise InputError(
            "uneven_volume_timing",
            f"{path.name} has volumes at uneven times (VolumeTiming), which Voxelkeep cannot fit.",
        )
    seconds = repetition_time or _repetition_time(path, sidecar.RepetitionTime)
    start = sidecar.StartTime
    if start is not None and not 0 <= start <= seconds:
        raise InputError(
            "invalid_start_time",
            f"The JSON file of {path.name} gives a StartTime of {start:g} s, which is not within a volume of "
            f"{seconds:g} s.",
        )

    notes = []
    if start is None and sidecar.SliceTimingCorrected:
        start = seconds / 2
        notes.append("The slices' timing was corrected, but no StartTime is given. The middle of a volume was taken.")
    if sidecar.NumberOfVolumesDiscardedByUser:
        notes.append("Some first volumes were discarded. As BIDS asks, onsets count from the first one that was kept.")
    return _Sampling(seconds, start or 0.0, sidecar.SliceTimingCorrected, notes)


# The events

_MAX_CONDITIONS = 12  # The rarer ones are modelled together, under the next name.
_RARE_CONDITIONS = "other events"
_MAX_ONE_BACK_FRACTION = 0.3
_FAR_TOO_LONG = 10  # Times that exceed what is possible by this factor are taken to be in milliseconds.


def _events(rows: Sequence[Row], shift: float) -> Events:
    """Reads rows that have an onset. One without a duration is an instant."""
    for row in rows:
        if (row.number("duration") or 0) < 0:
            raise row.refuse("duration", "a duration of 0 or more")
    onsets = np.array([row.number("onset") for row in rows], np.float64)
    durations = np.array([row.number("duration") or 0 for row in rows], np.float64)
    return Events(onsets + shift, durations)


def _refuse_outside(rows: Sequence[Row], events: Events, run_name: str, run_seconds: float) -> None:
    table = rows[0].sheet.path.name
    latest = events.onsets.max()
    if _FAR_TOO_LONG * run_seconds < latest < 1000 * run_seconds and np.ptp(events.onsets) > run_seconds:
        raise InputError(
            "onsets_in_milliseconds",
            f"The onsets in {table} go up to {latest:,.0f}, but {run_name} lasts {run_seconds:g} s. They seem "
            "to be in milliseconds, and must be in seconds.",
        )
    if (late := np.flatnonzero(events.onsets >= run_seconds)).size:
        raise InputError(
            "onset_after_run",
            f"{table}, line {rows[late[0]].line}: the onset {events.onsets[late[0]]:g} s is past the end of "
            f"{run_name}, which lasts {run_seconds:g} s. So are {len(late):,} of its {len(rows):,} pictures. "
            "Onsets count from the run's first volume. If the run was stopped early, take those rows out.",
        )
    if (early := np.flatnonzero(events.onsets + events.durations < -LONGEST_RESPONSE_SECONDS)).size:
        raise InputError(
            "onset_before_run",
            f"{table}, line {rows[early[0]].line}: the onset {events.onsets[early[0]]:g} s is long before the start "
            f"of {run_name}. Onsets count from the run's first volume.",
        )


def _refuse_overlaps(rows: Sequence[Row], events: Events, run_seconds: float) -> None:
    table = rows[0].sheet.path.name
    order = events.onsets.argsort(kind="stable")
    gaps = np.diff(events.onsets[order])
    if (at_once := np.flatnonzero(gaps == 0)).size:
        first, second = (rows[index].line for index in order[at_once[0] : at_once[0] + 2])
        raise InputError(
            "duplicate_onset",
            f"{table}, lines {first} and {second} have a picture at the same onset, but a trial has one. Choose the "
            "rows that are trials.",
            Fix("keep"),
            Fix("drop"),
        )
    duration = np.median(events.durations)
    longest = min(run_seconds, _FAR_TOO_LONG * np.median(gaps)) if gaps.size else run_seconds
    if duration > max(longest, LONGEST_RESPONSE_SECONDS):
        raise InputError(
            "durations_in_milliseconds",
            f"The pictures in {table} last {duration:,.0f}, far longer than there is time for. The durations seem to "
            "be in milliseconds, and must be in seconds.",
        )


def refuse_doubled_trials(trials: Sequence[Trial]) -> None:
    """Refuses tables in which most images are named again in a row of another kind, such as that of the response."""
    again = [trial for trial in trials if trial.optional == ONE_BACK and trial.row]
    if len(again) <= _MAX_ONE_BACK_FRACTION * len(trials):
        return
    row = again[0].row
    assert row
    column = row.sheet.first("event_type", "trial_type") or ""
    kind = Counter(trial.row.text(column) for trial in again if trial.row).most_common(1)[0][0]
    raise InputError(
        "doubled_trials",
        f"{len(again):,} of the {len(trials):,} rows with an image name that of the row before, as in line {row.line} "
        f"of {row.sheet.path.name}. If the rows where {column} is {kind} are no trials, drop them. If they are, keep "
        "their kinds.",
        Fix("drop", kind, column),
        Fix("keep"),
    )


def _trial_events(trials: Sequence[Trial], run_name: str, run_seconds: float, shift: float) -> Events:
    """Reads when a run's images were shown, plus `shift` seconds. It refuses times that cannot be right."""
    rows = [trial.row for trial in trials if trial.row]
    for row in rows:
        if absent := [column for column in ("onset", "duration") if column not in row.sheet.keys]:
            raise InputError(
                "missing_column",
                f"{row.sheet.path.name} has no column {' or '.join(absent)}. Time series need both, in seconds, as in "
                f"BIDS events. It has: {some(row.sheet.header, 20)}.",
            )
        if row.number("onset") is None:
            raise InputError("missing_onset", f"{row.sheet.path.name}, line {row.line} has an image but no onset.")
    events = _events(rows, shift)
    _refuse_outside(rows, events, run_name, run_seconds)
    _refuse_overlaps(rows, events, run_seconds)
    return events


def _other_events(all_rows: Sequence[Trial], run: int, shift: float) -> dict[str, Events]:
    """Reads, by condition, what happened in a run besides its trials and rest."""
    timed = [trial for trial in all_rows if other_event(trial) and trial.row and trial.row.text("onset")]
    common = dict(Counter(other_event(trial) for trial in timed).most_common(_MAX_CONDITIONS))
    rows_by_condition = defaultdict(list)
    for trial in timed:
        if trial.row and trial.run == run:
            name = other_event(trial)
            rows_by_condition[name if name in common else _RARE_CONDITIONS].append(trial.row)
    return {name: _events(rows, shift) for name, rows in rows_by_condition.items()}


# Opening


class _OpenedRun(NamedTuple):
    """A run whose times are known, and whose data has not been read."""

    number: int
    source: Source
    sampling: _Sampling
    trial_indices: list[int]  # of its trials, among the session's
    trials: Events
    other_events: dict[str, Events]
    confounds: Confounds | None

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
    shift_events: float
    notes: list[str]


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


def _open_run(
    number: int, source: Source, rows: Sequence[Trial], confounds_path: Path | None, handover: Handover
) -> _OpenedRun:
    """Opens one run. `rows` are those of the whole session."""
    volumes = source.trials
    if not MIN_VOLUMES <= volumes <= MAX_VOLUMES:
        raise InputError(
            "invalid_run_length",
            f"{source.path.name} has {counted(volumes, 'volume')}. A run is one file of {MIN_VOLUMES} to "
            f"{MAX_VOLUMES:,}.",
        )
    sampling = _read_sampling(source.path, handover.repetition_time)
    confounds = _confounds_of(source, confounds_path)
    trials = [row for row in rows if row.label]
    indices = [index for index, trial in enumerate(trials) if trial.run == number]
    run_seconds = volumes * sampling.repetition_time
    shift = handover.shift_events
    events = _trial_events([trials[index] for index in indices], source.path.name, run_seconds, shift)
    return _OpenedRun(number, source, sampling, indices, events, _other_events(rows, number, shift), confounds)


def _other_conditions(runs: Sequence[_OpenedRun]) -> list[str]:
    return sorted({name for run in runs for name in run.other_events})


def _timing_notes(runs: Sequence[_OpenedRun], handover: Handover) -> list[str]:
    seconds = some(dict.fromkeys(f"{run.sampling.repetition_time:g} s" for run in runs))
    given = ", as you said" if handover.repetition_time else ""
    notes = [f"Betas are fitted to the time series, which have a volume every {seconds}{given}."]
    notes += dict.fromkeys(note for run in runs for note in run.sampling.notes)
    if handover.shift_events:
        notes.append(f"The events were moved {earlier_or_later(handover.shift_events)}, as you asked.")
    covered = max(run.trials.onsets.max() / run.last_frame_time for run in runs)
    if covered < _MIN_COVERED_FRACTION:
        notes.append(f"All pictures come in the first {covered:.0%} of their run. Are the onsets in seconds?")
    return notes


def _model_notes(runs: Sequence[_OpenedRun]) -> list[str]:
    notes = []
    if conditions := _other_conditions(runs):
        notes.append(f"Modelled, and not stored as trials: {some(conditions, _MAX_CONDITIONS + 1)}.")
    if restless := [run.number for run in runs if run.has_too_much_motion]:
        notes.append(f"In {numbered('run', restless)}, too many volumes are motion outliers to leave them out.")
    first = runs[0].source.path
    if "task" in entities(first) and not is_preprocessed(first) and "desc" not in entities(first):
        notes.append("The files are named as raw data. They must be corrected for motion, and aligned, beforehand.")
    return notes


def _pairing_notes(paths: Mapping[int, Path], rows: Sequence[Trial]) -> list[str]:
    table_of = {row.run: row.row.sheet.path.name for row in rows if row.row}
    with_trials = {row.run for row in rows if row.label}
    notes = []
    for run, path in paths.items():
        fate = "" if run in with_trials else " It shows no picture, and was left out."
        notes.append(f"Run {run}: {path.name} went with {table_of[run]}.{fate}")
    return notes


def open_series(handover: Handover, files: Betas, rows: Sequence[Trial]) -> SessionSeries:
    """Pairs the opened `files` with the runs of the events' `rows`, and with the handover's confounds."""
    with_rows = {row.row.sheet.path for row in rows if row.row}
    if empty := [path.name for path in handover.trials if path not in with_rows]:
        raise InputError("missing_events", f"{some(empty)} has no events. Leave that run's files out.")
    source_of = {source.path: source for source in files.sources}
    paths = files_by_run(list(source_of), rows, handover.in_order, "time series")
    confounds = files_by_run(handover.confounds, rows, handover.in_order, "confounds")
    runs = []
    for number in dict.fromkeys(row.run or 0 for row in rows if row.label):
        runs.append(_open_run(number, source_of[paths[number]], rows, confounds.get(number), handover))
    notes = [*_timing_notes(runs, handover), *_model_notes(runs), *_pairing_notes(paths, rows)]
    return SessionSeries(files, runs, handover.shift_events, notes)


# Reading and fitting


def _read_run(run: _OpenedRun, voxels: Indices, mask_size: int) -> Matrix:
    """Reads volumes x `voxels`. It refuses a run that has too little data in the first `mask_size` of them."""
    source = run.source
    ascending = np.sort(voxels)
    with reading(source.path):
        values = source.read(ascending)[:, np.searchsorted(ascending, voxels)]
    if not source.has_checksum and not values[-1].any():
        raise InputError(
            "incomplete_file", f"{source.path.name} ends in a volume of zeros. It may still be being copied."
        )
    if not has_enough_data(values[:, :mask_size], run.censored):
        raise InputError(
            "no_data_in_mask", f"{source.path.name} has too little data inside the mask. Does the mask fit this scan?"
        )
    return np.ascontiguousarray(values)


def _read_runs(series: SessionSeries) -> list[Matrix]:
    """Reads each run at the mask's voxels, followed by a sample of the others. It refuses two identical runs."""
    in_mask = series.files.columns
    grid_size = series.runs[0].source.grid.size
    sample = np.random.default_rng(0).choice(grid_size, min(grid_size, _MAX_VOXELS_OUTSIDE), replace=False)
    voxels = np.concatenate([in_mask, np.setdiff1d(sample, in_mask)])

    run_by_digest: dict[bytes, _OpenedRun] = {}
    values_by_run = []
    for run in series.runs:
        values = _read_run(run, voxels, len(in_mask))
        first = run_by_digest.setdefault(hashlib.sha256(values.data).digest(), run)
        if first is not run:
            raise InputError(
                "duplicate_series",
                f"{first.source.path.name} and {run.source.path.name} hold the same time series. One of them stands "
                "in for a run that is missing.",
            )
        values_by_run.append(values)
    return values_by_run


def fit_series(series: SessionSeries, progress: Progress) -> tuple[Matrix, GlmRecord]:
    """Reads and fits the time series. Returns the betas, as the session's trials x voxels, and how they were made."""
    runs = series.runs
    values_by_run = _read_runs(series)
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
        confounds=[np.array(list(run.regressors.values())).T if run.regressors else None for run in runs],
        other_events=[run.other_events for run in runs],
        censored=[run.censored for run in runs],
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
    trial_of_beta = [trial for run in runs for trial in run.trial_indices]
    return model.betas_[np.argsort(trial_of_beta)], fitting
