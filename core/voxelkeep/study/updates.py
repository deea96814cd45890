"""Updates models: trains each on the sessions that it has not learned, and records the new versions.

`Study.update` calls `queue_update`, and the worker then calls `run_update_job`. That plans the update steps. For each
step and model, `_update_model` builds an `UpdateSpec`, and has `run_update_task` in `tasks/update.py` run it.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple

# Whatever needs NumPy or torch is reached through its package, so that queueing an update loads neither.
from voxelkeep import jobs, study
from voxelkeep.display import wording
from voxelkeep.errors import InputError
from voxelkeep.jobs.lease import Lease
from voxelkeep.jobs.queue import JobRequest, submit
from voxelkeep.learning.recipes import parse_recipe
from voxelkeep.metrics.scores import Verdict
from voxelkeep.progress import Progress
from voxelkeep.store import lookup
from voxelkeep.store.database import Db
from voxelkeep.store.deleting import delete_if_own
from voxelkeep.store.layout import cache_folder, version_folder
from voxelkeep.store.tables import ModelRow, SessionRow, SubjectRow, VersionRow
from voxelkeep.study.flags import WORSE_UPDATE, is_accepted
from voxelkeep.study.holding import may_be_learned, refresh_states
from voxelkeep.study.models import (
    awaits_new_decoder,
    borrows_withdrawn_data,
    is_retired_version,
    offered_donors,
    pending_sessions,
)
from voxelkeep.tasks.specs import DonorSpec, UpdateResult, UpdateSpec
from voxelkeep.text import counted

_MIN_TRAINING_TRIALS = 2


class UpdateRequest(JobRequest, frozen=True):
    """Train models on the sessions that they have not learned."""

    kind = "update"

    subject: str | None = None  # None is every subject
    model: str | None = None  # None is every model
    together: bool = False  # all sessions in one step
    again: bool = False  # also the sessions of versions that were rejected or rolled back


class _UpdateStep(NamedTuple):
    """Sessions that some of a subject's models learn at once. It is planned first, and checked again when it runs."""

    subject: str
    numbers: list[int]  # of the sessions, in rising order. With none, the models are only retrained from scratch
    models: list[str]


def _requested_subjects(db: Db, request: UpdateRequest) -> Sequence[SubjectRow]:
    return [lookup.get_subject(db, request.subject)] if request.subject is not None else lookup.subjects(db)


def queue_update(db: Db, request: UpdateRequest) -> int:
    """Queues an update, and returns the job's id. A wrong request is refused at once."""
    subjects = _requested_subjects(db, request)
    named = [model for subject in subjects for model in subject.models if model.name == request.model]
    if request.model is not None and not named:
        if not subjects:
            raise InputError("no_subjects", "The study has no subject yet, and so no model.")
        lookup.get_model(subjects[0], request.model)  # This refuses, and says which models there are.
    if named and all(model.paused for model in named):
        raise InputError(
            "model_paused", f"{request.model} is paused. To update it again, set the study's encoder back to it."
        )
    return submit(db, request, f"Update {request.subject or 'every subject'}", request.subject)


def run_update_job(request: UpdateRequest, lease: Lease, progress: Progress) -> None:
    update_models(jobs.JobContext(lease), request, progress)


def update_models(context: jobs.JobContext, request: UpdateRequest, progress: Progress) -> None:
    """Checks the new sessions, plans the update steps, and runs each subject's steps as one chain of tasks.

    If a model fails, the others go on, and the first failure is raised at the end.
    """
    failures: list[Exception] = []
    _add_late_images(context, request)
    progress = _check_sessions(context, request, failures, progress)
    with context.store.read() as db:
        # The requested subjects come first, so that the others can borrow from their new versions.
        subjects = dict.fromkeys([*_requested_subjects(db, request), *lookup.subjects(db)])
        plans = [steps for subject in subjects if (steps := _plan_steps(subject, request))]
    if plans:
        study.find_unshown_test_images(context.store, context.lease.write, progress.paused())

    chains = [jobs.TaskChain(len(steps), partial(_run_steps, steps, request.again, failures)) for steps in plans]
    jobs.run_chains(context, chains, progress)
    if failures:
        raise failures[0]


def _add_late_images(context: jobs.JobContext, request: UpdateRequest) -> None:
    with context.store.read() as db:
        names = [subject.name for subject in _requested_subjects(db, request)]
    for name in names:
        for problem in study.pick_up_late_images(context.store, context.lease.write, name):
            with context.lease.write() as db:
                context.lease.add_result(db, problem)


def _step_cost(voxels: int) -> float:
    """Estimates how many images CLIP embeds in the time that one model takes to learn one session."""
    return 20 + voxels / 50


