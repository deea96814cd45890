"""Reads a session's time series through the mask, a run at a time, and has the GLM fit them."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import nibabel
import numpy as np
from pydantic import BaseModel, Field, ValidationError

from voxelkeep import glm
from voxelkeep.arguments import explain
from voxelkeep.errors import Fix, InputError
from voxelkeep.glm.design import Design, Events, Mask, Run, clean_run
from voxelkeep.handover import Handover
from voxelkeep.io.betas.reading import Betas
from voxelkeep.io.betas.source import Matrix, Source
from voxelkeep.io.files import reading
from voxelkeep.io.naming import entities, is_preprocessed
from voxelkeep.io.pairing import files_by_run
from voxelkeep.io.provenance import Fitting, RunFit
from voxelkeep.io.space import Indices
from voxelkeep.io.tables.confounds import Confounds, read_confounds
from voxelkeep.io.tables.formats import Row
from voxelkeep.io.tables.rows import ONE_BACK, Trial, other_event
from voxelkeep.progress import Progress
from voxelkeep.text import counted, earlier_or_later, numbered, some

# -- When a time series' volumes were taken, from its sidecars and its header.


_FOLDERS_UP_TO_A_DATASET = 4  # func, ses-, sub-, and the dataset's own
_SECONDS_BY_UNIT = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6}
_SHORTEST_SECONDS = 0.05
_LONGEST_SECONDS = 30.0
_ROUNDING_SECONDS = 0.001
_SAY_IT = "Give the repetition time in seconds."

_Seconds = Annotated[float, Field(allow_inf_nan=False)]


class _Sidecar(BaseModel):
    """The fields of BIDS that bear on timing."""

    RepetitionTime: _Seconds | None = None
    StartTime: _Seconds | None = None
    SliceTimingCorrected: bool = False
    VolumeTiming: list[float] | None = None
    NumberOfVolumesDiscardedByUser: int = 0


class Sampling(NamedTuple):
    """Volume k stands for the moment `start_time` + k x `repetition_time`, in seconds from the first one's start."""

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


def _repetition_time(path: Path, stated: float | None) -> float:
    """Gives the repetition time on which a sidecar and the header agree. It refuses one that cannot be in seconds."""
    readings = _header_readings(path)
    if stated is None:
        plausible = [seconds for seconds in readings if _SHORTEST_SECONDS <= seconds <= _LONGEST_SECONDS]
        if plausible:
            return plausible[0]
        if readings:
            raise InputError(
                "invalid_tr",
                f"The header of {path.name} gives a repetition time of {readings[0]:g} s. {_SAY_IT}",
                Fix("repetition_time"),
            )
        raise InputError(
            "missing_tr",
            f"Neither the header of {path.name} nor a JSON file gives its repetition time. {_SAY_IT}",
            Fix("repetition_time"),
        )
    if not _SHORTEST_SECONDS <= stated <= _LONGEST_SECONDS:
        cause = " It seems to be in milliseconds, but BIDS asks for seconds." if stated > _LONGEST_SECONDS else ""
        raise InputError(
            "invalid_tr",
            f"The JSON file of {path.name} gives a RepetitionTime of {stated:g}.{cause} {_SAY_IT}",
            Fix("repetition_time"),
        )
    if readings and not any(math.isclose(stated, seconds, abs_tol=_ROUNDING_SECONDS) for seconds in readings):
        raise InputError(
            "tr_mismatch",
            f"{path.name} has a repetition time of {readings[0]:g} s in its header, but {stated:g} s in its JSON file. "
            f"One of them is wrong. {_SAY_IT}",
            Fix("repetition_time"),
        )
    return stated


def read_sampling(path: Path, repetition_time: float | None) -> Sampling:
    """Reads when a series' volumes were taken. The operator's `repetition_time` overrules the files'."""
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
    return Sampling(seconds, start or 0.0, sidecar.SliceTimingCorrected, notes)


# -- A run's rows become the events that the GLM models.


