"""What could explain a trial's result: its run, head motion, the subject's response, and the image's other trials.

These are facts about the trial. One that stands out is a suspect, and never a proven cause.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from sqlalchemy import select

from voxelkeep.display import wording
from voxelkeep.io.scan_summary import ScanSummary
from voxelkeep.learning.recipes import Mode
from voxelkeep.qc.results import HIGH_MOTION_MM
from voxelkeep.store.arrays import TestRankings
from voxelkeep.store.database import Db
from voxelkeep.store.lookup import StoredTrial, session_numbers, trials_of
from voxelkeep.store.tables import SessionRow, TrialRow
from voxelkeep.text import counted, some

Topic = Literal["Run", "Motion", "Response", "Other presentations"]

_NOISY_SPREAD = 1.3  # times the typical run's
_MIN_TRIALS_IN_RUN = 5
_CLEARLY_LOWER = 0.1  # in pairwise accuracy
_NEAR_MISS = 5  # the worst rank that is called close


class Clue(NamedTuple):
    """One fact about a trial."""

    topic: Topic
    text: str
    suspicion: str = ""  # a clause, if the fact could explain a miss


class Explanation(NamedTuple):
    """A trial's clues, and a sentence or two on what they suggest."""

    summary: str
    clues: list[Clue]


def _run_clue(session: SessionRow, trial: StoredTrial, run_trials: Sequence[int], rankings: TestRankings) -> Clue:
    """Compares the run's noise, and its other test trials, with the rest of the session."""
    text = f"This is trial {run_trials.index(trial.number) + 1} of {len(run_trials)} in run {trial.run}."
    suspicion = ""
    runs = session.quality["runs"]
    spread = next((run.get("spread") for run in runs if run["run"] == trial.run), None)
    if spread and len(runs) > 1:
        is_noisy = spread > _NOISY_SPREAD
        text += (
            f" The run's betas vary {spread:.1f} times as much as usual."
            if is_noisy
            else " That run's noise is typical."
        )
        suspicion = f"run {trial.run} was noisy" if is_noisy else ""

    pairwise = 1 - (rankings.rank - 1) / np.maximum(rankings.candidates - 1, 1)
    is_other = (rankings.session == session.id) & (rankings.trial != trial.number)
    in_run = np.isin(rankings.trial, run_trials)
    own, others = pairwise[is_other & in_run], pairwise[is_other & ~in_run]
    if min(len(own), len(others)) >= _MIN_TRIALS_IN_RUN and others.mean() - own.mean() > _CLEARLY_LOWER:
        text += f" Its other test trials reach {own.mean():.0%} pairwise, against {others.mean():.0%} in other runs."
        suspicion = suspicion or f"all of run {trial.run} is decoded poorly"
    return Clue("Run", text, suspicion)


def _motion_clue(session: SessionRow, trial: StoredTrial) -> Clue:
    by_trial = ScanSummary.from_bytes(session.summary).trial_motion
    if by_trial.size and np.isfinite(during := by_trial[trial.number - 1]):
        text = f"The head moved by up to {during:.2f} mm between volumes during this trial."
        return Clue("Motion", text, "the head moved during the trial" if during > HIGH_MOTION_MM else "")
    if motion := session.imported["motion"].get(str(trial.run)):
        mean, largest = motion
        text = f"Framewise displacement in this run averaged {mean:.2f} mm, and peaked at {largest:.2f} mm."
        return Clue("Motion", text, f"the head moved a lot in run {trial.run}" if mean > HIGH_MOTION_MM else "")
    return Clue("Motion", "Head motion is unknown, because no confounds were imported.")


def _response_clue(trial: StoredTrial) -> Clue:
    if trial.pressed is False:
        return Clue("Response", "The subject did not respond.", "the subject did not respond, and may not have looked")
    if trial.correct is None:
        return Clue("Response", "No response was recorded.")
    if trial.correct:
        return Clue("Response", "The subject responded correctly.")
    return Clue(
        "Response", "The subject responded incorrectly.", "the subject answered wrongly, and may have been distracted"
    )


def _other_presentations(
    db: Db, session: SessionRow, trial: StoredTrial, rankings: TestRankings
) -> dict[tuple[int, int], int | None]:
    """Gives the rank of each other trial with this image, by session number and trial. Only test trials have one."""
    is_same = rankings.image == trial.image_id
    scored = zip(rankings.session[is_same].tolist(), rankings.trial[is_same].tolist(), strict=True)
    ranks = dict(zip(scored, rankings.rank[is_same].tolist(), strict=True))
    numbers = session_numbers(session.subject)
    query = select(TrialRow.session_id, TrialRow.number).where(
        TrialRow.session_id.in_([each.id for each in session.subject.included_sessions]),
        TrialRow.image_id == trial.image_id,
        TrialRow.exclusion.is_(None),
    )
    others = sorted((numbers[row_id], number, row_id) for row_id, number in db.execute(query))
    own = (session.number, trial.number)
    return {(place, number): ranks.get((row_id, number)) for place, number, row_id in others if (place, number) != own}


def _presentations_clue(others: Mapping[tuple[int, int], int | None]) -> Clue:
    if not others:
        return Clue("Other presentations", "No other trial in use showed this image.")
    sessions = wording.sessions(sorted({session for session, _ in others}))
    text = f"This image was shown in {counted(len(others), 'other trial')}, in {sessions}."
    if ranks := list(filter(None, others.values())):
        text += f" Its ranks there were {some(ranks, 8)}." if len(ranks) > 1 else f" Its rank there was {ranks[0]}."
    return Clue("Other presentations", text)


def _summary(rank: int, mode: Mode, clues: Sequence[Clue], other_ranks: Sequence[int]) -> str:
    if rank == 1:
        return f"The model ranked the {'right trial' if mode == 'image_to_brain' else 'image shown'} first."
    if mode == "repeats_averaged":
        return "All of this image's trials were averaged, so no single trial explains the miss."
    if mode == "image_to_brain":
        other_ranks = []  # They are ranks of images, and say nothing about a ranking of trials.
    sentences = []
    if suspicions := [clue.suspicion for clue in clues if clue.suspicion]:
        sentences.append(f"Possible cause: {'; '.join(suspicions)}.")
    else:
        sentences.append("Nothing that was recorded about this trial stands out.")
    hits = other_ranks.count(1)
    if hits:
        others = f"{hits} of its {len(other_ranks)} other trials" if len(other_ranks) > 1 else "its other trial"
        sentences.append(f"The model found this image on {others}, so the miss is probably noise in this one trial.")
    elif other_ranks:
        sentences.append("The model has never ranked this image first, so the image itself may be hard to decode.")
    elif rank <= _NEAR_MISS:
        sentences.append("It was a near miss.")
    return " ".join(sentences)


def explain_trial(
    db: Db, session: SessionRow, trial: StoredTrial, rank: int, mode: Mode, rankings: TestRankings
) -> Explanation:
    """Gathers the clues on a trial whose right answer came at `rank`. `rankings` are of the version that ranked it."""
    run_trials = [each.number for each in trials_of(db, session.id) if each.run == trial.run]
    others = _other_presentations(db, session, trial, rankings)
    clues = [
        _run_clue(session, trial, run_trials, rankings),
        _motion_clue(session, trial),
        _response_clue(trial),
        _presentations_clue(others),
    ]
    return Explanation(_summary(rank, mode, clues, list(filter(None, others.values()))), clues)
