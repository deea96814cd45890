"""How often a real signal is found in a first session, by its number of trials and the noise added to it."""

from collections import Counter
from dataclasses import replace
from statistics import fmean

import numpy as np

from tests.benchmarks.measuring import print_row, worker_in_this_process
from tests.benchmarks.real import VERTEX_SUBJECTS, fold_study, nsd_folder, score_of, vertex_rows
from tests.support.nothing import add, learn_despite_doubts

TRIALS = (25, 50, 100, 250, 600)
NOISES = (0, 3, 6, 10)  # white, in units of each vertex's own spread
DRAWS = 7  # for each participant


def _draw(rows, trials, noise, random):
    rows = rows[np.sort(random.choice(len(rows.images), trials, replace=False))]
    return replace(rows, betas=rows.betas + noise * rows.betas.std(0) * random.normal(size=rows.betas.shape))


def _two_way(folder, nsd, participants, noise, random):
    """What the linear decoder reaches on the largest session, as a measure of the signal's strength."""
    scores = []
    for rows in participants:
        study = fold_study(folder, nsd, 0)
        drawn = _draw(rows, TRIALS[-1], noise, random)
        add(study, 1, drawn.betas, drawn.images)
        learn_despite_doubts(study, model="linear")
        scores.append(score_of(study, "s1", "linear").two_way.value)
    return fmean(scores)


def _signals(folder, nsd, participants, trials, noise, random):
    study = fold_study(folder, nsd, 0)
    signals = Counter()
    for index, rows in enumerate(participants * DRAWS):
        drawn = _draw(rows, trials, noise, random)
        add(study, 1, drawn.betas, drawn.images, subject=f"s{index}", runs=1)
        signals[study.check(f"s{index}", 1).signal] += 1
    text = f"{signals['present'] / signals.total():.0%}"
    return f"{text} ({signals['absent'] / signals.total():.0%} absent)" if signals["absent"] else text


def main(folder):
    if not (nsd := nsd_folder()):
        return
    participants = [vertex_rows(nsd, subject) for subject in VERTEX_SUBJECTS]
    random = np.random.default_rng(0)
    print_row("added noise", f"two-way from {TRIALS[-1]} trials", *(f"{trials} trials" for trials in TRIALS))
    with worker_in_this_process():
        for noise in NOISES:
            two_way = _two_way(folder, nsd, participants, noise, random)
            cells = [_signals(folder, nsd, participants, trials, noise, random) for trials in TRIALS]
            print_row(f"{noise}×", f"{two_way:.0%}", *cells)
