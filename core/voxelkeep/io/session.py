"""Reads a handed-over session whole, or refuses it. Nothing is written here."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import NamedTuple

from voxelkeep.errors import Fix, InputError
from voxelkeep.handover import Columns, Handover, Layout
from voxelkeep.io.betas.reading import Betas, grid_of, open_betas, open_time_series
from voxelkeep.io.betas.source import Matrix
from voxelkeep.io.file_roles import betas_in
from voxelkeep.io.files import MOST_TRIALS, reading
from voxelkeep.io.masks import Atlas, geometry_of, on_grid, read_atlas
from voxelkeep.io.naming import Named, is_time_series, read_names
from voxelkeep.io.pairing import Pairing, files_by_run, pair_betas, pair_one_of_all_sessions, refuse_other_files
from voxelkeep.io.provenance import Fitting
from voxelkeep.io.series import Series, fit_runs, open_series, read_runs, refuse_doubled_trials, sidecars_of
from voxelkeep.io.space import Indices, VoxelSpace
from voxelkeep.io.stimuli import NsdFile, Picture, Stimuli, find_pictures, label_of_id, refuse_missing
from voxelkeep.io.tables.confounds import MotionByRun, read_confounds
from voxelkeep.io.tables.rows import Form, Trial
from voxelkeep.io.tables.trials import TrialTable, read_trial_table, without_dead_runs
from voxelkeep.progress import SILENT, Progress


@dataclass(frozen=True)
class OpenedSession:
    """Files that fit together, before the slow part of reading them."""

    table: TrialTable
    betas: Betas  # or the files of the time series
    series: Series | None
    rows: list[int]  # for each trial, the place of its beta
    trials: list[Trial]
    images: list[str | None]  # for each trial, the name of its picture
    motion: MotionByRun
    notes: list[str]
    fixes_by_note: dict[str, tuple[Fix, ...]]


@dataclass(frozen=True)
class CheckedSession:
    """A session that has been read whole, and is ready to be stored."""

    betas: Matrix  # trials x voxels
    space: VoxelSpace
    places: Indices | None  # of the space's grid, if a CIFTI file says them
    trials: list[Trial]
    pictures: list[Picture | None]  # one for each trial
    motion: MotionByRun
    scan_date: date | None
    stated_session: int | None  # the session that the table says it is, if it says so
    named: Named  # the subjects and sessions in the files' names
    notes: list[str]
    fixes_by_note: dict[str, tuple[Fix, ...]]
    sources: list[tuple[str, str]]  # each file's name and SHA-256
    fitting: Fitting | None
    geometry: bytes | None  # a `Geometry`, if the files say any of it


class _Data(NamedTuple):
    """A session's betas or time series, paired with its trials."""

    files: Betas
    series: Series | None
    rows: list[int]
    trials: list[Trial]
    motion: MotionByRun
    notes: list[str]


def beta_files(given: Sequence[Path]) -> list[Path]:
    """Lists the files of betas. A folder stands for the betas in it."""
    paths = []
    for path in given:
        if path.is_dir():
            paths += betas_in(path)
        else:
            paths.append(path)
    if not paths:
        raise InputError("no_betas", f"There are no betas in {given[0]}.")
    return paths


def data_files(handover: Handover) -> list[Path]:
    """Lists the files of time series, or else of betas."""
    return list(handover.bold) or beta_files(handover.betas)


def _is_on_another_grid(atlas: Atlas, known: VoxelSpace | None) -> bool:
    if known is None or atlas.grid.affine is None or known.grid.affine is None:
        return False
    return not atlas.grid.matches(known.grid)