_MOST_KINDS = 12
_MOST_ONE_BACK = 0.3
_FURTHER_KINDS = "other events"
_FAR_TOO_LONG = 10  # times as long as seconds could be
_LONGEST_RESPONSE_SECONDS = 15.0


class Scanned(NamedTuple):
    """A run's time series, as far as its events must fit it."""

    name: str
    seconds: float


def _events(rows: Sequence[Row], shift: float) -> Events:
    """Reads rows that have an onset. One without a duration is an instant."""
    for row in rows:
        if (row.number("duration") or 0) < 0:
            raise row.refuse("duration", "a duration of 0 or more")
    onsets = np.array([row.number("onset") for row in rows], np.float64)
    durations = np.array([row.number("duration") or 0 for row in rows], np.float64)
    return Events(onsets + shift, durations)


def _refuse_outside(rows: Sequence[Row], events: Events, scanned: Scanned) -> None:
    table = rows[0].sheet.path.name
    latest = events.onsets.max()
    if _FAR_TOO_LONG * scanned.seconds < latest < 1000 * scanned.seconds and np.ptp(events.onsets) > scanned.seconds:
        raise InputError(
            "onsets_in_milliseconds",
            f"The onsets in {table} go up to {latest:,.0f}, but {scanned.name} lasts {scanned.seconds:g} s. They seem "
            "to be in milliseconds, and must be in seconds.",
        )
    if (late := np.flatnonzero(events.onsets >= scanned.seconds)).size:
        raise InputError(
            "onset_after_run",
            f"{table}, line {rows[late[0]].line}: the onset {events.onsets[late[0]]:g} s is past the end of "
            f"{scanned.name}, which lasts {scanned.seconds:g} s. So are {len(late):,} of its {len(rows):,} pictures. "
            "Onsets count from the run's first volume. If the run was stopped early, take those rows out.",
        )
    if (early := np.flatnonzero(events.onsets + events.durations < -_LONGEST_RESPONSE_SECONDS)).size:
        raise InputError(
            "onset_before_run",
            f"{table}, line {rows[early[0]].line}: the onset {events.onsets[early[0]]:g} s is long before the start "
            f"of {scanned.name}. Onsets count from the run's first volume.",
        )


def _refuse_overlaps(rows: Sequence[Row], events: Events, scanned: Scanned) -> None:
    table = rows[0].sheet.path.name
    order = events.onsets.argsort(kind="stable")
    gaps = np.diff(events.onsets[order])
    if (at_once := np.flatnonzero(gaps == 0)).size:
        first, second = (rows[place].line for place in order[at_once[0] : at_once[0] + 2])
        raise InputError(
            "duplicate_onset",
            f"{table}, lines {first} and {second} have a picture at the same onset, but a trial has one. Choose the "
            "rows that are trials.",
            Fix("keep"),
            Fix("drop"),
        )
    duration = np.median(events.durations)
    longest = min(scanned.seconds, _FAR_TOO_LONG * np.median(gaps)) if gaps.size else scanned.seconds
    if duration > max(longest, _LONGEST_RESPONSE_SECONDS):
        raise InputError(
            "durations_in_milliseconds",
            f"The pictures in {table} last {duration:,.0f}, far longer than there is time for. The durations seem to "
            "be in milliseconds, and must be in seconds.",
        )


def refuse_doubled_trials(trials: Sequence[Trial]) -> None:
    """Refuses tables in which most pictures are named again in a row of another kind, such as that of the response."""
    again = [trial for trial in trials if trial.optional == ONE_BACK and trial.row]
    if len(again) <= _MOST_ONE_BACK * len(trials):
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


def picture_events(trials: Sequence[Trial], scanned: Scanned, shift: float) -> Events:
    """Reads when a run's pictures were shown, `shift` seconds later. It refuses times that cannot be right."""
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
    _refuse_outside(rows, events, scanned)
    _refuse_overlaps(rows, events, scanned)
    return events


