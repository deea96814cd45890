"""Previews and queues the import of a whole dataset."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from voxelkeep.arguments import OnePath, Several, validated
from voxelkeep.errors import InputError
from voxelkeep.handover import Handover, SeriesChoice
from voxelkeep.inbox.import_job import ImportRequest, queue_import
from voxelkeep.io.file_roles import FoundSession
from voxelkeep.io.folders import Dataset, DatasetChoice
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, Store, read_settings, write_settings
from voxelkeep.study.previews import DatasetEntry, DatasetPreview
from voxelkeep.text import some


class _Said(BaseModel, coerce_numbers_to_str=True):
    """The options that concern a whole dataset. Any others are for each session's `Handover`."""

    subjects: Several[str] = ()
    variant: str | None = None
    roi: str = DatasetChoice().roi
    derivatives: OnePath | None = None
    tasks: Several[str] = ()
    space: str | None = None


def open_dataset(folder: Path | str, options: dict[str, Any]) -> Dataset:
    """Finds the sessions in a folder. `options` are fields of `DatasetChoice`, beside those of `Handover`."""
    own = validated(_Said, **options)
    return Dataset(Path(folder), DatasetChoice(own.subjects, own.variant, own.roi, own.derivatives))


def _said(options: dict[str, Any]) -> SeriesChoice:
    said = validated(_Said, **options)
    return SeriesChoice(said.tasks, said.space)


def _place_sessions(db: Db, dataset: Dataset, options: dict[str, Any]) -> dict[FoundSession, bool]:
    """Returns the chosen sessions, each with whether it is new to the study.

    Time series are known by their files' names, whatever their number is by now. A new dated one gets the next number.
    """
    if unknown := [task for task in _said(options).tasks if task not in dataset.offer.tasks]:
        raise InputError("unknown_task", f"No time series with events is of task {some(unknown)}.")
    rows = [session for subject in lookup.subjects(db) for session in subject.sessions]
    taken = {(row.subject.name, row.number) for row in rows}
    number_of_file = {name: row.number for row in rows for name, _ in row.imported["sources"] if "_ses-" in name}

    placed = {}
    for session in dataset.sessions(_said(options), read_settings(db).series_choice):
        stored = [number_of_file[path.name] for path in session.bold if path.name in number_of_file]
        if stored:
            session = replace(session, number=stored[0])
        elif session.is_dated:
            last = max((number for subject, number in taken if subject == session.subject), default=0)
            session = replace(session, number=last + 1)
        placed[session] = not stored and (session.subject, session.number) not in taken
        if session.is_dated:
            taken.add((session.subject, session.number))
    return placed


def _handovers(db: Db, sessions: dict[FoundSession, bool], options: dict[str, Any]) -> list[Handover]:
    """Makes a handover of each session that the study does not have."""
    new = [session for session, is_new in sessions.items() if is_new]
    if without_events := [session.place.name for session in new if session.bold and not session.trials]:
        raise InputError(
            "missing_events",
            f"There are no events for {some(without_events)}. Each run needs its own, in its func folder.",
        )
    if incomplete := [session.place.name for session in new if not session.is_complete]:
        raise InputError("incomplete_session", f"Betas or a trial table are missing for {some(incomplete)}.")
    # Not every session need have every task, so the tasks reach them as the study's choice.
    said = {name: value for name, value in options.items() if name not in (*DatasetChoice._fields, "tasks")}
    if not said.get("mask"):
        said.pop("mask", None)
        for session in new:
            if lookup.find_subject(db, session.subject) is None:
                session.refuse_unplaced()
    return [validated(Handover, **(session.files() | said)) for session in new]


def queue_dataset(db: Db, dataset: Dataset, options: dict[str, Any]) -> list[int]:
    """Queues the import of each session that the study does not have. Returns the jobs' ids."""
    handovers = _handovers(db, _place_sessions(db, dataset, options), options)
    if tasks := _said(options).tasks:
        write_settings(db, read_settings(db).model_copy(update={"tasks": tasks}))
    return [queue_import(db, ImportRequest(handover=handover)) for handover in handovers]


def _entry(session: FoundSession, is_new: bool) -> DatasetEntry:
    return DatasetEntry(
        subject=session.subject,
        number=session.number,
        place=session.place.name,
        is_time_series=bool(session.bold),
        mask=some(path.name for path in session.mask),
        is_new=is_new,
    )


def preview_dataset(store: Store, folder: Path | str, options: dict[str, Any]) -> DatasetPreview:
    """Shows what adding a dataset would do. A refusal is not raised, but becomes the preview's `problem`."""
    preview = DatasetPreview()
    try:
        dataset = open_dataset(folder, options)
        preview.offer = dataset.offer
        with store.read() as db:
            preview.remembered = read_settings(db).series_choice
            sessions = _place_sessions(db, dataset, options)
            preview.sessions = [_entry(session, is_new) for session, is_new in sessions.items()]
            _handovers(db, sessions, options)
    except InputError as error:
        preview.note_refusal(error)
    return preview
