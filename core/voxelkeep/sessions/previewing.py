"""Tries a handover as far as its first trials, without storing anything."""

from pathlib import Path

from voxelkeep.errors import InputError
from voxelkeep.handover import Handover
from voxelkeep.intake.betas.assemble import Betas, open_betas
from voxelkeep.intake.files import natural_key
from voxelkeep.intake.masks import read_atlas
from voxelkeep.intake.series.choosing import choose_series, offer_of
from voxelkeep.intake.session import OpenedSession, beta_files, choose_voxels, open_session
from voxelkeep.intake.stimuli import Stimuli, open_stimuli
from voxelkeep.intake.tables.choosing import MOST_VALUES, rows_by_value
from voxelkeep.intake.tables.columns import find_columns, landmarks
from voxelkeep.intake.tables.sheet import read_sheet
from voxelkeep.intake.tables.trials import CountsDiffer
from voxelkeep.progress import SILENT
from voxelkeep.sessions.exclusions import Exclusions, NewTrial
from voxelkeep.sessions.preview import Preview, PreviewTrial
from voxelkeep.settings import Settings
from voxelkeep.store.database import Store
from voxelkeep.store.lookup import find_subject, session_to_replace, trials_of
from voxelkeep.store.outputs import Output
from voxelkeep.store.spaces import voxel_space
from voxelkeep.wording import counted

_SHOWN_TRIALS = 8


def _fill_in_choices(preview: Preview, handover: Handover, settings: Settings) -> None:
    """Fills in what the operator chooses from: the top of the table, the mask's regions, and the columns."""
    mappings = [handover.columns, *settings.columns] if handover.columns else settings.columns
    sheet = read_sheet(min(handover.trials, key=natural_key), landmarks(mappings))
    preview.header = sheet.header
    preview.rows = [row.cells for row in sheet.rows[:_SHOWN_TRIALS]]
    for name in filter(None, sheet.header):
        by_value = rows_by_value(sheet.rows, name)
        if len(by_value) <= MOST_VALUES:
            preview.values[name] = {value: len(places) for value, places in by_value.items()}
    preview.regions = read_atlas(handover.mask).regions() if handover.mask else []
    preview.columns = find_columns(sheet, handover.columns, settings.columns)


def _first_trials(opened: OpenedSession, stimuli: Stimuli) -> list[PreviewTrial]:
    """Lists the first few trials that showed an image."""
    shown = [(number, name) for number, name in enumerate(opened.images, 1) if name]
    trials = []
    for number, name in shown[:_SHOWN_TRIALS]:
        correct = opened.trials[number - 1].correct
        trials.append(PreviewTrial(number=number, name=name, correct=correct, jpeg=stimuli.picture(name).thumbnail))
    return trials


def _summary(opened: OpenedSession) -> str:
    trials = counted(len(opened.trials), "trial")
    runs = counted(len({trial.run for trial in opened.trials}), "run")
    voxels = counted(len(opened.betas.space), "voxel")
    answers = [trial.correct for trial in opened.trials if trial.correct is not None]
    responses = f"with responses, {sum(answers) / len(answers):.0%} of them correct" if answers else "without responses"
    return f"{trials} in {runs}, {voxels}, {responses}."


def _new_trials(opened: OpenedSession) -> list[NewTrial]:
    trials = []
    for trial, image_name in zip(opened.trials, opened.images, strict=True):
        trials.append(NewTrial(run=trial.run or 0, image_name=image_name or trial.label))
    return trials


def _mask_picture(betas: Betas) -> bytes | None:
    """Draws the mask over the betas, if they are a volume."""
    from voxelkeep.intake.resampling import mask_picture

    source = betas.sources[0]
    return mask_picture(source, betas.space) if source.grid.is_volume else None


def _fill(preview: Preview, store: Store, handover: Handover) -> None:
    """Fills the preview in step by step, so that it keeps what was read before a refusal."""
    settings = store.settings()
    with store.read() as db:
        subject = find_subject(db, handover.subject)
        known_space = voxel_space(subject) if subject else None
        replaced = session_to_replace(subject, handover.number, handover.replace)
        exclusions = Exclusions(trials_of(db, replaced.id) if replaced else [])
    preview.exclusions = str(exclusions)
    if handover.bold:
        preview.offer = offer_of(handover)
        preview.remembered = settings.series_choice
    handover, choice_notes = choose_series(handover, settings.series_choice, subject_has_voxels=subject is not None)
    _fill_in_choices(preview, handover, settings)

    stimuli = open_stimuli(store.locate(settings.images))
    opened = open_session(handover, stimuli, known_space, settings.columns)
    preview.trials = _first_trials(opened, stimuli)
    preview.summary = _summary(opened)
    preview.notes = [*choice_notes, *opened.notes]
    if handover.mask and (handover.resample_mask or handover.threshold is not None):
        preview.mask_picture = _mask_picture(opened.betas)
    # If the exclusions need a choice, this asks now, and not after the import has started.
    exclusions.new_numbers(_new_trials(opened), handover.exclusions)


def preview_session(store: Store, handover: Handover) -> Preview:
    """Shows what a handover would become. A refusal is not raised, but becomes the preview's `problem`."""
    preview = Preview()
    try:
        _fill(preview, store, handover)
    except InputError as error:
        preview.problem = str(error)
        preview.offers = error.offers if isinstance(error, CountsDiffer) else []
    return preview


def write_mask_picture(handover: Handover, out: Path, overwrite: bool) -> int:
    """Draws a handover's mask, as it would be used, over its betas. Returns the number of its voxels."""
    space, name = choose_voxels(handover, known=None)
    betas = open_betas(beta_files(handover.betas), (), space, name, SILENT, handover.array, handover.layout)
    picture = _mask_picture(betas)
    if picture is None:
        raise InputError("Only a mask over a volume of betas can be drawn.")
    Output(None, overwrite=overwrite, inputs=[*handover.mask, *handover.betas]).write(out, picture, ".png")
    return len(betas.space)