def other_events(all_rows: Sequence[Trial], run: int, shift: float) -> dict[str, Events]:
    """Reads, by kind, what happened in a run besides its pictures and rest. The session's rarest kinds become one."""
    timed = [trial for trial in all_rows if other_event(trial) and trial.row and trial.row.text("onset")]
    common = dict(Counter(other_event(trial) for trial in timed).most_common(_MOST_KINDS))
    rows_by_kind = defaultdict(list)
    for trial in timed:
        if trial.row and trial.run == run:
            kind = other_event(trial)
            rows_by_kind[kind if kind in common else _FURTHER_KINDS].append(trial.row)
    return {kind: _events(rows, shift) for kind, rows in rows_by_kind.items()}


# -- Puts each run's time series together with its events and confounds, and checks that their times agree.


_FEWEST_VOLUMES = 20
_MOST_VOLUMES = 3000  # The GLM holds matrices of volumes x volumes.
_MOST_MOVED_SHARE = 0.25
_LEAST_COVERED_SHARE = 0.55


class SeriesRun(NamedTuple):
    """A run that is ready to be read."""

    number: int
    source: Source
    sampling: Sampling
    design: Design
    trials: list[int]  # the places of its pictures among the session's trials
    confounds: Confounds | None


@dataclass(frozen=True)
class Series:
    """A session's time series: opened and timed, but not yet read."""

    files: Betas  # whose "trials" are volumes
    runs: list[SeriesRun]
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


def _moved_too_often(confounds: Confounds | None) -> bool:
    return confounds is not None and bool(confounds.is_moved.mean() > _MOST_MOVED_SHARE)


def _censored(volumes: int, confounds: Confounds | None) -> Mask:
    if confounds is None:
        return np.zeros(volumes, bool)
    if _moved_too_often(confounds):
        return confounds.is_unsteady
    return confounds.is_unsteady | confounds.is_moved


def _open_run(number: int, source: Source, rows: Sequence[Trial], confounds: Path | None, said: Handover) -> SeriesRun:
    """Makes a run's design from the session's `rows`."""
    volumes = source.trials
    if not _FEWEST_VOLUMES <= volumes <= _MOST_VOLUMES:
        raise InputError(
            "invalid_run_length",
            f"{source.path.name} has {counted(volumes, 'volume')}. A run is one file of {_FEWEST_VOLUMES} to "
            f"{_MOST_VOLUMES:,}.",
        )
    sampling = read_sampling(source.path, said.repetition_time)
    table = _confounds_of(source, confounds)
    trials = [row for row in rows if row.label]
    places = [place for place, trial in enumerate(trials) if trial.run == number]
    scanned = Scanned(source.path.name, volumes * sampling.repetition_time)
    design = Design(
        times=sampling.start_time + sampling.repetition_time * np.arange(volumes, dtype=np.float64),
        pictures=picture_events([trials[place] for place in places], scanned, said.shift_events),
        others=other_events(rows, number, said.shift_events),
        confounds=np.array(list(table.regressors.values()) if table else []).reshape(-1, volumes).T,
        censored=_censored(volumes, table),
    )
    return SeriesRun(number, source, sampling, design, places, table)


def _timing_notes(runs: Sequence[SeriesRun], said: Handover) -> list[str]:
    seconds = some(dict.fromkeys(f"{run.sampling.repetition_time:g} s" for run in runs))
    given = ", as you said" if said.repetition_time else ""
    notes = [f"Betas are fitted to the time series, which have a volume every {seconds}{given}."]
    notes += dict.fromkeys(note for run in runs for note in run.sampling.notes)
    if said.shift_events:
        notes.append(f"The events were moved {earlier_or_later(said.shift_events)}, as you asked.")
    covered = max(run.design.pictures.onsets.max() / run.design.times[-1] for run in runs)
    if covered < _LEAST_COVERED_SHARE:
        notes.append(f"All pictures come in the first {covered:.0%} of their run. Are the onsets in seconds?")
    return notes


