"""Reads all the files of one session and checks them against each other. Nothing is written here."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np

from voxelkeep import glm
from voxelkeep.errors import Fix, InputError
from voxelkeep.handover import Choices, Handover, Layout, TrCorrection
from voxelkeep.io.betas.reading import ANY_COUNT, Betas, grid_of, open_betas, open_time_series
from voxelkeep.io.betas.source import Matrix
from voxelkeep.io.bids import sidecars_of
from voxelkeep.io.events import refuse_doubled_trials
from voxelkeep.io.file_roles import is_time_series
from voxelkeep.io.files import reading
from voxelkeep.io.masks import geometry_of, read_atlas, resample_atlas
from voxelkeep.io.naming import NamedIds, ids_in_names
from voxelkeep.io.pairing import Pairing, files_by_run, pair_betas, pair_one_of_all_sessions, refuse_other_files
from voxelkeep.io.provenance import GlmRecord
from voxelkeep.io.scan_summary import ScanSummary, summarise_motion
from voxelkeep.io.series import SessionSeries, fit_series, inheriting_runs, open_series, runs_for_glm
from voxelkeep.io.session_files import beta_files
from voxelkeep.io.space import Affine, Indices, VoxelSpace
from voxelkeep.io.stimuli import NsdFile, Stimuli, StimulusImage, find_images, label_of_id, refuse_missing
from voxelkeep.io.tables.confounds import Confounds, MotionByRun, read_confounds
from voxelkeep.io.tables.rows import FEEDBACK, Trial
from voxelkeep.io.tables.trials import RowSet, TrialTable, clear_unrecorded_responses, read_trial_table
from voxelkeep.progress import SILENT, Progress
from voxelkeep.text import some

_NO_CHOICES = Choices()
_MIN_RESPONSIVE_VOXELS = 10


@dataclass(frozen=True)
class OpenedSession:
    """A session whose files fit together. The slow part, reading the betas and images, is still to come."""

    table: TrialTable
    betas: Betas  # or the files of the time series
    series: SessionSeries | None
    rows: list[int]  # for each trial, the index of its beta
    trials: list[Trial]
    confounds: dict[int, Confounds]  # by run
    notes: list[str]
    image_names: list[str | None] = field(default_factory=list)  # for each trial, the name of its image
    fixes_by_note: dict[str, tuple[Fix, ...]] = field(default_factory=dict)

    @property
    def omissions(self) -> list[str]:
        """The trials and runs that the table lists, and that were not scanned."""
        return self.series.omissions if self.series else []


@dataclass(frozen=True)
class CheckedSession:
    """A session that has been read whole, and is ready to be stored."""

    betas: Matrix  # trials x voxels
    space: VoxelSpace
    places: Indices | None  # the CIFTI ids of the space's grid, if the files have them
    cifti_affine: Affine | None  # of their volume structures
    trials: list[Trial]
    images: list[StimulusImage | None]  # one for each trial
    motion: MotionByRun
    scan_date: date | None
    stated_session: int | None  # the session that the table says it is, if it says so
    named: NamedIds  # the subjects and sessions in the files' names
    notes: list[str]
    fixes_by_note: dict[str, tuple[Fix, ...]]
    omissions: list[str]
    tr_corrections: list[TrCorrection]
    sources: list[tuple[str, str]]  # each file's name and SHA-256
    fitting: GlmRecord | None
    summary: ScanSummary
    geometry: bytes | None  # a serialised `Geometry`, if any of it is known


def _data_files(handover: Handover) -> list[Path]:
    """Lists the files of time series, or else of betas."""
    return list(handover.bold) or beta_files(handover.betas)


def named_ids(handover: Handover) -> NamedIds:
    """Reads the subjects and sessions that the names of a session's files and folders state."""
    return ids_in_names([*_data_files(handover), *handover.trials, *handover.confounds])


def choose_voxels(handover: Handover, known: VoxelSpace | None) -> tuple[VoxelSpace | None, str]:
    """Returns the mask's voxels, or else the subject's `known` voxels, with a name for them in messages.

    The same mask may come again with each session, and its threshold and resampling need not be asked for again.
    """
    if not handover.mask:
        return known, f"subject {handover.subject}"
    atlas = read_atlas(handover.mask)
    name = f"the mask {atlas.title}"
    has_affines = known is not None and all(
        each.is_volume and each.affine is not None for each in (known.grid, atlas.grid)
    )
    if handover.resample_mask or has_affines:  # An atlas that is on the grid already stays as it is.
        atlas = resample_atlas(atlas, known.grid if known else grid_of(_data_files(handover), handover.array))
    if known and handover.threshold is None and atlas.can_select(known):
        return known, name
    space = atlas.select(handover.labels, handover.threshold)
    _refuse_other_voxels(space, known, handover, f"The mask {atlas.title}")
    return replace(space, is_fixed=known is not None), name


