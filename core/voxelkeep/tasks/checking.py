"""Judges a session by its own betas and table. Where that settles nothing, the sessions around it add theirs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from voxelkeep.display import wording
from voxelkeep.learning.algebra import row_products
from voxelkeep.learning.decoders import Decoder
from voxelkeep.learning.feature_grid import PLACES, gaussian_windows
from voxelkeep.qc.alignment import check_alignment
from voxelkeep.qc.results import ENOUGH_TRIALS, Check, Evidence, Flag
from voxelkeep.qc.signal import Judge, Showings
from voxelkeep.tasks.evaluation import score_pairs
from voxelkeep.tasks.loading import Loader
from voxelkeep.tasks.specs import SessionSpec, VersionSpec

# Judged at once. The work grows with the square of the pictures, and the cube of the trials.
MOST_TRIALS = 3000
# No receptive field is known yet, and visual cortex gives most of its area to the centre.
_CENTRAL_FIELD = np.array([[0, 0, 0.25]], np.float32)
_WHOLE_IMAGE_WEIGHT = 0.4  # That token then has about a tenth of the variance.


class Member(NamedTuple):
    """A session that is judged, or that helps to judge another."""

    number: int
    spec: SessionSpec
    labels: list[int | str]  # for each trial, its image's id or, without a file, what the table calls it
    evidence: Evidence | None  # so far


def is_unsettled(evidence: Evidence) -> bool:
    """Says whether other sessions may yet change what is known of a session."""
    if evidence.basis == "repeats":  # They would agree even if every name led to the wrong picture.
        return evidence.picture_trials < ENOUGH_TRIALS
    if evidence.basis == "only_test":
        return False
    return evidence.signal == "unknown" or bool(evidence.judged_with)


def _image_products(loader: Loader, images: torch.Tensor) -> torch.Tensor:
    """Multiplies the centred targets of `images`, which gives images x images with a mean diagonal of 1."""
    targets = loader.targets[images].float()
    targets -= targets.mean(0)
    if loader.has_places:
        targets[:, :PLACES] *= torch.from_numpy(gaussian_windows(_CENTRAL_FIELD)).T.sqrt()
        targets[:, PLACES] *= _WHOLE_IMAGE_WEIGHT
    products = row_products(targets.flatten(1))
    return products / (products.diagonal().mean() + 1e-20)


def _showings(loader: Loader, members: Sequence[Member]) -> Showings:
    """Puts the members' trials one after another. Of a very long session, only the start is taken."""
    specs = [each.spec for each in members]
    taken = slice(MOST_TRIALS)
    usable = torch.cat([loader.trial_mask(spec, "train", "validation", None) for spec in specs])[taken]
    has_picture = torch.cat([loader.trial_mask(spec, "train", "validation") for spec in specs])[taken]
    target_rows = torch.cat([loader.rows(spec.images) for spec in specs])[taken]
    distinct_images, image_of_trial = target_rows[has_picture].unique(return_inverse=True)
    images = torch.full_like(target_rows, -1)
    images[has_picture] = image_of_trial

    labels = [label for each in members for label in each.labels][taken]
    codes = {label: code for code, label in enumerate(labels) if label}
    z_scores = torch.cat([loader.z_scored(spec) for spec in specs])[taken]
    return Showings(
        z_scores=z_scores.float().numpy(),
        usable=usable.numpy(),
        sessions=np.concatenate([np.full(len(each.labels), each.number) for each in members])[taken],
        runs=np.concatenate([spec.runs for spec in specs])[taken],
        labels=np.array([codes.get(label, -1) for label in labels]),
        images=images.numpy(),
        image_products=_image_products(loader, distinct_images).numpy(),
        is_blocked=bool(loader.blocked_sessions),
    )


def judge_alone(loader: Loader, session: Member) -> Evidence:
    """Judges one session by itself."""
    showings = _showings(loader, [session])
    if not (showings.usable & (showings.labels >= 0)).any():
        return Evidence(signal="unknown", basis="only_test", strength=0, trials=0, picture_trials=0, flags=[])
    evidence = Judge(showings).judge([session.number])
    return evidence.model_copy(update={"is_blocked": showings.is_blocked})


def _shared(own: Evidence, joint: Evidence, numbers: list[int]) -> Evidence:
    """Gives one of several sessions what they show as one."""
    if joint.flags:
        (flag,) = joint.flags
        # Repeats that agree clear a session of every doubt but that about its pictures.
        if own.signal == "present" and flag.code != "wrong_pictures":
            return own
        message = f"{wording.sessions(numbers).capitalize()} were judged together. {flag.message}"
        flags = [Flag(code=flag.code, message=message, holds=True)]
        return own.model_copy(update={"signal": "absent", "basis": "doubt", "flags": flags, "judged_with": numbers})
    if joint.signal == "present" and own.signal == "unknown":
        return own.model_copy(update={"basis": "together", "judged_with": numbers})
    return own


def _stands(earlier: Evidence, now: Evidence) -> bool:
    """Says whether to keep what was found earlier. Neighbours change, and showing nothing refutes nothing."""
    if now.signal != "unknown":
        return False
    if now.basis == "together":  # That refutes only the doubt that these sessions have no signal.
        return earlier.signal == "present" or any(flag.code != "no_signal" for flag in earlier.flags)
    return earlier.signal != "unknown" or earlier.basis == "together"


def judge_together(loader: Loader, members: Sequence[Member]) -> dict[int, Evidence]:
    """Judges each unsettled member with the others' help, and then those that are left as one. Gives them by number."""
    members = sorted(members, key=lambda each: each.number)
    judge = Judge(_showings(loader, members))
    earlier = {each.number: each.evidence for each in members if each.evidence and is_unsettled(each.evidence)}
    found = {number: judge.judge([number]) for number in earlier}

    left = [number for number, evidence in found.items() if evidence.basis != "pictures" and not evidence.flags]
    if len(left) > 1:
        joint = judge.judge(left)
        for number in left:
            found[number] = _shared(found[number], joint, left)

    revised = {}
    for number, evidence in found.items():
        if not _stands(earlier[number], evidence):
            revised[number] = evidence.model_copy(update={"is_blocked": earlier[number].is_blocked})
    return revised


def check_session(decoder: Decoder, loader: Loader, version: VersionSpec, model: str, number: int) -> Check:
    """Scores the loader's one session, without its test trials. `model` and `number` name the version."""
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
    two_way, strength, flags = check_alignment(scores.numpy(), shown, usable, np.array(session.runs), expected)
    return Check(model=model, version=number, trials=len(columns), two_way=two_way, strength=strength, flags=flags)