def choose_voxels(handover: Handover, known: VoxelSpace | None) -> tuple[VoxelSpace | None, str]:
    """Gives the mask's voxels or else the subject's, and what messages call the one that they came from.

    A subject's mask may come again with each session. What was said about it the first time need not be.
    """
    if not handover.mask:
        return known, f"subject {handover.subject}"
    atlas = read_atlas(handover.mask)
    name = f"the mask {atlas.title}"
    if handover.resample_mask or _is_on_another_grid(atlas, known):
        atlas = on_grid(atlas, known.grid if known else grid_of(data_files(handover), handover.array))
    if known and handover.threshold is None and atlas.gives(known):
        return known, name
    space = atlas.select(handover.labels, handover.threshold)
    _refuse_other_voxels(space, known, handover, f"The mask {atlas.title}")
    return space, name


def _refuse_other_voxels(space: VoxelSpace, known: VoxelSpace | None, handover: Handover, chooser: str) -> None:
    if not known or space.same_as(known):
        return
    known_text = str(known)
    if known_text == str(space):  # As many voxels of the same grid.
        known_text = f"other ones: {known_text}"
    raise InputError(
        "voxels_fixed",
        f"{chooser} selects {space}, but subject {handover.subject} has {known_text}. "
        "A subject's voxels are fixed by their first session, until their mask is changed.",
        Fix("set_mask"),
    )


def _with_runs(trials: list[Trial], betas: Betas, pairing: Pairing) -> list[Trial]:
    """Gives every trial a run. Files of betas may be runs; where the table has runs too, the two must agree."""
    if not pairing.has_a_file_a_run:
        has_runs = any(trial.run is not None for trial in trials)
        return [replace(trial, run=(trial.run or 0) if has_runs else 1) for trial in trials]

    file_of_beta = [place for place, source in enumerate(betas.sources) for _ in range(source.trials)]
    files = [file_of_beta[row] for row in pairing.rows]
    rows_by_run = Counter(trial.run for trial in trials)
    if set(rows_by_run) == {None}:
        return [replace(trial, run=file + 1) for trial, file in zip(trials, files, strict=True)]

    if len(rows_by_run) == len(betas.sources):
        for (run, rows), file in zip(rows_by_run.items(), dict.fromkeys(files), strict=True):
            source = betas.sources[file]
            if rows != source.trials:
                raise InputError(
                    "run_length_mismatch",
                    f"{source.path.name} has {source.trials} trials, but run {run} has {rows} rows. "
                    "Are the files in the order of the runs?",
                )
    return [replace(trial, run=trial.run or 0) for trial in trials]


def _with_ids_as_labels(table: TrialTable, stimuli: Stimuli) -> TrialTable:
    """Turns ids into labels, if the table was said to give places among the pictures."""
    if table.ids_from is None:
        return table
    ids = {trial.label for form in table.forms for trial in form.trials if trial.label}
    labels = {"": ""} | {own: label_of_id(own, table.ids_from, stimuli) for own in ids}
    forms = []
    for form in table.forms:
        forms.append(replace(form, trials=[replace(trial, label=labels[trial.label]) for trial in form.trials]))
    return replace(table, forms=forms)


def _with_form_of_found_pictures(table: TrialTable, names: dict[str, str | None]) -> TrialTable:
    """Adds the form in which the rows without a picture have no betas, unless another form has its length."""
    usual = table.forms[0]
    found = [trial for trial in usual.trials if names[trial.label]]
    if not found or any(form.betas == len(found) for form in table.forms):
        return table
    note = f"{usual.note} {usual.betas - len(found):,} rows without an image file have no betas, and were dropped."
    return replace(table, forms=[*table.forms, Form(found, note.strip())])


def _ids_note(table: TrialTable, names: dict[str, str | None], stimuli: Stimuli) -> str:
    if table.ids_from is not None:
        return f"The table's ids were read as places among the pictures, counted from {table.ids_from}."
    if isinstance(stimuli, NsdFile) and all(label.isdecimal() for label in names):
        return "The table's ids were read as counting from 1. If they count from 0, say so."
    return ""


def _date_note(table: TrialTable, handover: Handover) -> str:
    if not table.date_text or table.scan_date or handover.scan_date:
        return ""
    return f"The table's date '{table.date_text}' can be read in several ways, and was not used. Give it as YYYY-MM-DD."


