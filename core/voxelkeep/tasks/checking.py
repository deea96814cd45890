"""Runs the signal test, the comparison of tuning and the alignment check on stored sessions, without test trials.

Where a session is too small to be tested alone, the sessions around it add their trials.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from voxelkeep.learning.decoders import Decoder
from voxelkeep.qc.agreement import have_same_tuning, image_components, tuning_of_halves
from voxelkeep.qc.results import ENOUGH_TRIALS, Problem, SignalResult
from voxelkeep.qc.signal import MAX_TRIALS as MAX_TRIALS
from voxelkeep.qc.signal import PermutationTest, SignalTrials, design_problem, image_kernel, session_result
from voxelkeep.qc.table_alignment import check_alignment
from voxelkeep.qc.trial_order import place_codes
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
    if record is None or record.basis in ("only_test", "confounded"):
        return False
    if record.basis == "repeats":  # They would agree even if every name led to the wrong image.
        return record.picture_trials < ENOUGH_TRIALS
    return record.signal == "unknown" or bool(record.judged_with)


def _signal_trials(
    loader: Loader, members: Sequence[SessionToTest], z_scores: torch.Tensor, taken: slice
) -> SignalTrials:
    """Puts the sessions' trials one after another, as they are in `z_scores`, and takes a part of them."""
    specs = [each.spec for each in members]
    usable = torch.cat([loader.trial_mask(spec, "train", "validation", None) for spec in specs])[taken]
    has_image = torch.cat([loader.trial_mask(spec, "train", "validation") for spec in specs])[taken]
    target_rows = torch.cat([loader.rows(spec.images) for spec in specs])[taken]
    distinct_images, image_of_trial = target_rows[has_image].unique(return_inverse=True)
    images = torch.full_like(target_rows, -1)
    images[has_image] = image_of_trial

    labels = [label for each in members for label in each.labels][taken]
    codes = {label: code for code, label in enumerate(labels) if label}
    return SignalTrials(
        z_scores=z_scores[taken].float().numpy(),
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
    design = {"is_blocked": is_blocked, "confound": result.problem and result.problem.details.get("confound")}
    return SignalRecord.model_validate({"signal": result.signal, "basis": basis, **figures, **design})


def _part_alone(loader: Loader, session: SessionToTest, z_scores: torch.Tensor, part: slice) -> SignalTrials:
    """Takes a part of one session, and looks at the order of its images."""
    trials = _signal_trials(loader, [session], z_scores, part)
    rows = loader.rows(session.spec.images)[part][torch.from_numpy(trials.images >= 0)]
    features = loader.sampled_targets(rows).numpy()
    return replace(
        trials, confound=design_problem(trials.images, features, trials.runs, loader.drifts[session.spec.id])
    )


def signal_alone(loader: Loader, session: SessionToTest) -> SessionToTest:
    """Tests one session by itself, and returns it with the result."""
    usable = loader.trial_mask(session.spec, "train", "validation", None).tolist()
    if not any(is_usable and label for is_usable, label in zip(usable, session.labels, strict=True)):
        record = SignalRecord(signal="unknown", basis="only_test", strength=0, trials=0, picture_trials=0)
        return session._replace(record=record, problem=None)
    z_scores = loader.z_scored(session.spec)
    result = session_result(np.array(session.spec.runs), partial(_part_alone, loader, session, z_scores))
    return session._replace(record=_record(result, bool(loader.blocked_sessions)), problem=result.problem)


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
    trials = _signal_trials(loader, members, torch.cat([loader.z_scored(each.spec) for each in members]), slice(None))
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


def compare_tuning(loader: Loader) -> dict[tuple[int, int], bool | None]:
    """Says, by the ids of every two of the loader's sessions, whether their tuning is the same, if that is clear."""
    specs = loader.data.sessions
    masks = [loader.trial_mask(spec, "train", "validation") for spec in specs]
    shown = [loader.rows(spec.images)[mask] for spec, mask in zip(specs, masks, strict=True)]
    distinct = torch.cat(shown).unique()
    components = image_components(loader.sampled_targets(distinct).numpy())
    tunings = {}
    for spec, mask, rows in zip(specs, masks, shown, strict=True):
        if components is not None:
            images = torch.searchsorted(distinct, rows).numpy()
            runs = np.array(spec.runs)[mask.numpy()]
            tunings[spec.id] = tuning_of_halves(loader.z_scored(spec)[mask].numpy(), images, runs, components)
    pairs = combinations([spec.id for spec in specs], 2)
    return {
        (first, second): have_same_tuning(tunings.get(first, []), tunings.get(second, [])) for first, second in pairs
    }


def _placed_images(session: SessionSpec) -> list[set[tuple[int, int]]]:
    """Gives each trial's image with its place in the run, counted from either end."""
    places = place_codes(np.array(session.runs)).T.tolist()
    return [{(image, place) for place in own if image} for image, own in zip(session.images, places, strict=True)]


def _shown_at_same_place(session: SessionSpec, learned: Sequence[SessionSpec]) -> NDArray[np.bool_]:
    known = {placed for earlier in learned for trial in _placed_images(earlier) for placed in trial}
    return np.array([not known.isdisjoint(trial) for trial in _placed_images(session)])


def score_session(
    decoder: Decoder, loader: Loader, version: VersionSpec, learned: Sequence[SessionSpec], model: str, number: int
) -> tuple[ModelCheck, Problem | None]:
    """Scores the loader's one session with a version that has not learned it.

    `learned` are the latest sessions that the version has learned. `model` and `number` name the version.
    """
    (session,) = loader.data.sessions
    labelled = loader.trial_mask(session, "train", "validation")
    target_rows = loader.rows(session.images)[labelled]
    images, columns = target_rows.unique(return_inverse=True)
    scores = score_pairs(decoder, loader.z_scored(session), loader.targets[images])  # trials x images
    shown = np.full(len(labelled), -1)  # each trial's column in `scores`, or -1
    shown[labelled.numpy()] = columns.numpy()

    usable = loader.trial_mask(session, "train", "validation", None).numpy()
    # With few images, the validation score alone is too uncertain to expect anything.
    earlier_scores = (version.record.validation, version.record.cross_validation)
    expected = max((score.two_way.low for score in earlier_scores if score), default=0.5)
    familiar = _shown_at_same_place(session, learned)
    accuracy, z, problem = check_alignment(scores.numpy(), shown, usable, np.array(session.runs), expected, familiar)
    return ModelCheck(model=model, version=number, trials=len(columns), two_way=accuracy, strength=z), problem
