"""Reads a handed-over session whole, or refuses it. Nothing is written here."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from voxelkeep.errors import InputError
from voxelkeep.handover import Columns, Handover
from voxelkeep.intake.betas.assemble import Betas, open_betas
from voxelkeep.intake.betas.source import Matrix
from voxelkeep.intake.file_roles import betas_in
from voxelkeep.intake.files import in_run_order, reading, some
from voxelkeep.intake.masks import read_atlas
from voxelkeep.intake.naming import Named, read_names
from voxelkeep.intake.space import VoxelSpace
from voxelkeep.intake.stimuli import Picture, Stimuli
from voxelkeep.intake.tables.forms import Form
from voxelkeep.intake.tables.motion import MotionByRun, read_motion
from voxelkeep.intake.tables.trial_rows import Trial
from voxelkeep.intake.tables.trials import TrialTable, read_trial_table, without_dead_runs
from voxelkeep.progress import SILENT, Progress


@dataclass(frozen=True)
class OpenedSession:
    """Files that fit together, before the slow part of reading them."""

    table: TrialTable
    betas: Betas
    form: Form
    trials: list[Trial]
    images: list[str | None]  # for each trial, the name of its picture
    motion: MotionByRun
    notes: list[str]


@dataclass(frozen=True)
class CheckedSession:
    """A session that has been read whole, and is ready to be stored."""

    betas: Matrix  # trials x voxels
    space: VoxelSpace
    trials: list[Trial]
    pictures: list[Picture | None]  # one for each trial
    motion: MotionByRun
    scan_date: date | None
    stated_session: int | None  # the session that the table says it is, if it says so
    named: Named  # the subjects and sessions in the files' names
    notes: list[str]
    sources: list[tuple[str, str]]  # each file's name and SHA-256


def beta_files(given: Sequence[Path]) -> list[Path]:
    """Lists the files of betas in the order of their runs. A folder stands for the betas in it."""
    paths = []
    for path in given:
        if path.is_dir():
            paths += betas_in(path)
        else:
            paths.append(path)
    if not paths:
        raise InputError(f"There are no betas in {given[0]}.")
    return in_run_order(paths)


def _choose_voxels(handover: Handover, known: VoxelSpace | None) -> tuple[VoxelSpace | None, str]:
    """Gives the mask's voxels or else the subject's, and what messages call the one that they came from."""
    if not handover.mask:
        return known, f"subject {handover.subject}"
    atlas = read_atlas(handover.mask)
    space = atlas.select(handover.labels)
    _refuse_other_voxels(space, known, handover, f"The mask {atlas.title}")
    return space, f"the mask {atlas.title}"


def _refuse_other_voxels(space: VoxelSpace, known: VoxelSpace | None, handover: Handover, chooser: str) -> None:
    if not known or space.same_as(known):
        return
    known_text = str(known)
    if known_text == str(space):  # As many voxels of the same grid.
        known_text = f"other ones: {known_text}"
    raise InputError(
        f"{chooser} selects {space}, but subject {handover.subject} has {known_text}. "
        "A subject's voxels are fixed by their first session."
    )


def _with_runs(trials: list[Trial], betas: Betas) -> list[Trial]:
    """Gives every trial a run. Files of betas are runs; where the table has runs too, the two must agree."""
    has_a_file_a_trial = len(betas.sources) == len(trials)
    covers_other_sessions = betas.trials != len(trials)
    if has_a_file_a_trial or covers_other_sessions:
        return [replace(trial, run=1 if trial.run is None else trial.run) for trial in trials]

    rows_by_run = Counter(trial.run for trial in trials)
    if set(rows_by_run) == {None}:
        runs = []
        for number, source in enumerate(betas.sources, 1):
            runs += [number] * source.trials
        return [replace(trial, run=run) for trial, run in zip(trials, runs, strict=True)]

    if len(rows_by_run) == len(betas.sources):
        for (run, rows), source in zip(rows_by_run.items(), betas.sources, strict=True):
            if rows != source.trials:
                raise InputError(
                    f"{source.path.name} has {source.trials} trials, but run {run} has {rows} rows. "
                    "Are the files in the order of the runs?"
                )
    return [replace(trial, run=trial.run or 0) for trial in trials]


def _image_names(trials: Sequence[Trial], stimuli: Stimuli, skip_missing: bool) -> list[str | None]:
    """Finds each trial's picture. Some may be missing with `skip_missing`, but never all."""
    labels = dict.fromkeys(trial.label for trial in trials if trial.label)
    names_by_label = {label: stimuli.find(label) for label in labels}
    missing = [label for label, name in names_by_label.items() if name is None]
    has_any = len(missing) < len(labels)
    if missing and not (skip_missing and has_any):
        message = (
            f"{len(missing):,} of the table's {len(labels):,} images are not in {stimuli.path}: {some(missing)}. "
            f"It holds {len(stimuli.names):,} images, such as {some(stimuli.names[:2]) or 'none'}."
        )
        if has_any:
            message += " Add them, or skip their trials (--skip-missing-images)."
        raise InputError(message)
    return [names_by_label.get(trial.label) for trial in trials]