def _refuse_other_voxels(space: VoxelSpace, known: VoxelSpace | None, handover: Handover, selected_by: str) -> None:
    if not known or space.same_as(known):
        return
    known_text = str(known)
    if known_text == str(space):  # Both have the same number of voxels, on the same grid.
        known_text = f"different voxels: {known_text}"
    raise InputError(
        "voxels_fixed",
        f"{selected_by} selects {space}, but subject {handover.subject} has {known_text}. "
        "A subject's voxels are fixed by their first session, until their mask is changed.",
        Fix("set_mask"),
    )


def _with_runs(trials: list[Trial], betas: Betas, pairing: Pairing) -> list[Trial]:
    """Assigns a run to every trial. If there is a file of betas for each run, it must agree with the table's runs."""
    if not pairing.is_file_per_run:
        has_runs = any(trial.run is not None for trial in trials)
        return [replace(trial, run=(trial.run or 0) if has_runs else 1) for trial in trials]

    file_of_beta = [index for index, source in enumerate(betas.sources) for _ in range(source.trials)]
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
    """Turns the table's ids into image labels, if the operator said that they are indices into the images."""
    if table.ids_from is None:
        return table
    ids = {trial.label for row_set in table.row_sets for trial in row_set.trials if trial.label}
    labels = {"": ""} | {own: label_of_id(own, table.ids_from, stimuli) for own in ids}
    row_sets = []
    for row_set in table.row_sets:
        trials = [replace(trial, label=labels[trial.label]) for trial in row_set.trials]
        row_sets.append(replace(row_set, trials=trials))
    return replace(table, row_sets=row_sets)


def _with_row_set_of_found_images(table: TrialTable, names: dict[str, str | None]) -> TrialTable:
    """Adds a row set without the rows whose image is missing, unless another row set has the same length."""
    usual = table.row_sets[0]
    found = [trial for trial in usual.trials if names[trial.label]]
    if not found or any(row_set.betas == len(found) for row_set in table.row_sets):
        return table
    note = f"{usual.note} {usual.betas - len(found):,} rows without an image file have no betas, and were dropped."
    return replace(table, row_sets=[*table.row_sets, RowSet(found, note.strip())])


def _with_notes(opened: OpenedSession, handover: Handover, stimuli: Stimuli) -> OpenedSession:
    """Adds notes on what was assumed or skipped, with the option that changes each assumption."""
    table = opened.table
    labels = [trial.label for trial in opened.trials if trial.label]
    notes = list(table.notes)
    fixes = dict(table.fixes_by_note)
    if table.ids_from is not None:
        notes.append(f"The table's ids were read as indices into the images, counted from {table.ids_from}.")
    elif isinstance(stimuli, NsdFile) and all(label.isdecimal() for label in labels):
        notes.append("The table's ids were read as counting from 1. If they count from 0, say so.")
        fixes[notes[-1]] = (Fix("ids_from", 0),)
    notes += filter(None, opened.notes)
    if handover.mask and handover.resample_mask:
        notes.append("The mask was resampled to the data's grid, by nearest neighbour.")
    if len(handover.mask) > 2:
        notes.append(f"The mask is the union of these files: {some((path.name for path in handover.mask), 12)}.")
    if table.date_text and not table.scan_date and not handover.scan_date:
        problem = f"The table's date '{table.date_text}' can be read in several ways, and was not used."
        notes.append(f"{problem} Give it as YYYY-MM-DD.")
        fixes[notes[-1]] = (Fix("scan_date"),)
    if skipped := len(labels) - sum(image is not None for image in opened.image_names):
        notes.append(
            f"{skipped:,} of {len(opened.trials):,} trials have no image file, so they are not used for training "
            "or scoring."
        )
    return replace(opened, notes=notes, fixes_by_note=fixes)


