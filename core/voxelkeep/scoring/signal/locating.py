"""Finds the part of a session that does not fit its table, with the rest of the session as the model."""

import numpy as np

from voxelkeep.records import Flag
from voxelkeep.scoring.alignment import check_alignment
from voxelkeep.scoring.signal.showings import Floats, Integers, Showings
from voxelkeep.wording import numbered

_FEWEST_ROWS_IN_RUN = 10
_CLEARLY_DECODED = 4.0  # standard errors above chance
_CLEARLY_BELOW_OTHERS = 4.5
_LEAST_SHARE_OF_OTHERS = 0.2


def _scores(showings: Showings, likeness: Floats, weights: list[Floats], pairing: Integers) -> tuple[Floats, Integers]:
    """Scores every trial against every picture, from the other trials under `pairing`.

    Gives the scores (trials x pictures), each picture's with a spread of 1, and each row's column or -1.
    """
    by_pictures, by_repeats = weights
    has_weights = by_pictures.any(1) | by_repeats.any(1)
    rows = np.flatnonzero(has_weights)
    _, first_showings, columns = np.unique(showings.labels[rows], return_index=True, return_inverse=True)
    shown = np.full(len(pairing), -1)
    shown[rows] = columns

    examples = rows[first_showings]
    repeats = by_repeats[examples]
    repeats[np.arange(len(examples)), examples] = repeats.any(1)
    predictors = np.zeros_like(repeats)  # pictures x rows
    for part in (by_pictures[examples], repeats):
        predictors += part / (np.linalg.norm(part, axis=1, keepdims=True) + 1e-20)

    scores = likeness[:, pairing] @ predictors.T
    usable_scores = scores[showings.usable]
    return (scores - usable_scores.mean(0)) / (usable_scores.std(0) + 1e-20), shown


def _dead_run_flags(own_scores: Floats, runs: Integers) -> list[Flag]:
    """Flags runs that are at chance while others clearly are not. Both arrays have an entry for each scored row."""
    by_run = {run: own_scores[runs == run] for run in dict.fromkeys(runs.tolist())}
    by_run = {run: scores for run, scores in by_run.items() if len(scores) >= _FEWEST_ROWS_IN_RUN}
    decoded = [scores for scores in by_run.values() if scores.mean() * len(scores) ** 0.5 > _CLEARLY_DECODED]
    if not decoded:
        return []

    others = np.concatenate(decoded)
    dead = []
    for run, scores in by_run.items():
        error = np.sqrt(1 / len(scores) + others.var() / len(others))
        is_clearly_below = others.mean() - scores.mean() > _CLEARLY_BELOW_OTHERS * error
        if is_clearly_below and scores.mean() < _LEAST_SHARE_OF_OTHERS * others.mean():
            dead.append(run)
    if not dead:
        return []
    message = (
        f"There is no response to the pictures in {numbered('run', dead)}, though there is in other runs. The "
        "subject may have slept, or those rows of the table may be another run's. Mend or exclude them."
    )
    return [Flag(code="run_at_chance", message=message, holds=True)]


def located_flags(showings: Showings, likeness: Floats, weights: list[Floats], pairing: Integers) -> list[Flag]:
    """Flags a shifted stretch, swapped runs or dead runs in one session, most of which `pairing` gets right."""
    scores, shown = _scores(showings, likeness, weights, pairing)
    if flags := check_alignment(scores, shown, showings.usable, showings.runs, expected=0.5).flags:
        return flags
    rows = np.flatnonzero((shown >= 0) & showings.usable[pairing])
    return _dead_run_flags(scores[pairing[rows], shown[rows]], showings.runs[rows])
