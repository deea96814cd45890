"""Gives each model the sessions that it has not had, and records the versions that result.

Start at `update`, near the end. The learning itself is in `tasks/update.py`.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from voxelkeep import jobs
from voxelkeep.display import wording
from voxelkeep.errors import InputError
from voxelkeep.jobs.lease import Lease
from voxelkeep.jobs.queue import submit
from voxelkeep.jobs.scheduling import JobRequest
from voxelkeep.learning.recipes import Recipe, parse_recipe
from voxelkeep.metrics.scores import Verdict
from voxelkeep.progress import Progress
from voxelkeep.store import lookup
from voxelkeep.store.database import Db
from voxelkeep.store.deleting import delete_if_own
from voxelkeep.store.layout import cache_folder, version_folder
from voxelkeep.store.tables import ModelRow, SessionRow, SubjectRow, VersionRow
from voxelkeep.study.checks import check, check_by_itself, is_check_due
from voxelkeep.study.flags import WORSE_UPDATE, is_accepted, may_be_learned, refresh_states
from voxelkeep.study.models import (
    awaits_new_decoder,
    borrows_withdrawn_data,
    has_earlier_decoder,
    offered_donors,
    pending_sessions,
)
from voxelkeep.study.quality import pick_up_late_pictures
from voxelkeep.study.splits import find_unshown_test_images
from voxelkeep.tasks.specs import DonorSpec, SessionSpec, UpdateResult, UpdateSpec, VersionSpec
from voxelkeep.text import counted

# -- Queues the jobs that train or run a model. Each request is checked here, so that a wrong one is refused at once.


class UpdateRequest(JobRequest, frozen=True):
    """Give models the sessions that they have not had."""

    kind = "update"

    subject: str | None = None  # None is every subject
    model: str | None = None  # None is every model
    together: bool = False  # all sessions in one step
    again: bool = False  # also the sessions of versions that were rejected or gone back from


def subjects_of(db: Db, request: UpdateRequest) -> Sequence[SubjectRow]:
    """Lists the subjects that an update is for."""
    return [lookup.get_subject(db, request.subject)] if request.subject is not None else lookup.subjects(db)


def queue_update(db: Db, request: UpdateRequest) -> int:
    """Queues an update, and returns the job's id."""
    subjects = subjects_of(db, request)
    known_models = {model.name for subject in subjects for model in subject.models}
    if request.model is not None and request.model not in known_models:
        if not subjects:
            raise InputError("no_subjects", "The study has no subject yet, and so no model.")
        lookup.get_model(subjects[0], request.model)  # It refuses, and says which models there are.
    named = [model for subject in subjects for model in subject.models if model.name == request.model]
    if named and all(model.paused for model in named):
        raise InputError(
            "model_paused", f"{request.model} is paused. To update it again, set the study's encoder back to it."
        )
    return submit(db, request, f"Update {request.subject or 'every subject'}", request.subject)


# -- Plans an update job: which models learn which sessions, and in what order.


_FEWEST_TRAINING_TRIALS = 2


@dataclass(frozen=True)
class Turn:
    """Some sessions, for some models. Planned at the start, and checked again when its time comes."""

    subject: str
    numbers: list[int]  # of the sessions, in rising order. With none, the models only start afresh
    models: list[str]


def _turns_of(subject: SubjectRow, request: UpdateRequest) -> list[Turn]:
    """Plans a turn for each session that some model has not had, or one turn for all of them together.

    A fresh start comes first and alone, so that the curves tell its effect from a session's. One that gets rid of
    withdrawn data is planned whichever subject and model were asked for.
    """
    pending: dict[str, set[int]] = {}  # session numbers, by model
    is_wanted = request.subject in (None, subject.name)
    wanted_models = [model for model in subject.models if is_wanted and request.model in (None, model.name)]
    for model in wanted_models:
        pending[model.name] = {session.number for session in pending_sessions(model, request.again)}

    turns = []
    moving = [model for model in wanted_models if awaits_new_decoder(model)]
    if restarting := [model.name for model in subject.models if model in moving or borrows_withdrawn_data(model)]:
        turns.append(Turn(subject=subject.name, numbers=[], models=restarting))
    numbers = sorted({number for wanted in pending.values() for number in wanted})
    if not numbers:
        return turns

    groups = [numbers] if request.together else [[number] for number in numbers]
    for group in groups:
        models = [name for name, wanted in pending.items() if wanted.intersection(group)]
        turns.append(Turn(subject=subject.name, numbers=group, models=models))
    return turns


