"""Tries a handover as far as its first trials, without storing anything."""

from voxelkeep.errors import InputError
from voxelkeep.handover import Handover
from voxelkeep.intake.files import in_run_order
from voxelkeep.intake.masks import read_atlas
from voxelkeep.intake.session import open_session
from voxelkeep.intake.stimuli import open_stimuli
from voxelkeep.intake.tables.columns import find_columns, landmarks
from voxelkeep.intake.tables.sheet import read_sheet
from voxelkeep.sessions.exclusions import Exclusions, NewTrial
from voxelkeep.sessions.preview import Preview, PreviewTrial
from voxelkeep.store.database import Store
from voxelkeep.store.lookup import find_subject, session_to_replace, trials_of
from voxelkeep.store.spaces import voxel_space
from voxelkeep.wording import counted

_TRIALS = 8


def _fill(preview: Preview, store: Store, handover: Handover) -> None:
    settings = store.settings()
    with store.read() as db:
        subject = find_subject(db, handover.subject)
        known = voxel_space(subject) if subject else None
        replaced = session_to_replace(subject, handover.number, handover.replace)
        exclusions = Exclusions(trials_of(db, replaced.id) if replaced else [])
    preview.exclusions = str(exclusions)
    mappings = [handover.columns] if handover.columns else settings.columns
    sheet = read_sheet(in_run_order(handover.trials)[0], landmarks(mappings))
    preview.header, preview.rows = sheet.header, [row.cells for row in sheet.rows[:_TRIALS]]
    preview.regions = read_atlas(handover.mask).regions() if handover.mask else []
    preview.columns = find_columns(sheet, handover.columns, settings.columns)

    stimuli = open_stimuli(store.locate(settings.images))
    opened = open_session(handover, stimuli, known, settings.columns)
    shown = [(number, name) for number, name in enumerate(opened.images, 1) if name]
    preview.trials = [
        PreviewTrial(number, name, opened.trials[number - 1].correct, stimuli.picture(name).thumbnail)
        for number, name in shown[:_TRIALS]
    ]
    runs = counted(len({trial.run for trial in opened.trials}), "run")
    logged = any(trial.correct is not None for trial in opened.trials)
    size = f"{counted(len(opened.trials), 'trial')} in {runs}, {counted(len(opened.betas.space), 'voxel')}"
    preview.summary = " ".join([f"{size}, {'with' if logged else 'without'} responses.", *opened.notes])
    new = [
        NewTrial(trial.run or 0, name or trial.label) for trial, name in zip(opened.trials, opened.images, strict=True)
    ]
    exclusions.new_numbers(new, handover.exclusions)  # Asks now, and not after the import has started.


def preview_session(store: Store, handover: Handover) -> Preview:
    preview = Preview()
    try:
        _fill(preview, store, handover)
    except InputError as error:
        preview.problem = str(error)
    return preview
