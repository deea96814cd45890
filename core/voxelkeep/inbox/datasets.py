"""Plans the import of a whole dataset, and queues it. Every session and run gets a line, with its fate and the reason.

Planning reads names and not data, so it is quick. A session may still be refused or held once its files are read.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from voxelkeep.arguments import OnePath, Several, validated
from voxelkeep.errors import Fix, InputError
from voxelkeep.handover import Handover, SeriesChoice, SeriesOffer
from voxelkeep.inbox.import_job import ImportRequest, queue_import, record_refusal
from voxelkeep.inbox.numbering import Placement, place_sessions, removed_labels
from voxelkeep.io import bids
from voxelkeep.io.bids_datasets import acquisition_time
from voxelkeep.io.file_roles import HOW_SESSIONS_ARE_NAMED, FoundSession
from voxelkeep.io.files import is_fetched, not_fetched
from voxelkeep.io.fmriprep import brain_mask_of
from voxelkeep.io.folders import Dataset, DatasetChoice, find_sessions
from voxelkeep.io.provenance import Imported
from voxelkeep.io.run_choice import (
    ChosenRuns,
    Fate,
    PlannedRun,
    SeriesFiles,
    by_run,
    choose_runs,
    choose_tasks,
    fate_in_words,
    of_tasks,
    offer,
    tasks_in,
)
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, Store, read_settings, write_settings
from voxelkeep.study.importing import refuse_former_id, subject_space
from voxelkeep.study.previews import Attempt
from voxelkeep.text import counted, natural_key, numbered, some, with_label

# A session that raises one of these stops the whole plan, since one answer resolves it for all.
_QUESTIONS = ("ambiguous_space", "ambiguous_version")
_LAST_ANONYMISED_YEAR = 1925  # BIDS asks that dates be shifted to this year or before.


def _joined_names(names: Sequence[str]) -> str:
    """Words runs' names shortly: task-view runs 1–12, task-rest."""
    numbers: dict[str, list[int]] = defaultdict(list)
    for name in names:
        match = re.fullmatch(r"(.*)_run-(\d+)", name)
        numbers[match[1] if match else name] += [int(match[2])] if match else []
    return ", ".join(f"{stem} {numbered('run', own)}" if own else stem for stem, own in numbers.items())


@dataclass(frozen=True)
class PlannedSession:
    """What becomes of one session, and why. One that is held waits for the operator, and has a code and fixes."""

    subject: str
    number: int | None  # None if it gets none
    label: str
    place: str  # the name of its folder or its first file
    fate: Fate
    reason: str = ""
    code: str = ""
    fixes: tuple[Fix, ...] = ()
    runs: Sequence[PlannedRun] = ()
    is_time_series: bool = False
    mask: str = ""

    @property
    def is_new(self) -> bool:
        """Whether it belongs in the study, and is not there yet."""
        return self.fate in ("imported", "held")

    @property
    def fate_in_words(self) -> str:
        return fate_in_words(self.fate)

    @property
    def run_groups(self) -> list[PlannedRun]:
        """Its runs, with those that share a fate and a reason in one entry."""
        names = defaultdict(list)
        for run in self.runs:
            names[run.fate, run.reason].append(run.name)
        return [PlannedRun(_joined_names(own), fate, reason) for (fate, reason), own in names.items()]

    @property
    def title(self) -> str:
        if self.number is None:
            return f"{self.subject}, {self.place}" if self.subject else self.place
        return f"{self.subject}, session {with_label(self.number, self.label)}"


@dataclass
class DatasetPlan(Attempt):
    """What importing a dataset does, as far as planning got. `problem` says why it stopped."""

    offer: SeriesOffer = field(default_factory=lambda: SeriesOffer([], [], []))
    remembered: SeriesChoice = field(default_factory=SeriesChoice)
    sessions: list[PlannedSession] = field(default_factory=list)

    @property
    def summary(self) -> str:
        """Counts the sessions of each fate."""
        fates = Counter(session.fate_in_words for session in self.sessions)
        counts = ", ".join(f"{count:,} {fate}" for fate, count in fates.items())
        return f"Found {counted(len(self.sessions), 'session')}: {counts}."


class _Said(BaseModel, coerce_numbers_to_str=True):
    """The options that planning needs. Those of `DatasetChoice` concern the dataset, and the rest each session."""

    subjects: Several[str] = ()
    variant: str | None = None
    roi: str = DatasetChoice().roi
    derivatives: OnePath | None = None
    tasks: Several[str] = ()
    space: str | None = None
    prefer: Several[str] = ()
    skip_incomplete_runs: bool = False
    mask: Several[OnePath] = ()
    replace: bool = False


def open_dataset(folder: Path | str, options: dict[str, Any]) -> Dataset:
    """Finds the sessions in a folder. `options` are fields of `DatasetChoice`, beside those of `Handover`."""
    said = validated(_Said, **options)
    return find_sessions(Path(folder), DatasetChoice(said.subjects, said.variant, said.roi, said.derivatives))