def _model_notes(runs: Sequence[SeriesRun]) -> list[str]:
    notes = []
    if kinds := sorted({kind for run in runs for kind in run.design.others}):
        notes.append(f"Modelled, and not stored as trials: {some(kinds, 13)}.")
    if restless := [run.number for run in runs if _moved_too_often(run.confounds)]:
        notes.append(f"In {numbered('run', restless)}, too many volumes are motion outliers to leave them out.")
    first = runs[0].source.path
    if "task" in entities(first) and not is_preprocessed(first) and "desc" not in entities(first):
        notes.append("The files are named as raw data. They must be corrected for motion, and aligned, beforehand.")
    return notes


def _pairing_notes(paths: Mapping[int, Path], rows: Sequence[Trial]) -> list[str]:
    table_of = {row.run: row.row.sheet.path.name for row in rows if row.row}
    with_pictures = {row.run for row in rows if row.label}
    notes = []
    for run, path in paths.items():
        fate = "" if run in with_pictures else " It shows no picture, and was left out."
        notes.append(f"Run {run}: {path.name} went with {table_of[run]}.{fate}")
    return notes


def _refuse_empty_tables(paths: Sequence[Path], rows: Sequence[Trial]) -> None:
    with_rows = {row.row.sheet.path for row in rows if row.row}
    if empty := [path.name for path in paths if path not in with_rows]:
        raise InputError("missing_events", f"{some(empty)} has no events. Leave that run's files out.")


def open_series(handover: Handover, files: Betas, rows: Sequence[Trial]) -> Series:
    """Pairs the opened `files` with the runs of the events' `rows`, and with the handover's confounds."""
    _refuse_empty_tables(handover.trials, rows)
    source_of = {source.path: source for source in files.sources}
    paths = files_by_run(list(source_of), rows, handover.in_order, "time series")
    confounds = files_by_run(handover.confounds, rows, handover.in_order, "confounds")
    runs = []
    for number in dict.fromkeys(row.run or 0 for row in rows if row.label):
        runs.append(_open_run(number, source_of[paths[number]], rows, confounds.get(number), handover))
    notes = [*_timing_notes(runs, handover), *_model_notes(runs), *_pairing_notes(paths, rows)]
    return Series(files, runs, handover.shift_events, notes)


# -- Reads a session's time series through the mask, a run at a time, and has the GLM fit them.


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
        raise InputError(
            "incomplete_file", f"{source.path.name} ends in a volume of zeros. It may still be being copied."
        )
    is_usable = np.isfinite(values[:, :wanted]).any(1) & ~run.design.censored
    if is_usable.sum() < _FEWEST_USABLE_VOLUMES or not (values[1:, :wanted] != values[0, :wanted]).any():
        raise InputError(
            "no_data_in_mask", f"{source.path.name} has too little data inside the mask. Does the mask fit this scan?"
        )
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
            raise InputError(
                "duplicate_series",
                f"{names} hold the same time series. One of them stands in for a run that is missing.",
            )
        runs.append(clean_run(run.design, values))
    return runs


def fit_runs(series: Series, runs: list[Run], progress: Progress) -> tuple[Matrix, Fitting]:
    """Fits the `runs` that were read. Gives the betas, as the session's trials x voxels, and how they were made."""
    wanted = len(series.files.columns)
    checking, estimating = progress.split(1, 9)
    checking("Checking the timing")
    if glm.onsets_count_volumes(runs, wanted):
        raise InputError(
            "onsets_in_volumes",
            "The onsets fit the time series far better as numbers of volumes. They must be in seconds.",
        )
    samplings = [run.sampling for run in series.runs]
    slack = max(0 if each.is_slice_time_corrected else each.repetition_time / 2 for each in samplings)
    timing = glm.check_timing(runs, wanted, early_slack=slack)
    fit = glm.fit_betas(runs, wanted, estimating.prefixed("Fitting betas: "))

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