def plan_turns(db: Db, request: UpdateRequest) -> list[list[Turn]]:
    """Plans a list of turns for each subject who has something to learn."""
    turns_by_subject = []
    # Those who were asked for come first, so that the others can borrow from their new versions.
    for subject in dict.fromkeys([*subjects_of(db, request), *lookup.subjects(db)]):
        if turns := _turns_of(subject, request):
            turns_by_subject.append(turns)
    return turns_by_subject


def sessions_to_learn(model: ModelRow, turn: Turn, again: bool) -> list[SessionRow]:
    """Lists the sessions that a model learns in a turn, as the study stands now. There may be none."""
    pending = pending_sessions(model, again)
    if model.active:
        return [session for session in pending if session.number in turn.numbers]
    if not turn.numbers:
        return []
    # A first version needs something to learn from, so sessions before it join its step.
    sessions = [session for session in pending if session.number <= turn.numbers[-1]]
    training_trials = sum(session.quality["training_trials"] for session in sessions)
    return sessions if training_trials >= _FEWEST_TRAINING_TRIALS else []


# -- Gathers from the database all that one update needs, so that it can run without it.


@dataclass(frozen=True)
class PreparedUpdate:
    """All that an update needs but its targets, which are slow to make and so wait until the database is let go."""

    voxels: int
    sessions: list[SessionSpec]
    recipe: Recipe
    new_sessions: list[int]
    pool: list[int]
    parent: VersionSpec | None
    donors: list[DonorSpec]
    folder: str
    cache: str

    def spec(self, context: jobs.JobContext, progress: Progress) -> UpdateSpec:
        """Makes any targets that are missing, and gives the spec that the update runs on."""
        data = context.task_data(self.voxels, self.sessions, self.pool, self.recipe.target, progress)
        return UpdateSpec(
            data=data,
            recipe=self.recipe,
            new_sessions=self.new_sessions,
            pool=self.pool,
            parent=self.parent,
            donors=self.donors,
            folder=self.folder,
            cache=self.cache,
        )


def prepare_update(
    db: Db, model: ModelRow, number: int, parent: VersionRow | None, ids: list[int], new_ids: list[int]
) -> PreparedUpdate:
    """Prepares version `number`, which learns the sessions `new_ids` and then knows all of `ids`.

    Without a `parent` to build on, all the sessions are learned afresh.
    """
    recipe = parse_recipe(model.recipe)
    subject = model.subject
    sessions = [jobs.session_spec(db, db.get_one(SessionRow, session_id)) for session_id in ids]
    return PreparedUpdate(
        voxels=subject.voxels,
        sessions=sessions,
        recipe=recipe,
        new_sessions=new_ids if parent else ids,
        pool=jobs.pool_for(db, sessions),
        parent=jobs.version_spec(parent) if parent else None,
        donors=offered_donors(db, subject, recipe.target) if recipe.linear_recipe else [],
        folder=version_folder(subject.id, model.id, number),
        cache=cache_folder(subject.id),
    )


# -- Gives each model the sessions that it has not had, and records the versions that result.


class _NextVersion(NamedTuple):
    """A version that is about to be learned."""

    model_id: int
    number: int
    parent_number: int | None
    session_ids: list[int]  # all that it will know
    new_ids: list[int]
    restart: Verdict | None  # why it cannot build on its parent, if it cannot
    prepared: PreparedUpdate


def _prepare_version(db: Db, turn: Turn, model_name: str, again: bool) -> _NextVersion | None:
    """Gathers what a model's next version needs. None if the turn has nothing for it to learn."""
    subject = lookup.get_subject(db, turn.subject)
    model = lookup.get_model(subject, model_name)
    new_ids = [session.id for session in sessions_to_learn(model, turn, again)]
    parent = model.active
    restart: Verdict | None = "stopped_borrowing" if borrows_withdrawn_data(model) else None
    if not (new_ids or restart or awaits_new_decoder(model)):
        return None
    if parent and has_earlier_decoder(parent):
        restart = "new_decoder"
    learned_ids = parent.sessions if parent else []
    session_ids = learned_ids + new_ids
    number = len(model.versions) + 1
    return _NextVersion(
        model_id=model.id,
        number=number,
        parent_number=model.active_number,
        session_ids=session_ids,
        new_ids=new_ids,
        restart=restart,
        prepared=prepare_update(
            db, model, number, parent=None if restart else parent, ids=session_ids, new_ids=new_ids
        ),
    )


