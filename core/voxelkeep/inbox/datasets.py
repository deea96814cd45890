"""Previews and queues the import of a whole dataset."""

from pathlib import Path
from typing import Any

from voxelkeep.errors import InputError
from voxelkeep.fields import validated
from voxelkeep.handover import Handover, SeriesChoice
from voxelkeep.inbox.requests import ImportRequest, queue_import
from voxelkeep.intake.files import some
from voxelkeep.intake.folders import Dataset, DatasetOptions
from voxelkeep.intake.found import FoundSession
from voxelkeep.sessions.preview import DatasetEntry, DatasetPreview
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, Store, read_settings


def open_dataset(folder: Path | str, options: dict[str, Any]) -> Dataset:
    """Finds the sessions in a folder. `options` are fields of `DatasetOptions`, beside those of `Handover`."""
    own = DatasetOptions(**{name: options[name] for name in DatasetOptions._fields if name in options})
    if own.derivatives:
        own = own._replace(derivatives=Path(own.derivatives).expanduser().absolute())
    return Dataset(Path(folder).expanduser().absolute(), own)


def _chosen_sessions(db: Db, dataset: Dataset, options: dict[str, Any]) -> list[FoundSession]:
    said = SeriesChoice(tuple(options.get("tasks") or ()), options.get("space"))
    if unknown := [task for task in said.tasks if task not in dataset.offer.tasks]:
        raise InputError(f"No time series with events is of task {some(unknown)}.")
    return dataset.sessions(said, read_settings(db).series_choice)


def _is_new(db: Db, session: FoundSession) -> bool:
    subject = lookup.find_subject(db, session.subject)
    return subject is None or lookup.find_session(subject, session.number) is None


def _handovers(db: Db, sessions: list[FoundSession], options: dict[str, Any]) -> list[Handover]:
    """Makes a handover of each session that the study does not have."""
    new = [session for session in sessions if _is_new(db, session)]
    if incomplete := [session.place.name for session in new if not session.is_complete]:
        raise InputError(f"Betas or a trial table are missing for {some(incomplete)}.")
    said = {name: value for name, value in options.items() if name not in DatasetOptions._fields}
    if not said.get("mask"):
        said.pop("mask", None)
        for session in new:
            if lookup.find_subject(db, session.subject) is None:
                session.refuse_unplaced()
    return [validated(Handover, **(session.files() | said)) for session in new]


def queue_dataset(db: Db, dataset: Dataset, options: dict[str, Any]) -> list[int]:
    """Queues the import of each session that the study does not have. Returns the jobs' ids."""
    handovers = _handovers(db, _chosen_sessions(db, dataset, options), options)
    return [queue_import(db, ImportRequest(handover=handover)) for handover in handovers]


def _entry(db: Db, session: FoundSession) -> DatasetEntry:
    return DatasetEntry(
        subject=session.subject,
        number=session.number,
        place=session.place.name,
        is_time_series=bool(session.bold),
        mask=some(path.name for path in session.mask),
        is_new=_is_new(db, session),
    )


def preview_dataset(store: Store, folder: Path | str, options: dict[str, Any]) -> DatasetPreview:
    """Shows what adding a dataset would do. A refusal is not raised, but becomes the preview's `problem`."""
    preview = DatasetPreview()
    try:
        dataset = open_dataset(folder, options)
        preview.offer = dataset.offer
        with store.read() as db:
            preview.remembered = read_settings(db).series_choice
            sessions = _chosen_sessions(db, dataset, options)
            preview.sessions = [_entry(db, session) for session in sessions]
            _handovers(db, sessions, options)
    except InputError as error:
        preview.problem = str(error)
    return preview