def _check_sessions(
    context: jobs.JobContext, request: UpdateRequest, failures: list[Exception], progress: Progress
) -> Progress:
    """Checks every new session before any is learned, so that sessions can be tested together and compared.

    A held session gets no update step, so the model scores it here. Returns the part of `progress` that is left.
    """
    due = []
    images = 0.0
    learning_cost = 1.0
    with context.store.read() as db:
        for subject in _requested_subjects(db, request):
            for session in filter(study.is_check_due, subject.sessions):
                due.append((subject.name, session.number, session.state == "held"))
                learning_cost += len(subject.models) * _step_cost(subject.voxels)
                images += session.quality["used_trials"] if session.evidence is None else 0
    checking, learning = progress.split(images, learning_cost)

    for (subject_name, number, is_held), part in checking.each(due):
        title = f"{subject_name}, session {number}"
        run_checks = study.check_session if is_held else study.check_without_model
        with context.lease.isolating_failure(title, failures.append):
            run_checks(context, subject_name, number, part.prefixed(f"{title}: "))
    for subject_name, number, _ in due:
        with context.lease.isolating_failure(f"{subject_name}, session {number}", failures.append):
            study.compare_with_others(context, subject_name, number, learning.paused())
    return learning


def _plan_steps(subject: SubjectRow, request: UpdateRequest) -> list[_UpdateStep]:
    """Plans a step for each session that some model has not learned, or one step for all of them together.

    Retraining from scratch is a first step of its own, so that the curves tell its effect from a session's. A model
    that borrowed withdrawn data is retrained whichever subject and model were requested.
    """
    is_requested = request.subject in (None, subject.name)
    requested = [model for model in subject.models if is_requested and request.model in (None, model.name)]
    retired = [model for model in requested if awaits_new_decoder(model)]
    steps = []
    if restarting := [model.name for model in subject.models if model in retired or borrows_withdrawn_data(model)]:
        steps.append(_UpdateStep(subject.name, numbers=[], models=restarting))

    pending = {model.name: {row.number for row in pending_sessions(model, request.again)} for model in requested}
    numbers = sorted(set().union(*pending.values()))
    groups = [numbers] if request.together and numbers else [[number] for number in numbers]
    for group in groups:
        models = [name for name, own_numbers in pending.items() if own_numbers.intersection(group)]
        steps.append(_UpdateStep(subject.name, group, models))
    return steps


def _run_steps(
    steps: Sequence[_UpdateStep], again: bool, failures: list[Exception], runner: jobs.TaskRunner, progress: Progress
) -> None:
    """Runs one subject's steps. Each makes the targets, checks the sessions, and updates its models.

    A model that fails skips the remaining steps, and its error is added to `failures`. The other models go on.
    """
    context = runner.context
    stopped: set[str] = set()

    def stopping_on_failure(model_names: Sequence[str]) -> AbstractContextManager[None]:
        def stop(error: Exception) -> None:
            stopped.update(model_names)
            failures.append(error)

        return context.lease.isolating_failure(f"{steps[0].subject}: {', '.join(model_names)}", stop)

    for step, step_progress in progress.each(steps):
        model_names = [name for name in step.models if name not in stopped]
        if not model_names:
            continue
        topic = wording.sessions(step.numbers) if step.numbers else "retraining from scratch"
        title = f"{step.subject}, {topic}"

        with stopping_on_failure(model_names):
            step_progress = _make_targets(context, step, title, step_progress)
            for number in step.numbers:
                study.check_session(context, step.subject, number, step_progress.paused())

        for name, part in step_progress.each(model_names):
            if name not in stopped:
                with stopping_on_failure([name]):
                    _update_model(runner, step, name, again, part.prefixed(f"{title}, {name}: "))


def _make_targets(context: jobs.JobContext, step: _UpdateStep, title: str, progress: Progress) -> Progress:
    """Makes the targets that a step lacks, and returns the part of `progress` that is left for learning."""
    with context.store.read() as db:
        subject = lookup.get_subject(db, step.subject)
        first_model = lookup.get_model(subject, step.models[0])
        sessions = [jobs.session_spec(db, session) for session in subject.sessions if session.number in step.numbers]
        if first_model.active and not step.numbers:
            sessions = jobs.learned_specs(db, first_model.active)
        kind = parse_recipe(first_model.recipe).target
        data = jobs.data_spec(db, subject.voxels, sessions, jobs.pool_for(db, sessions), kind)
    learning_cost = len(step.models) * max(1, len(step.numbers)) * _step_cost(data.voxels)
    embedding, learning = progress.split(len(context.images_without_targets(data)), learning_cost)
    context.with_targets(data, embedding.prefixed(f"{title}: "))
    return learning


