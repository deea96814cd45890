"""Previews an import: it reads a session as far as its first trials, and stores nothing."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from voxelkeep import display
from voxelkeep.errors import Fix, InputError
from voxelkeep.handover import Columns, Handover, RowChoice, SeriesChoice, SeriesOffer
from voxelkeep.io.betas.reading import Betas, open_betas
from voxelkeep.io.masks import mean_in_three_planes, read_atlas
from voxelkeep.io.provenance import Imported
from voxelkeep.io.session import OpenedSession, choose_voxels, named_ids, open_session
from voxelkeep.io.session_files import beta_files, choose_files, offer_of
from voxelkeep.io.space import Region
from voxelkeep.io.stimuli import Stimuli, open_stimuli
from voxelkeep.io.tables.columns import find_columns, image_column_keys
from voxelkeep.io.tables.formats import read_sheet
from voxelkeep.io.tables.rows import MAX_VALUES, rows_by_value
from voxelkeep.progress import SILENT
from voxelkeep.store.database import Store
from voxelkeep.store.lookup import find_subject, session_to_replace, trials_of
from voxelkeep.store.outputs import Output
from voxelkeep.store.settings import Settings
from voxelkeep.store.tables import SubjectRow
from voxelkeep.study.betas import voxel_space
from voxelkeep.study.importing import subject_space
from voxelkeep.study.mixups import name_flags, stated_ids
from voxelkeep.study.replacing import Exclusions, NewTrial
from voxelkeep.study.scan_figures import mask_over
from voxelkeep.text import counted, natural_key

_SHOWN_TRIALS = 8


@dataclass(frozen=True)
class PreviewTrial:
    """One of the first trials, with its image's name and thumbnail."""

    number: int
    name: str
    jpeg: bytes | None


@dataclass(kw_only=True)
class Attempt:
    """Reading that may have been refused. `problem`, `code` and `fixes` are then those of the error."""

    problem: str = ""
    code: str = ""
    fixes: tuple[Fix, ...] = ()

    def note_refusal(self, error: InputError) -> None:
        self.problem = error.message
        self.code = error.code
        self.fixes = error.fixes

    def raise_problem(self) -> None:
        if self.problem:
            raise InputError(self.code, self.problem, *self.fixes)


@dataclass
class Preview(Attempt):
    """What a handover holds, as far as reading got. `problem` says why it stopped."""

    header: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    columns: Columns | None = None
    values: dict[str, dict[str, int]] = field(default_factory=dict)  # rows by value, for columns with few values
    mask_outline: bytes | None = None  # a PNG, if the mask was put onto the betas' grid
    regions: list[Region] = field(default_factory=list)
    trials: list[PreviewTrial] = field(default_factory=list)
    offer: SeriesOffer = field(default_factory=lambda: SeriesOffer([], [], []))
    remembered: SeriesChoice = field(default_factory=SeriesChoice)
    exclusions: str = ""  # what the operator had excluded from the session that is being replaced
    summary: str = ""
    questions: list[str] = field(default_factory=list)  # about names that say another subject or session
    named_number: int | None = None  # that other session
    notes: list[str] = field(default_factory=list)  # what was assumed, and which file went with which rows

    @property
    def offers(self) -> list[RowChoice]:
        """The choices of rows that would solve the problem."""
        choices = [{"action": fix.name, "column": fix.column, "value": fix.value} for fix in self.fixes if fix.column]
        return [RowChoice.model_validate(choice) for choice in choices]


def _fill_in_choices(preview: Preview, handover: Handover, settings: Settings) -> None:
    """Fills in what the operator chooses from: the top of the table, the mask's regions, and the columns."""
    mappings = [handover.columns, *settings.columns] if handover.columns else settings.columns
    sheet = read_sheet(min(handover.trials, key=natural_key), image_column_keys(mappings))
    preview.header = sheet.header
    preview.rows = [row.cells for row in sheet.rows[:_SHOWN_TRIALS]]
    for name in filter(None, sheet.header):
        by_value = rows_by_value(sheet.rows, name)
        if len(by_value) <= MAX_VALUES:
            preview.values[name] = {value: len(places) for value, places in by_value.items()}
    preview.regions = read_atlas(handover.mask).regions() if handover.mask else []
    preview.columns = find_columns(sheet, handover.columns, settings.columns)


