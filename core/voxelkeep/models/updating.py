"""Gives each model the sessions that it has not had, and records the versions that result."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from voxelkeep import wording
from voxelkeep.compute.context import JobContext
from voxelkeep.compute.gathering import pool_for, session_spec
from voxelkeep.compute.lanes import Lane, Steps, run_lanes
from voxelkeep.jobs.lease import Lease
from voxelkeep.models.preparing import prepare_update
from voxelkeep.models.requests import UpdateRequest
from voxelkeep.progress import Progress
from voxelkeep.recipes import parse_recipe
from voxelkeep.sessions.checking import check
from voxelkeep.sessions.splits import find_unshown_test_images
from voxelkeep.sessions.states import refresh_states
from voxelkeep.states import USABLE_STATES
from voxelkeep.store import lookup
from voxelkeep.store.database import Db
from voxelkeep.store.tables import ModelRow, SessionRow, VersionRow
from voxelkeep.tasks.specs import UpdateResult

_FEWEST_TRAINING_TRIALS = 2


@dataclass(frozen=True)
class _Turn:
    """Some sessions, for some models. Planned at the start, and checked again when its time comes."""

    subject: str
    numbers: list[int]
    models: list[str]


def _pending(model: ModelRow, again: bool) -> list[SessionRow]:
    had = set(model.active.sessions if model.active else ()) if again else model.taken
    return [s for s in model.subject.sessions if s.id not in had and s.state in USABLE_STATES]


def _plan(db: Db, subject: str | None, model: str | None, together: bool, again: bool) -> list[_Turn]:
    turns = []
    for row in [lookup.get_subject(db, subject)] if subject else lookup.subjects(db):
        pending = {m.name: [s.number for s in _pending(m, again)] for m in row.models if model in (None, m.name)}
        numbers = sorted({number for wanted in pending.values() for number in wanted})
        for group in [numbers] if together and numbers else [[number] for number in numbers]:
            turns.append(_Turn(row.name, group, [name for name, wanted in pending.items() if set(wanted) & set(group)]))
    return turns


def _summary(model: ModelRow, version: VersionRow, result: UpdateResult) -> str:
    numbers, facts = lookup.session_numbers(model.subject), result.facts
    text = f"{model.subject.name}: {model.name} v{version.number} took "
    text += f"{wording.sessions([numbers[s] for s in version.new_sessions])} on {facts.device}"
    if score := facts.test["brain_to_image"]:
        text += f"; top-1 {wording.percent(score.top1.value)} of {score.pool}"
        text += f", two-way {wording.percent(score.two_way.value)} over {wording.counted(score.trials, 'test trial')}"
    return f"{text}; {wording.VERDICT_NAMES[facts.verdict]}{', so not made active' * (facts.verdict == 'worse')}."


def _learn(context: JobContext, turn: _Turn, name: str, again: bool, progress: Progress) -> Steps:
    with context.store.read() as db:
        subject = lookup.get_subject(db, turn.subject)
        model = lookup.get_model(subject, name)
        parent = model.active
        # A first version needs something to learn from, so sessions before it join its step.
        new = [
            s
            for s in _pending(model, again)
            if s.number in turn.numbers or (not parent and s.number < turn.numbers[-1])
        ]
        if not new or (not parent and sum(s.quality["training_trials"] for s in new) < _FEWEST_TRAINING_TRIALS):
            return
        new_ids = [session.id for session in new]
        ids = [*(parent.sessions if parent else ()), *new_ids]
        model_id, parent_number, number = model.id, model.active_number, len(model.versions) + 1
        prepared = prepare_update(db, model, number, parent, ids, new_ids)
    result = yield prepared.spec(context, progress.part(0, 0.02)), progress.part(0.02, 1)
    assert isinstance(result, UpdateResult)

    with context.lease.write() as db:
        model = db.get_one(ModelRow, model_id)
        # While this ran, the operator may have withdrawn a session, or gone back to another version.
        sound = {session.id for session in model.subject.sessions if session.state != "excluded"}
        version = VersionRow(
            number=number,
            parent_number=parent_number,
            sessions=ids,
            new_sessions=new_ids,
            outdated=not sound.issuperset(ids),
            pool=prepared.pool,
            weights_path=result.weights,
            rankings_path=result.rankings,
            **result.model_dump(mode="json", include={"facts", "by_session"}),
        )
        model.versions.append(version)
        if result.facts.verdict != "worse" and not version.outdated and model.active_number == parent_number:
            model.active_number = number
        refresh_states(model.subject)
        lookup.record_event(db, f"Learned version {number} of {name}", model.subject)
        context.lease.add_result(db, _summary(model, version, result))
    context.store.files.recorded(result.weights, result.rankings)


def _embed(context: JobContext, turn: _Turn, progress: Progress) -> float:
    """Makes the turn's targets first, and returns the share of the progress bar that this took."""
    with context.store.read() as db:
        subject = lookup.get_subject(db, turn.subject)
        sessions = [session_spec(db, session) for session in subject.sessions if session.number in turn.numbers]
        pool, voxels = pool_for(db, sessions), subject.voxels
        kind = parse_recipe(lookup.get_model(subject, turn.models[0]).recipe).target
    missing = context.count_unembedded(sessions, pool, kind)
    # Roughly how many images CLIP embeds in the time that the models take to learn.
    share = missing / (missing + len(turn.models) * len(turn.numbers) * (20 + voxels / 50))
    if missing:
        context.task_data(voxels, sessions, pool, kind, progress.part(0, share))
    return share


def _take_turns(
    context: JobContext, turns: Sequence[_Turn], again: bool, failures: list[Exception], progress: Progress
) -> Steps:
    """One subject's. A model that fails sits out the rest of the job, and keeps no other from learning."""
    stopped: set[str] = set()

    def blaming(names: Sequence[str]) -> AbstractContextManager[None]:
        def stop(error: Exception) -> None:
            stopped.update(names)
            failures.append(error)

        return context.lease.blaming(f"{turns[0].subject}: {', '.join(names)}", stop)

    for index, turn in enumerate(turns):
        where = f"{turn.subject}, {wording.sessions(turn.numbers)}"
        part = progress.part(index / len(turns), (index + 1) / len(turns))
        if names := [name for name in turn.models if name not in stopped]:
            with blaming(names):
                part = part.part(_embed(context, turn, part.part(0, 1, f"{where}: ")), 1)
                for number in turn.numbers:
                    check(context, turn.subject, number, part.part(0, 0))
        for place, name in enumerate(names):
            if name not in stopped:
                with blaming([name]):
                    own = part.part(place / len(names), (place + 1) / len(names), f"{where}, {name}: ")
                    yield from _learn(context, turn, name, again, own)


def update(context: JobContext, request: UpdateRequest, progress: Progress) -> None:
    with context.store.read() as db:
        turns = _plan(db, request.subject, request.model, request.together, request.again)
    if turns:
        find_unshown_test_images(context.store, context.lease.write, progress.part(0, 0))
    failures: list[Exception] = []
    by_subject = [list(group) for _, group in groupby(turns, lambda turn: turn.subject)]
    run_lanes(
        context,
        [Lane(len(own), partial(_take_turns, context, own, request.again, failures)) for own in by_subject],
        progress,
    )
    if failures:
        raise failures[0]


def run_updates(request: UpdateRequest, lease: Lease, progress: Progress) -> None:
    """Runs the updates that a job asks for."""
    update(JobContext(lease), request, progress)
