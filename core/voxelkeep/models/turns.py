"""Plans an update job: which models learn which sessions, and in what order."""

from dataclasses import dataclass

from voxelkeep.models.requests import UpdateRequest, subjects_of
from voxelkeep.models.status import awaits_new_decoder, borrows_withdrawn_data, pending_sessions
from voxelkeep.store import lookup
from voxelkeep.store.database import Db
from voxelkeep.store.tables import ModelRow, SessionRow, SubjectRow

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