def _pair(table: TrialTable, betas: Betas, in_order: bool) -> tuple[RowSet, Pairing]:
    """Chooses the table's row set that has as many rows as there are betas, and pairs the two."""
    sources = betas.sources
    if not in_order and all(row_set.betas != betas.trials for row_set in table.row_sets):
        refuse_other_files(sources, table.row_sets[0].trials)  # Mismatched names explain more than counts do.
        if is_time_series(sources[0].path):
            raise InputError(
                "series_as_betas",
                f"{sources[0].path.name} is a time series, not a file of betas. Import it as a time series.",
                Fix("bold"),
            )
    betas_name = sources[0].path.name if len(sources) == 1 else f"The set of {len(sources):,} files"
    row_set = table.row_set_for(betas.trials, betas_name)
    if row_set.all_sessions:
        return row_set, pair_one_of_all_sessions(sources, row_set.trials, row_set.all_sessions.session_rows)
    return row_set, pair_betas(sources, row_set.trials, in_order)


def _open_betas(handover: Handover, table: TrialTable, known: VoxelSpace | None, progress: Progress) -> OpenedSession:
    space, space_name = choose_voxels(handover, known)
    betas = open_betas(
        beta_files(handover.betas),
        trial_counts={row_set.betas for row_set in table.row_sets},
        space=space,
        space_name=space_name,
        progress=progress,
        array=handover.array,
        layout=handover.layout,
        labels=() if handover.mask else handover.labels,  # Without a mask, they name regions in the betas' file.
        in_order=handover.in_order,
    )
    _refuse_other_voxels(betas.space, known, handover, "The choice of regions")

    row_set, pairing = _pair(table, betas, handover.in_order)
    trials = _with_runs(row_set.trials, betas, pairing)
    paths = files_by_run(handover.confounds, trials, handover.in_order, "confounds")
    confounds = {run: read_confounds(path) for run, path in paths.items()}
    notes = [row_set.note, *betas.describe(), *pairing.notes]
    return OpenedSession(table, betas, None, pairing.rows, trials, confounds, notes)


def _open_series(
    handover: Handover, table: TrialTable, known: VoxelSpace | None, remembered: Choices, progress: Progress
) -> OpenedSession:
    if handover.labels and not handover.mask:
        raise InputError("mask_needed", "Regions are chosen from a mask, and none was given.")
    space, space_name = choose_voxels(handover, known)
    files = open_time_series(handover.bold, space, space_name, progress, handover.in_order)
    if all(row.run is None for row in table.rows):
        rows = [replace(row, run=1) for row in table.rows]
    else:
        rows = [replace(row, run=row.run or 0) for row in table.rows if row.label or row.run is not None]
    if not table.has_chosen_rows:
        if any(row.label and row.optional != FEEDBACK for row in rows):
            rows = [replace(row, label="") if row.optional == FEEDBACK else row for row in rows]
        refuse_doubled_trials([row for row in rows if row.label])
    series = open_series(handover, files, table, rows, remembered)
    confounds = {run.number: run.confounds for run in series.runs if run.confounds}
    notes = [*series.notes, *files.describe()]
    if space is None and files.space.grid.is_volume:
        notes.append(
            f"There is no mask, so all {len(files.space):,} voxels are used, including those outside the brain."
        )
    return OpenedSession(table, files, series, list(range(len(series.trials))), series.trials, confounds, notes)


def _read_table(handover: Handover, remembered: Choices) -> TrialTable:
    """Reads the session's tables. One that several runs inherit is read once for each, unless it has them all."""
    read = partial(
        read_trial_table, number=handover.number_in_files, given=handover.columns, remembered=remembered.columns
    )
    if runs := inheriting_runs(handover):
        table = read([run.events for run in runs.values()], in_order=True, runs=list(runs))
        stated = {(row.run, row.stated_run) for row in table.rows if row.label}
        if len(stated) <= len(runs):
            return replace(table, run_names=[run.series for run in runs.values()])
    return read(handover.trials, in_order=handover.in_order)


def open_session(
    handover: Handover,
    stimuli: Stimuli,
    known: VoxelSpace | None = None,
    remembered: Choices = _NO_CHOICES,
    progress: Progress = SILENT,
) -> OpenedSession:
    """Checks that a session's table, mask, betas and images fit together. `choose_files` gives such a handover.

    `known` are the subject's voxels, if an earlier session has fixed them.
    """
    table = _with_ids_as_labels(_read_table(handover, remembered), stimuli)
    names = find_images((trial.label for trial in table.row_sets[0].trials), stimuli, table.ids_from is not None)
    if handover.skip_missing_images:
        table = _with_row_set_of_found_images(table, names)
    if handover.bold:
        opened = _open_series(handover, table, known, remembered, progress)
    else:
        opened = _open_betas(handover, table, known, progress)

    trials = clear_unrecorded_responses(opened.trials)
    names = {trial.label: names[trial.label] for trial in trials if trial.label}
    refuse_missing(names, stimuli, may_skip=handover.skip_missing_images)
    opened = replace(opened, trials=trials, image_names=[names.get(trial.label) for trial in trials])
    return _with_notes(opened, handover, stimuli)