def _skipped_note(trials: Sequence[Trial], images: Sequence[str | None]) -> str:
    skipped = [trial for trial, image in zip(trials, images, strict=True) if trial.label and image is None]
    if not skipped:
        return ""
    return f"{len(skipped):,} of {len(trials):,} trials have no image file, and are not learned or scored."


def _pair(table: TrialTable, betas: Betas, in_order: bool) -> tuple[Form, Pairing]:
    """Chooses the form of the table that has as many rows as there are betas, and pairs the two."""
    sources = betas.sources
    if not in_order and all(form.betas != betas.trials for form in table.forms):
        refuse_other_files(sources, table.forms[0].trials)  # That is a better reason than their lengths.
        if is_time_series(sources[0].path):
            raise InputError(
                "series_as_betas",
                f"{sources[0].path.name} is a time series, and not betas. Hand it over as one.",
                Fix("bold"),
            )
    betas_name = sources[0].path.name if len(sources) == 1 else f"The set of {len(sources):,} files"
    form = table.form_for(betas.trials, betas_name)
    if form.of_all:
        return form, pair_one_of_all_sessions(sources, form.trials, form.of_all.session_rows)
    return form, pair_betas(sources, form.trials, in_order)


def _open_betas(handover: Handover, table: TrialTable, known: VoxelSpace | None, progress: Progress) -> _Data:
    space, space_name = choose_voxels(handover, known)
    betas = open_betas(
        beta_files(handover.betas),
        trial_counts={form.betas for form in table.forms},
        space=space,
        space_name=space_name,
        progress=progress,
        array=handover.array,
        layout=handover.layout,
        labels=() if handover.mask else handover.labels,  # Without a mask, they name regions in the betas' file.
        in_order=handover.in_order,
    )
    _refuse_other_voxels(betas.space, known, handover, "The choice of regions")

    form, pairing = _pair(table, betas, handover.in_order)
    trials = _with_runs(form.trials, betas, pairing)
    confounds = files_by_run(handover.confounds, trials, handover.in_order, "confounds")
    motion = {run: read_confounds(path).motion for run, path in confounds.items()}
    return _Data(betas, None, pairing.rows, trials, motion, [form.note, *betas.describe(), *pairing.notes])


def _open_series(handover: Handover, table: TrialTable, known: VoxelSpace | None, progress: Progress) -> _Data:
    if handover.labels and not handover.mask:
        raise InputError("mask_needed", "Regions are chosen from a mask, and none was given.")
    space, space_name = choose_voxels(handover, known)
    files = open_time_series(handover.bold, space, space_name, progress, handover.in_order)
    if all(row.run is None for row in table.rows):
        rows = [replace(row, run=1) for row in table.rows]
    else:
        rows = [replace(row, run=row.run or 0) for row in table.rows if row.label or row.run is not None]
    trials = [row for row in rows if row.label]
    if not table.has_chosen_rows:
        refuse_doubled_trials(trials)
    series = open_series(handover, files, rows)
    motion = {run.number: run.confounds.motion for run in series.runs if run.confounds}
    return _Data(files, series, list(range(len(trials))), trials, motion, series.notes)


