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
from voxelkeep.intake.files import in_run_order, reading, some
from voxelkeep.intake.folders import betas_in
from voxelkeep.intake.masks import read_atlas
from voxelkeep.intake.space import VoxelSpace
from voxelkeep.intake.stimuli import Picture, Stimuli
from voxelkeep.intake.tables.motion import read_motion
from voxelkeep.intake.tables.trials import Form, Trial, TrialTable, read_trial_table, without_dead_runs
from voxelkeep.progress import SILENT, Progress


@dataclass(frozen=True)
class OpenedSession:
    """Files that fit together, before the slow part of reading them."""

    table: TrialTable
    betas: Betas
    form: Form
    trials: list[Trial]
    images: list[str | None]
    motion: dict[int, tuple[float, float]]
    notes: list[str]


@dataclass(frozen=True)
class CheckedSession:
    betas: Matrix
    space: VoxelSpace
    trials: list[Trial]
    pictures: list[Picture | None]
    motion: dict[int, tuple[float, float]]
    scan_date: date | None
    stated_session: int | None
    notes: list[str]
    sources: list[tuple[str, str]]  # each file's name and SHA-256


def beta_files(given: Sequence[Path]) -> list[Path]:
    paths = [file for path in given for file in (betas_in(path) if path.is_dir() else [path])]
    if not paths:
        raise InputError(f"There are no betas in {given[0]}.")
    return in_run_order(paths)


def _space(handover: Handover, known: VoxelSpace | None) -> tuple[VoxelSpace | None, str]:
    if not handover.mask:
        return known, f"subject {handover.subject}"
    atlas = read_atlas(handover.mask)
    space = atlas.select(handover.labels)
    _refuse_other_voxels(space, known, handover, f"The mask {atlas.title}")
    return space, f"the mask {atlas.title}"


def _refuse_other_voxels(space: VoxelSpace, known: VoxelSpace | None, handover: Handover, what: str) -> None:
    if known and not space.same_as(known):
        raise InputError(
            f"{what} selects {space}, but subject {handover.subject} has {'other ones: ' * (str(space) == str(known))}"
            f"{known}. A subject's voxels are fixed by their first session."
        )


def _with_runs(trials: list[Trial], betas: Betas) -> list[Trial]:
    """Files of betas are runs. Where the table has runs too, the two must agree."""
    if len(betas.parts) == len(trials) or betas.trials != len(trials):
        return [replace(trial, run=1 if trial.run is None else trial.run) for trial in trials]
    runs = Counter(trial.run for trial in trials)
    if set(runs) == {None}:
        numbers = [run for run, part in enumerate(betas.parts, 1) for _ in range(part.trials)]
        return [replace(trial, run=run) for trial, run in zip(trials, numbers, strict=True)]
    if len(runs) == len(betas.parts):
        for (run, rows), part in zip(runs.items(), betas.parts, strict=True):
            if rows != part.trials:
                raise InputError(
                    f"{part.path.name} has {part.trials} trials, but run {run} has {rows} rows. "
                    "Are the files in the order of the runs?"
                )
    return [replace(trial, run=trial.run or 0) for trial in trials]


def _image_names(trials: Sequence[Trial], stimuli: Stimuli, skip_missing: bool) -> list[str | None]:
    found = {label: stimuli.find(label) for label in dict.fromkeys(t.label for t in trials) if label}
    missing = [label for label, name in found.items() if name is None]
    if missing and (not skip_missing or len(missing) == len(found)):
        cure = "Add them, or skip their trials (--skip-missing-images)." if len(missing) < len(found) else ""
        raise InputError(
            f"{len(missing):,} of the table's {len(found):,} images are not in {stimuli.path}: {some(missing)}. "
            f"It holds {len(stimuli.names):,} images, such as {some(stimuli.names[:2]) or 'none'}. {cure}".strip()
        )
    return [found.get(trial.label) for trial in trials]


def open_session(
    handover: Handover,
    stimuli: Stimuli,
    known: VoxelSpace | None = None,
    remembered: Sequence[Columns] = (),
    progress: Progress = SILENT,
) -> OpenedSession:
    table = read_trial_table(in_run_order(handover.trials), handover.number, handover.columns, remembered)
    space, space_name = _space(handover, known)
    paths = beta_files(handover.betas)
    counts = {form.betas for form in table.forms}
    own_labels = () if handover.mask else handover.labels
    betas = open_betas(paths, counts, space, space_name, progress, handover.array, handover.layout, own_labels)
    _refuse_other_voxels(betas.space, known, handover, "The choice of regions")
    form = table.form_for(betas.trials, paths[0].name if len(paths) == 1 else f"The set of {len(paths)} files")
    trials = without_dead_runs(_with_runs(form.trials, betas))
    images = _image_names(trials, stimuli, handover.skip_missing_images)
    runs = list(dict.fromkeys(trial.run or 0 for trial in trials))
    motion = read_motion(in_run_order(handover.confounds), runs)

    notes = [note for note in (form.note, *betas.describe()) if note]
    if table.date_text and not (table.scan_date or handover.scan_date):
        notes.append(
            f"The table's date '{table.date_text}' can be read in several ways, and was not used. Give it as "
            "YYYY-MM-DD (--date)."
        )
    if skipped := sum(bool(trial.label) and image is None for trial, image in zip(trials, images, strict=True)):
        notes.append(f"{skipped:,} of {len(trials):,} trials have no image file, and are not learned or scored.")
    return OpenedSession(table, betas, form, trials, images, motion, notes)


def _source_hashes(handover: Handover) -> list[tuple[str, str]]:
    hashes = []
    for path in dict.fromkeys((*beta_files(handover.betas), *handover.trials, *handover.mask, *handover.confounds)):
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
    progress("Reading the trial table", 0)
    opened = open_session(handover, stimuli, known, remembered, progress.part(0.05, 0.7))
    with ThreadPoolExecutor(1) as beside:
        hashes = beside.submit(_source_hashes, handover)
        betas = opened.betas.read(opened.form.of_all[1] if opened.form.of_all else None)
        pictures = stimuli.pictures([name for name in dict.fromkeys(opened.images) if name], progress.part(0.7, 1))
    return CheckedSession(
        betas,
        opened.betas.space,
        opened.trials,
        [pictures[name] if name else None for name in opened.images],
        opened.motion,
        handover.scan_date or opened.table.scan_date,
        opened.table.stated_session,
        opened.notes,
        hashes.result(),
    )
