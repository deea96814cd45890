"""What a newcomer with 150 rows of real vertices gains from two donors, who saw none of the newcomer's images."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from tests.benchmarks import real
from tests.benchmarks.measuring import print_row, worker_in_this_process
from tests.benchmarks.real import FOLDS, VERTEX_SUBJECTS
from tests.support.nothing import learn_despite_doubts

_ROWS = 150


def _score(folder, nsd, fold, rows, donors):
    """The newcomer's score in a study whose other subjects, with the rows in `donors`, have learned before."""
    # Donors lend their own fit, so it would only take time to let them borrow from each other.
    study = real.fold_study(folder, nsd, fold, borrow=False)
    for name, donor_rows in donors.items():
        real.add_rows(study, name, donor_rows)
    if donors:
        learn_despite_doubts(study, model="linear", together=True)
    study.configure(borrow=True)
    real.add_rows(study, "newcomer", rows)
    study.update("newcomer", model="linear")
    return real.score_of(study, "newcomer", "linear")


@worker_in_this_process()
def main(folder):
    if not (nsd := real.nsd_folder()):
        return
    scores = defaultdict(lambda: defaultdict(list))
    all_rows = {subject: real.vertex_rows(nsd, subject) for subject in VERTEX_SUBJECTS}
    for fold in range(FOLDS):
        test_images = real.fold_test_images(nsd, fold)
        random = np.random.default_rng(fold)
        for subject, rows in all_rows.items():
            learned = random.choice(np.setdiff1d(rows.images, test_images), _ROWS, replace=False)
            own_images = [*learned, *test_images]
            own = rows[np.isin(rows.images, own_images)]
            own = replace(own, sessions=np.ones_like(own.sessions))

            others = {name: each for name, each in all_rows.items() if name != subject}
            donors = {name: each[~np.isin(each.images, own_images)] for name, each in others.items()}
            noise = {name: replace(each, betas=random.normal(size=each.betas.shape)) for name, each in donors.items()}
            for way, lenders in (("alone", {}), ("two donors", donors), ("two donors of noise", noise)):
                scores[way][subject].append(_score(folder, nsd, fold, own, lenders))

    print_row("newcomer", *VERTEX_SUBJECTS, "mean", "two-way gained, with its standard error over the 15 runs")
    two_way = {way: np.array([s.two_way.value for own in by.values() for s in own]) for way, by in scores.items()}
    for way, by_subject in scores.items():
        everyone = [score for own in by_subject.values() for score in own]
        gains = 100 * (two_way[way] - two_way["alone"])
        gained = f"{gains.mean():+.2f} ± {gains.std(ddof=1) / len(gains) ** 0.5:.2f}"
        print_row(way, *map(real.mean_scores, by_subject.values()), real.mean_scores(everyone), gained)