def open_session(
    handover: Handover,
    stimuli: Stimuli,
    known: VoxelSpace | None = None,
    remembered: Sequence[Columns] = (),
    progress: Progress = SILENT,
) -> OpenedSession:
    """Checks that a session's table, mask, betas and images fit together.

    `known` is the subject's voxels, if a session has fixed them. `remembered` is the study's mappings of columns.
    """
    table = read_trial_table(handover.trials, handover.number, handover.columns, remembered, handover.in_order)
    table = _with_ids_as_labels(table, stimuli)
    names = find_pictures((trial.label for trial in table.forms[0].trials), stimuli, table.ids_from is not None)
    if handover.skip_missing_images:
        table = _with_form_of_found_pictures(table, names)
    open_data = _open_series if handover.bold else _open_betas
    data = open_data(handover, table, known, progress)

    trials = without_dead_runs(data.trials)
    names = {trial.label: names[trial.label] for trial in trials if trial.label}
    refuse_missing(names, stimuli, may_skip=handover.skip_missing_images)
    images = [names.get(trial.label) for trial in trials]

    ids_note = _ids_note(table, names, stimuli)
    date_note = _date_note(table, handover)
    fixes_by_note: dict[str, tuple[Fix, ...]] = {}
    if ids_note and table.ids_from is None:
        fixes_by_note[ids_note] = (Fix("ids_from", 0),)
    if date_note:
        fixes_by_note[date_note] = (Fix("scan_date"),)

    notes = [*table.notes, ids_note, *data.notes]
    if handover.mask and handover.resample_mask:
        notes.append("The mask was put onto the data's grid, by its nearest voxels.")
    notes += [date_note, _skipped_note(trials, images)]
    return OpenedSession(
        table=table,
        betas=data.files,
        series=data.series,
        rows=data.rows,
        trials=trials,
        images=images,
        motion=data.motion,
        notes=[note for note in notes if note],
        fixes_by_note=fixes_by_note,
    )


def _source_hashes(handover: Handover) -> list[tuple[str, str]]:
    """Gives the name and SHA-256 of each file that was handed over."""
    sidecars = [sidecar for path in handover.bold for sidecar in sidecars_of(path)]
    paths = [*data_files(handover), *sidecars, *handover.trials, *handover.mask, *handover.confounds]
    hashes = []
    for path in dict.fromkeys(paths):
        with reading(path), path.open("rb") as stream:
            hashes.append((path.name, hashlib.file_digest(stream, "sha256").hexdigest()))
    return hashes


def _betas_of(opened: OpenedSession, progress: Progress) -> tuple[Matrix, Fitting | None]:
    """Reads the betas, or fits them to the time series."""
    if opened.series is None:
        return opened.betas.read(opened.rows), None
    return fit_runs(opened.series, read_runs(opened.series), progress)


def read_session(
    handover: Handover,
    stimuli: Stimuli,
    known: VoxelSpace | None = None,
    remembered: Sequence[Columns] = (),
    progress: Progress = SILENT,
) -> CheckedSession:
    """Opens a session as `open_session` does, then reads or fits its betas, reads its pictures and hashes its files."""
    weights = (1, 5, 8, 6) if handover.bold else (1, 13, 0, 6)
    reading_table, reading_data, fitting_betas, reading_images = progress.split(*weights)
    reading_table("Reading the trial table")
    opened = open_session(handover, stimuli, known, remembered, reading_data)
    image_names = [name for name in dict.fromkeys(opened.images) if name]

    with ThreadPoolExecutor(1) as background:
        hashes = background.submit(_source_hashes, handover)
        betas, fitting = _betas_of(opened, fitting_betas)
        pictures = stimuli.pictures(image_names, reading_images)

    return CheckedSession(
        betas=betas,
        space=opened.betas.space,
        places=opened.betas.places,
        trials=opened.trials,
        pictures=[pictures[name] if name else None for name in opened.images],
        motion=opened.motion,
        scan_date=handover.scan_date or opened.table.scan_date,
        stated_session=opened.table.stated_session,
        named=read_names([*data_files(handover), *handover.trials, *handover.confounds]),
        notes=opened.notes,
        fixes_by_note=opened.fixes_by_note,
        sources=hashes.result(),
        fitting=fitting,
        geometry=geometry_of(opened.betas.sources[0], handover.mask, opened.betas.space).to_bytes(),
    )


# -- Betas that come without a table, such as imagery or a blind test.


def read_unlabelled(
    paths: Sequence[Path], space: VoxelSpace, subject: str, array: str | None, layout: Layout | None, progress: Progress
) -> Matrix:
    """Reads the betas at a subject's voxels, as trials x voxels."""
    any_count = range(MOST_TRIALS + 1)
    betas = open_betas(
        beta_files(paths),
        trial_counts=any_count,
        space=space,
        space_name=f"subject {subject}",
        progress=progress,
        array=array,
        layout=layout,
    )
    return betas.read()