def _is_raw(session: FoundSession) -> bool:
    """Says whether a session of a BIDS dataset has no preprocessed series. Its raw ones are never fitted."""
    return session.raw_place is not None and not any(bids.parse(path).is_preprocessed for path in session.bold)


def _entry(session: FoundSession, placement: Placement | None, fate: Fate, reason: str = "") -> PlannedSession:
    return PlannedSession(
        subject=placement.subject if placement else session.subject,
        number=placement.number if placement else None,
        label=session.label,
        place=session.place.name,
        fate=fate,
        reason=reason,
        runs=[
            PlannedRun(bids.parse(paths[0]).run_name or paths[0].name, fate) for paths in by_run(session.bold).values()
        ],
        is_time_series=bool(session.bold),
        mask=some(path.name for path in session.mask),
    )


def _stored_runs(imported: Imported) -> dict[bids.RunKey, str]:
    """Names the runs that a stored session was fitted from."""
    names = [bids.parse_name(name) for name, _ in imported.sources if bids.has_series_name(name)]
    return {name.run_key: name.run_name for name in names}


def _why_not_wanted(session: FoundSession) -> str:
    if tasks := some(tasks_in([*session.bold, *session.trials])):
        return f"The session has only task {tasks}."
    if session.place.is_dir() and not any(session.place.iterdir()):
        return "The session's folder is empty, so it may not have been fetched."
    return "The session has no functional runs."


class _Planner:
    """Plans one dataset for one study."""

    def __init__(self, db: Db, dataset: Dataset, options: dict[str, Any], plan: DatasetPlan) -> None:
        self._db = db
        self._removed = removed_labels(db)
        self._said = validated(_Said, **options)
        self._remembered = read_settings(db).series_choice
        self._spaces = {subject.name: subject_space(subject) for subject in lookup.subjects(db)}
        plan.remembered = self._remembered
        self._tasks = self._choose_tasks(dataset.sessions, plan)
        self.placements = place_sessions(db, dataset.sessions, self._belongs)

    def _choose_tasks(self, sessions: Sequence[FoundSession], plan: DatasetPlan) -> tuple[str, ...]:
        bold = [path for session in sessions for path in session.bold]
        if not bold:
            return ()
        plan.offer = offer(bold, [path for session in sessions if session.bold for path in session.trials])
        wanted = self._said.space
        if wanted and not any(wanted in (space, space.partition(":")[0]) for space in plan.offer.spaces):
            message = (
                f"No time series is in the space {wanted}. The available spaces are: {some(plan.offer.spaces, 20)}."
            )
            raise InputError("unknown_space", message)
        return choose_tasks(plan.offer.tasks, bold, self._said.tasks, self._remembered.tasks)

    def _belongs(self, session: FoundSession) -> bool:
        """Says whether a session gets a number: it has data of the chosen tasks, even if it cannot be imported yet."""
        if session.bold:
            return bool(of_tasks(session.bold, self._tasks))
        return session.raw_place is None or bool(of_tasks(session.trials, self._tasks))

    def _choose_runs(self, session: FoundSession, subject: str) -> ChosenRuns:
        said = SeriesChoice((), self._said.space, self._said.prefer, self._said.skip_incomplete_runs)
        # Not every session need have every task, so the tasks reach it as the study's choice.
        remembered = self._remembered._replace(tasks=self._said.tasks or self._remembered.tasks)
        files = SeriesFiles(session.bold, session.trials, session.confounds)
        return choose_runs(files, said, remembered, self._spaces.get(subject), is_folder=True)

    def _stored(self, session: FoundSession, placement: Placement) -> PlannedSession:
        """Plans a session that the study has. Runs may have arrived since."""
        assert placement.stored
        entry = _entry(session, placement, "already there")
        if not placement.stored.label and session.label:
            entry = replace(
                entry, reason="The session was matched by its number, since the stored session has no label."
            )
        stored = _stored_runs(placement.stored)
        if not stored:
            return replace(entry, runs=())
        lacking = "This run is not part of the stored session. To include it, replace the session."
        runs = []
        for run, key in zip(entry.runs, by_run(session.bold), strict=True):
            task = dict(key).get("task")
            is_of_its_tasks = any(task == dict(other).get("task") for other in stored)
            reason = lacking if is_of_its_tasks else "The stored session has a different task."
            runs.append(run if key in stored else PlannedRun(run.name, "skipped", reason))
        return replace(entry, runs=runs)

    def _replacement(self, stored: PlannedSession, new: PlannedSession, imported: Imported) -> PlannedSession:
        """Plans to import a stored session again, if it has gained runs and lost none."""
        had = _stored_runs(imported)
        present = {bids.comparable(run.name) for run in new.runs if run.fate == "imported"}
        if present <= {bids.comparable(name) for name in had.values()}:
            return replace(
                stored, reason="The session has no new runs. To replace it anyway, import it as a single session."
            )
        if lost := [name for name in had.values() if bids.comparable(name) not in present]:
            reason = (
                f"The session has new runs, but would lose {some(lost)}. If that is intended, import it as a single "
                "session."
            )
            return replace(stored, reason=reason)
        return replace(new, reason="This replaces the stored session.")

    def _new(self, session: FoundSession, placement: Placement) -> PlannedSession:
        """Plans a session that the study lacks. It refuses one that cannot be imported as it is."""
        if _is_raw(session):
            reason = (
                "The session has not been preprocessed."
                if session.bold
                else "The session has events, but no time series."
            )
            return _entry(session, placement, "skipped", reason)
        if (placement.subject, bids.comparable(session.label)) in self._removed and not self._said.replace:
            reason = "You removed this session from the study. To import it again, choose to replace sessions."
            return _entry(session, placement, "skipped", reason)
        session.refuse_incomplete()
        is_new_subject = placement.subject not in self._spaces
        if is_new_subject:
            refuse_former_id(self._db, placement.subject)
        if is_new_subject and not self._said.mask:
            session.refuse_unplaced()
        mask = self._said.mask or session.mask
        needed = [*session.betas, *mask, *placement.unread]
        entry = _entry(session, placement, "imported")
        if placement.is_order_assumed:
            entry = replace(
                entry, reason="The session number is a guess, since not every session has an acquisition time."
            )
        space = None
        if session.bold:
            chosen = self._choose_runs(session, placement.subject)
            entry = replace(entry, runs=chosen.runs or entry.runs)
            space = None if chosen.space == "native" else chosen.space
            if is_new_subject and not mask and (brain_mask := brain_mask_of(min(chosen.files.bold))):
                needed.append(brain_mask)
        else:
            needed += session.trials
        if missing := [path for path in needed if not is_fetched(path)]:
            raise not_fetched(missing)
        self._spaces[placement.subject] = self._spaces.get(placement.subject) or space
        return entry

    def plan(self, session: FoundSession) -> PlannedSession:
        placement = self.placements.get(session)
        if placement is None or not (placement.stored or self._belongs(session)):
            return _entry(session, None, "skipped", _why_not_wanted(session))
        stored = self._stored(session, placement) if placement.stored else None
        if stored and not (self._said.replace and self._belongs(session)):
            return stored
        try:
            new = self._new(session, placement)
        except InputError as error:
            if error.code in _QUESTIONS:
                raise
            return stored or replace(
                _entry(session, placement, "held", error.message), code=error.code, fixes=error.fixes
            )
        return self._replacement(stored, new, placement.stored) if stored and placement.stored else new