def _record_version(db: Db, planned: _NextVersion, result: UpdateResult) -> VersionRow:
    """Adds a learned version to its model, and makes it active unless it is worse or out of date."""
    model = db.get_one(ModelRow, planned.model_id)
    # While it learned, the operator may have withdrawn a session or its acceptance, or gone back to another version.
    sound_ids = {session.id for session in model.subject.sessions if session.state != "excluded"}
    new_sessions = [db.get_one(SessionRow, session_id) for session_id in planned.new_ids]
    is_in_doubt = not all(may_be_learned(session) for session in new_sessions)
    is_outdated = is_in_doubt or not sound_ids.issuperset(planned.session_ids)
    parent_is_still_active = model.active_number == planned.parent_number

    version = VersionRow(
        number=planned.number,
        parent_number=planned.parent_number,
        recipe=model.recipe,
        sessions=planned.session_ids,
        new_sessions=planned.new_ids,
        outdated=is_outdated,
        pool=result.pool,
        weights_path=result.weights,
        rankings_path=result.rankings,
        **result.model_dump(mode="json", include={"record", "by_session"}),
    )
    model.versions.append(version)
    is_wanted = result.record.verdict != "worse" or all(is_accepted(session, WORSE_UPDATE) for session in new_sessions)
    if is_wanted and not is_outdated and parent_is_still_active:
        model.active_number = planned.number
    refresh_states(model.subject)
    lookup.record_event(db, f"Learned version {planned.number} of {model.name}", model.subject)
    return version


def _summary(version: VersionRow, result: UpdateResult) -> str:
    """Words what a new version learned, and how well, for the job's results."""
    model = version.model
    record = result.record
    numbers = lookup.session_numbers(model.subject)
    sessions = wording.sessions([numbers[session_id] for session_id in version.new_sessions or version.sessions])
    text = f"{model.subject.name}: {model.name} v{version.number} took {sessions} on {record.device}"
    if score := record.test["brain_to_image"]:
        text += f"; top-1 {wording.percent(score.top1.value)} of {score.pool}"
        text += f", two-way {wording.percent(score.two_way.value)} over {counted(score.trials, 'test trial')}"
    text += f"; {wording.VERDICT_NAMES[record.verdict]}"
    if record.verdict == "worse" and model.active is not version:
        text += ", so not made active"
    return f"{text}."


def _learn(context: jobs.JobContext, turn: Turn, model_name: str, again: bool, progress: Progress) -> jobs.Steps:
    """Prepares, learns and records one model's next version."""
    with context.store.read() as db:
        planned = _prepare_version(db, turn, model_name, again)
    if planned is None:
        return
    preparing, learning = progress.split(1, 49)
    spec = planned.prepared.spec(context, preparing)

    # `run_lanes` runs the spec, here or on another device, and sends the result back.
    result = yield spec, learning
    assert isinstance(result, UpdateResult)
    if planned.restart:
        record = result.record.model_copy(update={"verdict": planned.restart, "restarted": True})
        result = result.model_copy(update={"record": record})
        delete_if_own(context.store.files, f"{spec.cache}/voxel-products")  # Only the earlier decoder had a use for it.

    with context.lease.write() as db:
        version = _record_version(db, planned, result)
        context.lease.add_result(db, _summary(version, result))
    context.store.files.recorded(result.weights, result.rankings)


def _cost_of_a_step(voxels: int) -> float:
    """Estimates how many images CLIP embeds in the time that one model takes to learn one session."""
    return 20 + voxels / 50


def _make_targets(context: jobs.JobContext, turn: Turn, title: str, progress: Progress) -> Progress:
    """Makes the targets that a turn lacks, and returns the part of `progress` that is left for learning."""
    with context.store.read() as db:
        subject = lookup.get_subject(db, turn.subject)
        first_model = lookup.get_model(subject, turn.models[0])
        sessions = [jobs.session_spec(db, session) for session in subject.sessions if session.number in turn.numbers]
        if first_model.active and not turn.numbers:
            sessions = jobs.learned_specs(db, first_model.active)
        pool = jobs.pool_for(db, sessions)
        voxels = subject.voxels
        kind = parse_recipe(first_model.recipe).target
    missing = context.count_unembedded(sessions, pool, kind)
    cost_of_learning = len(turn.models) * max(1, len(turn.numbers)) * _cost_of_a_step(voxels)
    embedding, learning = progress.split(missing, cost_of_learning)
    if missing:
        context.task_data(voxels, sessions, pool, kind, embedding.prefixed(f"{title}: "))
    return learning