def _update_model(runner: jobs.TaskRunner, step: _UpdateStep, name: str, again: bool, progress: Progress) -> None:
    """Trains and records a model's next version, if the step still has something for it to learn."""
    context = runner.context
    with context.store.read() as db:
        model = lookup.get_model(lookup.get_subject(db, step.subject), name)
        new_ids = [session.id for session in _sessions_to_learn(model, step, again)]
        restart: Verdict | None = "stopped_borrowing" if borrows_withdrawn_data(model) else None
        if not (new_ids or restart or awaits_new_decoder(model)):
            return
        parent = model.active
        if parent and is_retired_version(parent):
            restart = "new_decoder"
        # The row joins the database only in `_record_version`, once its files are written.
        version = VersionRow(
            model_id=model.id,
            number=len(model.versions) + 1,
            parent_number=model.active_number,
            sessions=parent.sessions + new_ids if parent else new_ids,
            new_sessions=new_ids,
        )
        spec = update_spec(db, version, parent=None if restart else parent)

    embedding, learning = progress.split(1, 49)
    spec = spec.model_copy(update={"data": context.with_targets(spec.data, embedding)})
    result = runner.run(spec, learning)
    assert result
    if restart:
        record = result.record.model_copy(update={"verdict": restart, "restarted": True})
        result = result.model_copy(update={"record": record})
        delete_if_own(context.store.files, f"{spec.cache}/voxel-products")  # Only the retired decoder used this cache.

    with context.lease.write() as db:
        _record_version(db, version, result)
        context.lease.add_result(db, _summary(version, result))
    context.store.files.recorded(result.weights, result.rankings)


def _sessions_to_learn(model: ModelRow, step: _UpdateStep, again: bool) -> list[SessionRow]:
    """Lists the sessions that a model learns in a step, as the study stands now. There may be none."""
    pending = pending_sessions(model, again)
    if model.active or not step.numbers:
        return [session for session in pending if session.number in step.numbers]
    # A first version needs training trials, so earlier sessions that had too few join its step.
    sessions = [session for session in pending if session.number <= step.numbers[-1]]
    training_trials = sum(session.quality["training_trials"] for session in sessions)
    return sessions if training_trials >= _MIN_TRAINING_TRIALS else []


def update_spec(
    db: Db,
    version: VersionRow,
    parent: VersionRow | None,
    pool: list[int] | None = None,
    donors: list[DonorSpec] | None = None,
) -> UpdateSpec:
    """Describes the task that trains `version`. Its data may still lack targets, which `JobContext.with_targets` adds.

    Without a `parent`, all the version's sessions are learned from scratch. The `pool` and the `donors` are the study's
    current ones unless they are given, as they are to rebuild a version.
    """
    model = db.get_one(ModelRow, version.model_id)
    subject = model.subject
    recipe = parse_recipe(model.recipe)
    sessions = jobs.learned_specs(db, version)
    if pool is None:
        pool = jobs.pool_for(db, sessions)
    if donors is None:
        donors = offered_donors(db, subject, recipe.target) if recipe.linear_recipe else []
    return UpdateSpec(
        data=jobs.data_spec(db, subject.voxels, sessions, pool, recipe.target),
        recipe=recipe,
        new_sessions=version.new_sessions if parent else version.sessions,
        pool=pool,
        parent=jobs.version_spec(parent) if parent else None,
        donors=donors,
        folder=version_folder(subject.id, model.id, version.number),
        cache=cache_folder(subject.id),
    )


def _record_version(db: Db, version: VersionRow, result: UpdateResult) -> None:
    """Adds a trained version to its model, and makes it active unless it is worse or outdated."""
    model = db.get_one(ModelRow, version.model_id)
    # During training, the operator may have withdrawn a session or its acceptance, or activated another version.
    included_ids = {session.id for session in model.subject.sessions if session.state != "excluded"}
    new_sessions = [db.get_one(SessionRow, session_id) for session_id in version.new_sessions]
    needs_review = not all(may_be_learned(session) for session in new_sessions)
    parent_is_still_active = model.active_number == version.parent_number

    version.outdated = needs_review or not included_ids.issuperset(version.sessions)
    version.recipe = model.recipe
    version.pool = result.pool
    version.weights_path = result.weights
    version.rankings_path = result.rankings
    stored = result.model_dump(mode="json")
    version.record = stored["record"]
    version.by_session = stored["by_session"]
    model.versions.append(version)

    is_wanted = result.record.verdict != "worse" or all(is_accepted(session, WORSE_UPDATE) for session in new_sessions)
    if is_wanted and not version.outdated and parent_is_still_active:
        model.active_number = version.number
    refresh_states(model.subject)
    lookup.record_event(db, f"Learned version {version.number} of {model.name}", model.subject)


def _summary(version: VersionRow, result: UpdateResult) -> str:
    """Says what a new version learned, and how well, for the job's results."""
    model = version.model
    record = result.record
    numbers = lookup.session_numbers(model.subject)
    sessions = wording.sessions([numbers[session_id] for session_id in version.new_sessions or version.sessions])
    text = f"{model.subject.name}: {model.name} v{version.number} was trained on {sessions} ({record.device})"
    if score := record.test["brain_to_image"]:
        text += f"; top-1 {wording.percent(score.top1.value)} of {score.pool}"
        text += f", pairwise {wording.percent(score.two_way.value)} over {counted(score.trials, 'test trial')}"
    text += f"; {wording.VERDICT_NAMES[record.verdict]}"
    if record.verdict == "worse" and model.active is not version:
        text += ", so it was not made active"
    return f"{text}."