def _date_note(table: TrialTable, handover: Handover) -> str:
    if not table.date_text or table.scan_date or handover.scan_date:
        return ""
    return (
        f"The table's date '{table.date_text}' can be read in several ways, and was not used. Give it as "
        "YYYY-MM-DD (--date)."
    )


def _skipped_note(trials: Sequence[Trial], images: Sequence[str | None]) -> str:
    skipped = [trial for trial, image in zip(trials, images, strict=True) if trial.label and image is None]
    if not skipped:
        return ""
    return f"{len(skipped):,} of {len(trials):,} trials have no image file, and are not learned or scored."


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
    table = read_trial_table(in_run_order(handover.trials), handover.number, handover.columns, remembered)
    space, space_name = _choose_voxels(handover, known)

    paths = beta_files(handover.betas)
    betas = open_betas(
        paths,
        trial_counts={form.betas for form in table.forms},
        space=space,
        space_name=space_name,
        progress=progress,
        array=handover.array,
        layout=handover.layout,
        labels=() if handover.mask else handover.labels,  # Without a mask, they name regions in the betas' file.
    )
    _refuse_other_voxels(betas.space, known, handover, "The choice of regions")

    betas_name = paths[0].name if len(paths) == 1 else f"The set of {len(paths)} files"
    form = table.form_for(betas.trials, betas_name)
    trials = without_dead_runs(_with_runs(form.trials, betas))
    images = _image_names(trials, stimuli, handover.skip_missing_images)
    runs = list(dict.fromkeys(trial.run or 0 for trial in trials))
    motion = read_motion(in_run_order(handover.confounds), runs)

    notes = [form.note, *betas.describe(), _date_note(table, handover), _skipped_note(trials, images)]
    return OpenedSession(
        table=table,
        betas=betas,
        form=form,
        trials=trials,
        images=images,
        motion=motion,
        notes=[note for note in notes if note],
    )


def _source_hashes(handover: Handover) -> list[tuple[str, str]]:
    """Gives the name and SHA-256 of each file that was handed over."""
    paths = [*beta_files(handover.betas), *handover.trials, *handover.mask, *handover.confounds]
    hashes = []
    for path in dict.fromkeys(paths):
        with reading(path), path.open("rb") as stream:
            hashes.append((path.name, hashlib.file_digest(stream, "sha256").hexdigest()))
    return hashes


def read_session(
    handover: Handover,
    stimuli: Stimuli,
    known: VoxelSpace | None = None,
    remembered: Sequence[Columns] = (),
    progress: Progress = SILENT,
) -> CheckedSession:
    """Opens a session as `open_session` does, then reads its betas and pictures and hashes its files."""
    progress("Reading the trial table", 0)
    opened = open_session(handover, stimuli, known, remembered, progress.part(0.05, 0.7))
    session_rows = opened.form.of_all.session_rows if opened.form.of_all else None
    image_names = [name for name in dict.fromkeys(opened.images) if name]

    with ThreadPoolExecutor(1) as background:
        hashes = background.submit(_source_hashes, handover)
        betas = opened.betas.read(session_rows)
        pictures = stimuli.pictures(image_names, progress.part(0.7, 1))

    return CheckedSession(
        betas=betas,
        space=opened.betas.space,
        trials=opened.trials,
        pictures=[pictures[name] if name else None for name in opened.images],
        motion=opened.motion,
        scan_date=handover.scan_date or opened.table.scan_date,
        stated_session=opened.table.stated_session,
        named=read_names([*beta_files(handover.betas), *handover.trials, *handover.confounds]),
        notes=opened.notes,
        sources=hashes.result(),
    )