def _take_turns(
    context: jobs.JobContext, turns: Sequence[Turn], again: bool, failures: list[Exception], progress: Progress
) -> jobs.Steps:
    """Takes one subject's turns. Each makes the targets, checks the sessions, and lets each model learn.

    A model that fails sits out the rest of the job, and keeps no other from learning. Its error joins `failures`.
    """
    stopped: set[str] = set()

    def stopping_on_failure(model_names: Sequence[str]) -> AbstractContextManager[None]:
        def stop(error: Exception) -> None:
            stopped.update(model_names)
            failures.append(error)

        return context.lease.blaming(f"{turns[0].subject}: {', '.join(model_names)}", stop)

    for turn, turn_progress in progress.each(turns):
        model_names = [name for name in turn.models if name not in stopped]
        if not model_names:
            continue
        topic = wording.sessions(turn.numbers) if turn.numbers else "a fresh start"
        title = f"{turn.subject}, {topic}"

        with stopping_on_failure(model_names):
            turn_progress = _make_targets(context, turn, title, turn_progress)
            for number in turn.numbers:
                check(context, turn.subject, number, turn_progress.paused())

        for name, part in turn_progress.each(model_names):
            if name in stopped:
                continue
            with stopping_on_failure([name]):
                yield from _learn(context, turn, name, again, part.prefixed(f"{title}, {name}: "))


def _pick_up_pictures(context: jobs.JobContext, request: UpdateRequest) -> None:
    with context.store.read() as db:
        names = [subject.name for subject in subjects_of(db, request)]
    for name in names:
        for problem in pick_up_late_pictures(context.store, context.lease.write, name):
            with context.lease.write() as db:
                context.lease.add_result(db, problem)


def _check_sessions(
    context: jobs.JobContext, request: UpdateRequest, failures: list[Exception], progress: Progress
) -> Progress:
    """Checks every new session by itself before any is learned, so that small ones can be judged together.

    Held sessions, which get no turn, are also scored by the model. Returns the part of `progress` that is left.
    """
    due = []
    images = 0.0
    cost_of_learning = 1.0
    with context.store.read() as db:
        for subject in subjects_of(db, request):
            for session in filter(is_check_due, subject.sessions):
                due.append((subject.name, session.number, session.state == "held"))
                cost_of_learning += len(subject.models) * _cost_of_a_step(subject.voxels)
                images += session.quality["used_trials"] if session.evidence is None else 0
    checking, learning = progress.split(images, cost_of_learning)

    for (subject_name, number, is_held), share in checking.each(due):
        part = share.prefixed(f"{subject_name}, session {number}: ")
        with context.lease.blaming(f"{subject_name}, session {number}", failures.append):
            if is_held:
                check(context, subject_name, number, part)
            else:
                check_by_itself(context, subject_name, number, part)
    return learning


def update(context: jobs.JobContext, request: UpdateRequest, progress: Progress) -> None:
    """Checks the sessions, plans the turns, and takes each subject's turns in a lane of their own.

    If a model fails, the others go on, and the first failure is raised at the end.
    """
    failures: list[Exception] = []
    _pick_up_pictures(context, request)
    progress = _check_sessions(context, request, failures, progress)
    with context.store.read() as db:
        turns_by_subject = plan_turns(db, request)
    if turns_by_subject:
        find_unshown_test_images(context.store, context.lease.write, progress.paused())

    lanes = []
    for turns in turns_by_subject:
        steps = partial(_take_turns, context, turns, request.again, failures)
        lanes.append(jobs.Lane(size=len(turns), steps=steps))
    jobs.run_lanes(context, lanes, progress)
    if failures:
        raise failures[0]


def run_updates(request: UpdateRequest, lease: Lease, progress: Progress) -> None:
    """Runs the updates that a job asks for."""
    update(jobs.JobContext(lease), request, progress)