def _first_trials(opened: OpenedSession, stimuli: Stimuli) -> list[PreviewTrial]:
    """Lists the first few trials that showed an image."""
    shown = [(number, name) for number, name in enumerate(opened.image_names, 1) if name]
    return [PreviewTrial(number, name, stimuli.load(name).thumbnail) for number, name in shown[:_SHOWN_TRIALS]]


def _summary(opened: OpenedSession) -> str:
    trials = counted(len(opened.trials), "trial")
    runs = counted(len({trial.run for trial in opened.trials}), "run")
    voxels = counted(len(opened.betas.space), "voxel")
    answers = [trial.correct for trial in opened.trials if trial.correct is not None]
    responses = f"{sum(answers) / len(answers):.0%} correct responses" if answers else "no responses"
    return f"{trials} in {runs}, {voxels}, {responses}."


def _new_trials(opened: OpenedSession) -> list[NewTrial]:
    trials = []
    for trial, image_name in zip(opened.trials, opened.image_names, strict=True):
        trials.append(NewTrial(run=trial.run or 0, image_name=image_name or trial.label))
    return trials


def _mask_outline(betas: Betas) -> bytes | None:
    """Draws the mask over the data as a PNG, if they are a volume."""
    source = betas.sources[0]
    if not source.grid.is_volume:
        return None
    background = mean_in_three_planes(source, betas.space)
    return display.draw(mask_over(background, betas.space, betas.space.grid.affine, "the data"), "png")


def _question_names(preview: Preview, store: Store, handover: Handover, opened: OpenedSession) -> None:
    """Raises now the flags about file names that the import would raise."""
    ids = stated_ids(handover, named_ids(handover), opened.table.stated_session)
    with store.read() as db:
        subject = find_subject(db, handover.subject) or SubjectRow(name=handover.subject)
        flags = name_flags(db, subject, handover.number, Imported(sources=[], notes=[], motion={}, **ids))
    preview.questions = [flag.message for flag in flags]
    numbers = {*ids["named_numbers"], ids["stated_session"]} - {None, handover.number}
    if len(numbers) == 1 and any(flag.code != "other_subject" for flag in flags):
        preview.named_number = numbers.pop()


def _fill(preview: Preview, store: Store, handover: Handover) -> None:
    """Fills the preview in step by step, so that it keeps what was read before a refusal."""
    settings = store.settings()
    with store.read() as db:
        subject = find_subject(db, handover.subject)
        known_space = voxel_space(subject) if subject else None
        space_name = subject_space(subject, without=handover.number)
        replaced = session_to_replace(subject, handover.number, handover.replace)
        exclusions = Exclusions(trials_of(db, replaced.id) if replaced else [])
    preview.exclusions = str(exclusions)
    if handover.bold:
        preview.offer = offer_of(handover)
        preview.remembered = settings.series_choice
    chosen = choose_files(handover, settings, space_name, is_new=subject is None)
    handover = chosen.handover
    _fill_in_choices(preview, handover, settings)

    stimuli = open_stimuli(store.locate(settings.images))
    opened = open_session(handover, stimuli, known_space, settings)
    preview.trials = _first_trials(opened, stimuli)
    preview.summary = _summary(opened)
    _question_names(preview, store, handover, opened)
    preview.notes = [*chosen.omissions, *opened.omissions, *chosen.notes, *opened.notes]
    if handover.auto_mask == "responsive":
        preview.notes.insert(0, "Of these voxels, the import keeps those that respond to the images.")
    if handover.mask and (handover.resample_mask or handover.threshold is not None):
        preview.mask_outline = _mask_outline(opened.betas)
    # If the exclusions need a choice, this asks now, and not after the import has started.
    exclusions.new_numbers(_new_trials(opened), handover.exclusions)


def preview_session(store: Store, handover: Handover) -> Preview:
    """Shows what a handover would become. A refusal is not raised, but becomes the preview's `problem`."""
    preview = Preview()
    try:
        _fill(preview, store, handover)
    except InputError as error:
        preview.note_refusal(error)
    return preview


def write_mask_outline(handover: Handover, out: Path, overwrite: bool) -> int:
    """Draws a handover's mask, as it would be used, over its betas. Returns the number of its voxels."""
    space, name = choose_voxels(handover, known=None)
    betas = open_betas(beta_files(handover.betas), (), space, name, SILENT, handover.array, handover.layout)
    outline = _mask_outline(betas)
    if outline is None:
        raise InputError("not_a_volume", "Only a mask over a volume of betas can be drawn.")
    Output(None, overwrite=overwrite, inputs=[*handover.mask, *handover.betas]).write(out, outline, ".png")
    return len(betas.space)
