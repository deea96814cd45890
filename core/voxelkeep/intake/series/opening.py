"""Puts each run's time series together with its events and confounds, and checks that their times agree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voxelkeep import wording
from voxelkeep.errors import InputError
from voxelkeep.glm.runs import Design, Mask
from voxelkeep.handover import Handover
from voxelkeep.intake.betas.assemble import Betas
from voxelkeep.intake.betas.source import Source
from voxelkeep.intake.files import some
from voxelkeep.intake.pairing import files_by_run
from voxelkeep.intake.series.events import Scanned, other_events, picture_events
from voxelkeep.intake.series.names import entities, is_preprocessed
from voxelkeep.intake.series.sampling import Sampling, read_sampling
from voxelkeep.intake.tables.confounds import Confounds, read_confounds
from voxelkeep.intake.tables.trial_rows import Trial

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
            f"{path.name} has {confounds.volumes:,} rows, but {source.path.name} has {source.trials:,} volumes. They "
            "are of different runs, or volumes were cut from only one of them."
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
            f"{source.path.name} has {wording.counted(volumes, 'volume')}. A run is one file of {_FEWEST_VOLUMES} to "
            f"{_MOST_VOLUMES:,}."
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
        notes.append(f"The events were moved {wording.earlier_or_later(said.shift_events)}, as you asked.")
    covered = max(run.design.pictures.onsets.max() / run.design.times[-1] for run in runs)
    if covered < _LEAST_COVERED_SHARE:
        notes.append(f"All pictures come in the first {covered:.0%} of their run. Are the onsets in seconds?")
    return notes


def _model_notes(runs: Sequence[SeriesRun]) -> list[str]:
    notes = []
    if kinds := sorted({kind for run in runs for kind in run.design.others}):
        notes.append(f"Modelled, and not stored as trials: {some(kinds, 13)}.")
    if restless := [run.number for run in runs if _moved_too_often(run.confounds)]:
        notes.append(f"In {wording.numbered('run', restless)}, too many volumes are motion outliers to leave them out.")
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
        raise InputError(f"{some(empty)} has no events. Leave that run's files out.")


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