def _fill_in(
    db: Db, dataset: Dataset, options: dict[str, Any], plan: DatasetPlan
) -> list[tuple[PlannedSession, FoundSession, Placement]]:
    """Fills the plan in, with its offer first so that it survives a refusal. Returns the sessions that are new."""
    planner = _Planner(db, dataset, options, plan)
    planned = [(planner.plan(session), session) for session in dataset.sessions]
    planned.sort(key=lambda pair: (natural_key(pair[0].subject), pair[0].number or math.inf))
    plan.sessions = [entry for entry, _ in planned]
    for folder in dataset.misnamed:
        reason = f"No session was found there. {HOW_SESSIONS_ARE_NAMED}"
        plan.sessions.append(PlannedSession("", None, "", f"{folder.parent.name}/{folder.name}", "skipped", reason))
    return [(entry, session, planner.placements[session]) for entry, session in planned if entry.is_new]


def preview_dataset(store: Store, folder: Path | str, options: dict[str, Any]) -> DatasetPlan:
    """Plans a dataset's import, and stores nothing. A refusal is not raised, but becomes the plan's `problem`."""
    plan = DatasetPlan()
    try:
        dataset = open_dataset(folder, options)
        with store.read() as db:
            _fill_in(db, dataset, options, plan)
    except InputError as error:
        plan.note_refusal(error)
    return plan


def handover_of(session: FoundSession, placement: Placement, **options: Any) -> Handover:
    """Makes the handover of a found session, with the date on which its dataset says that it was scanned."""
    fields = session.files() | {"subject": placement.subject, "number": placement.number}
    acquired = placement.acquired or acquisition_time(session)
    if acquired and acquired.year > _LAST_ANONYMISED_YEAR:
        fields["scan_date"] = acquired.date()
    given = {name: value for name, value in options.items() if value or name not in fields}
    return validated(Handover, **(fields | given))


def queue_dataset(db: Db, dataset: Dataset, options: dict[str, Any]) -> list[int]:
    """Queues the sessions that the plan imports. Returns their jobs, and a refused job for each that is held."""
    new = _fill_in(db, dataset, options, DatasetPlan())
    for_each = {name: value for name, value in options.items() if name not in (*DatasetChoice._fields, "tasks")}
    if tasks := validated(_Said, **options).tasks:
        write_settings(db, read_settings(db).model_copy(update={"tasks": tasks}))

    jobs = []
    for entry, session, placement in new:
        if entry.fate == "held":
            error = InputError(entry.code, entry.reason, *entry.fixes)
            jobs.append(record_refusal(db, f"Import {entry.title}", error, entry.subject, from_inbox=False).id)
        else:
            handover = handover_of(session, placement, **for_each)
            jobs.append(queue_import(db, ImportRequest(handover=handover)))
    return jobs
