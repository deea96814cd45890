"""Runs the signal test and the alignment check on stored sessions, without their test trials.

Where a session is too small to be settled alone, the sessions around it add their trials.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from voxelkeep.learning.decoders import Decoder
from voxelkeep.qc.results import ENOUGH_TRIALS, Problem, SignalResult
from voxelkeep.qc.signal import MAX_TRIALS as MAX_TRIALS
from voxelkeep.qc.signal import PermutationTest, SignalTrials, image_kernel
from voxelkeep.qc.table_alignment import check_alignment
from voxelkeep.store.records import ModelCheck, SignalRecord
from voxelkeep.tasks.evaluation import score_pairs
from voxelkeep.tasks.loading import Loader
from voxelkeep.tasks.specs import SessionSpec, VersionSpec

_STORED_BASIS = {"images": "pictures", "problem": "doubt"}


class SessionToTest(NamedTuple):
    """A session that is tested, or that helps to test another, with what its latest test found."""

    number: int
    spec: SessionSpec
    labels: list[int | str]  # for each trial, its image's id or, without a file, what the table calls it
    record: SignalRecord | None
    problem: Problem | None


def is_unsettled(record: SignalRecord | None) -> bool:
    """Says whether a session has been tested, and other sessions may yet change the result."""
    if record is None or record.basis == "only_test":
        return False
    if record.basis == "repeats":  # They would agree even if every name led to the wrong image.
        return record.picture_trials < ENOUGH_TRIALS
    return record.signal == "unknown" or bool(record.judged_with)


def _signal_trials(loader: Loader, members: Sequence[SessionToTest]) -> SignalTrials:
    """Puts the sessions' trials one after another. Of a very long session, only the start is taken."""
    specs = [each.spec for each in members]
    taken = slice(MAX_TRIALS)
    usable = torch.cat([loader.trial_mask(spec, "train", "validation", None) for spec in specs])[taken]
    has_image = torch.cat([loader.trial_mask(spec, "train", "validation") for spec in specs])[taken]
    target_rows = torch.cat([loader.rows(spec.images) for spec in specs])[taken]
    distinct_images, image_of_trial = target_rows[has_image].unique(return_inverse=True)
    images = torch.full_like(target_rows, -1)
    images[has_image] = image_of_trial

    labels = [label for each in members for label in each.labels][taken]
    codes = {label: code for code, label in enumerate(labels) if label}
    z_scores = torch.cat([loader.z_scored(spec) for spec in specs])[taken]
    return SignalTrials(
        z_scores=z_scores.float().numpy(),
        usable=usable.numpy(),
        sessions=np.concatenate([np.full(len(each.labels), each.number) for each in members])[taken],
        runs=np.concatenate([spec.runs for spec in specs])[taken],
        labels=np.array([codes.get(label, -1) for label in labels]),
        images=images.numpy(),
        kernel=image_kernel(loader.targets[distinct_images], loader.has_places),
        is_blocked=bool(loader.blocked_sessions),
    )


def _record(result: SignalResult, is_blocked: bool) -> SignalRecord:
    basis = _STORED_BASIS.get(result.basis, result.basis)
    figures = {"strength": result.z, "trials": result.trials, "picture_trials": result.image_trials}
    return SignalRecord.model_validate({"signal": result.signal, "basis": basis, "is_blocked": is_blocked, **figures})


def signal_alone(loader: Loader, session: SessionToTest) -> SessionToTest:
    """Tests one session by itself, and returns it with the result."""
    trials = _signal_trials(loader, [session])
    if not (trials.usable & (trials.labels >= 0)).any():
        record = SignalRecord(signal="unknown", basis="only_test", strength=0, trials=0, picture_trials=0)
        return session._replace(record=record, problem=None)
    result = PermutationTest(trials, [session.number]).result()
    return session._replace(record=_record(result, trials.is_blocked), problem=result.problem)


def _with_joint_result(
    own: SignalRecord, joint: SignalResult, numbers: list[int]
) -> tuple[SignalRecord, Problem | None]:
    """Gives a session that has no problem of its own what the sessions with these `numbers` show as one."""
    if joint.problem:
        # Repeats that agree clear a session of every problem but that of the wrong images.
        if own.signal != "present" or joint.problem.code == "wrong_pictures":
            return own.model_copy(update={"signal": "absent", "basis": "doubt", "judged_with": numbers}), joint.problem
    elif joint.signal == "present" and own.signal == "unknown":
        return own.model_copy(update={"basis": "together", "judged_with": numbers}), None
    return own, None


def _still_stands(earlier: SignalRecord, earlier_problem: Problem | None, new: SignalRecord) -> bool:
    """Says whether to keep an earlier result. The neighbours change, and an inconclusive test refutes nothing."""
    if new.signal != "unknown":
        return False
    if new.basis == "together":  # That refutes only the finding that these sessions have no signal.
        return earlier.signal == "present" or (earlier_problem is not None and earlier_problem.code != "no_signal")
    return earlier.signal != "unknown" or earlier.basis == "together"


def signal_with_neighbours(loader: Loader, members: Sequence[SessionToTest]) -> list[SessionToTest]:
    """Tests each unsettled session with the others' help, and then the rest as one. Returns those with a new result."""
    members = sorted(members, key=lambda each: each.number)
    trials = _signal_trials(loader, members)
    unsettled = [each for each in members if is_unsettled(each.record)]
    results = {each.number: PermutationTest(trials, [each.number]).result() for each in unsettled}
    left = [number for number, result in results.items() if result.basis != "images" and not result.problem]
    joint = PermutationTest(trials, left).result() if len(left) > 1 else None

    revised = []
    for each in unsettled:
        assert each.record
        record = _record(results[each.number], each.record.is_blocked)
        problem = results[each.number].problem
        if joint and each.number in left:
            record, problem = _with_joint_result(record, joint, left)
        if not _still_stands(each.record, each.problem, record):
            revised.append(each._replace(record=record, problem=problem))
    return revised


def score_session(
    decoder: Decoder, loader: Loader, version: VersionSpec, model: str, number: int
) -> tuple[ModelCheck, Problem | None]:
    """Scores the loader's one session with a version that has not learned it. `model` and `number` name the version."""
    (session,) = loader.data.sessions
    labelled = loader.trial_mask(session, "train", "validation")
    target_rows = loader.rows(session.images)[labelled]
    images, columns = target_rows.unique(return_inverse=True)
    scores = score_pairs(decoder, loader.z_scored(session), loader.targets[images])  # trials x images
    shown = np.full(len(labelled), -1)  # each trial's column in `scores`, or -1
    shown[labelled.numpy()] = columns.numpy()

    usable = loader.trial_mask(session, "train", "validation", None).numpy()
    validation = version.record.validation
    expected = validation.two_way.low if validation else 0.5
    accuracy, z, problem = check_alignment(scores.numpy(), shown, usable, np.array(session.runs), expected)
    return ModelCheck(model=model, version=number, trials=len(columns), two_way=accuracy, strength=z), problem