def responsive_space(opened: OpenedSession, is_used: Sequence[bool]) -> VoxelSpace:
    """Keeps those of an opened session's voxels that respond in the trials that are marked."""
    marks = np.array(is_used)
    if not marks.any():
        raise InputError("no_responsive_voxels", "This session has only test trials, so it cannot choose the voxels.")
    if opened.series:
        z = glm.response_z_of_series((run, marks[indices]) for run, indices in runs_for_glm(opened.series))
    else:
        z = glm.response_z_of_betas(opened.betas.read(opened.rows)[marks])
    chosen = glm.responsive_voxels(z)
    if len(chosen) < _MIN_RESPONSIVE_VOXELS:
        raise InputError(
            "no_responsive_voxels",
            f"Only {len(chosen)} of {len(z):,} voxels respond to the images. The events may be mistimed, or the betas "
            "z-scored. Give a mask instead.",
            Fix("mask"),
        )
    return replace(opened.betas.space, indices=opened.betas.space.indices[chosen])


def _source_hashes(handover: Handover) -> list[tuple[str, str]]:
    """Returns the name and SHA-256 of each of the session's source files."""
    sidecars = [sidecar for path in handover.bold for sidecar in sidecars_of(path)]
    paths = [*_data_files(handover), *sidecars, *handover.trials, *handover.mask, *handover.confounds]
    hashes = []
    for path in dict.fromkeys(paths):
        with reading(path), path.open("rb") as stream:
            hashes.append((path.name, hashlib.file_digest(stream, "sha256").hexdigest()))
    return hashes


def read_session(
    handover: Handover,
    stimuli: Stimuli,
    known: VoxelSpace | None = None,
    remembered: Choices = _NO_CHOICES,
    progress: Progress = SILENT,
) -> CheckedSession:
    """Opens a session as `open_session` does, then reads or fits its betas, reads its images and hashes its files."""
    weights = (1, 5, 8, 6) if handover.bold else (1, 13, 0, 6)
    reading_table, reading_data, fitting_betas, reading_images = progress.split(*weights)
    reading_table("Reading the trial table")
    opened = open_session(handover, stimuli, known, remembered, reading_data)
    image_names = [name for name in dict.fromkeys(opened.image_names) if name]

    with ThreadPoolExecutor(1) as background:
        hashes = background.submit(_source_hashes, handover)
        if opened.series is None:
            betas, fitting = opened.betas.read(opened.rows), None
            summary = summarise_motion({run: own.displacement for run, own in opened.confounds.items()})
        else:
            betas, fitting, summary = fit_series(opened.series, fitting_betas)
        loaded = stimuli.load_many(image_names, reading_images)

    return CheckedSession(
        betas=betas,
        space=opened.betas.space,
        places=opened.betas.places,
        cifti_affine=opened.betas.sources[0].grid.affine if opened.betas.places is not None else None,
        trials=opened.trials,
        images=[loaded[name] if name else None for name in opened.image_names],
        motion={run: own.motion for run, own in opened.confounds.items()},
        scan_date=handover.scan_date or opened.table.scan_date,
        stated_session=opened.table.stated_session,
        named=named_ids(handover),
        notes=opened.notes,
        fixes_by_note=opened.fixes_by_note,
        omissions=opened.omissions,
        tr_corrections=opened.series.tr_corrections if opened.series else [],
        sources=hashes.result(),
        fitting=fitting,
        summary=summary,
        geometry=geometry_of(opened.betas.sources[0], handover.mask, opened.betas.space).to_bytes(),
    )


def read_unlabelled(
    paths: Sequence[Path], space: VoxelSpace, subject: str, array: str | None, layout: Layout | None, progress: Progress
) -> Matrix:
    """Reads betas that have no table, such as imagery or a blind test, at a subject's voxels."""
    return open_betas(beta_files(paths), ANY_COUNT, space, f"subject {subject}", progress, array, layout).read()
