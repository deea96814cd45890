"""How many sound real sessions are held, and how often a first session with scrambled voxels is."""

from collections import Counter
from dataclasses import replace

import numpy as np

from tests.benchmarks.measuring import print_row, worker_in_this_process
from tests.benchmarks.real import VERTEX_SUBJECTS, fold_study, imported, nsd_folder, vertex_rows
from tests.support.nothing import add

DRAWS = 3  # for each participant


def _print_held(title, study):
    sessions = [session for subject in study.status().subjects for session in subject.sessions]
    reasons = Counter(flag.code for session in sessions for flag in session.flags if flag.holds)
    print_row(title, len(sessions), sum(session.is_in_doubt for session in sessions), dict(reasons))


def _thirds(folder, nsd, scrambled):
    """Deals each participant's real vertices into three sessions, and checks them before any is learned."""
    random = np.random.default_rng(0)
    study = fold_study(folder, nsd, 0)
    for index, subject in enumerate(VERTEX_SUBJECTS * DRAWS):
        rows = vertex_rows(nsd, subject)
        for number, third in enumerate(np.array_split(random.permutation(len(rows.images)), 3), 1):
            session = rows[np.sort(third)]
            if number == scrambled:
                session = replace(session, betas=random.permutation(session.betas, axis=1))
            add(study, number, session.betas, session.images, subject=f"s{index}", runs=1)
            study.check(f"s{index}", number)
    return study


def main(folder):
    if not (nsd := nsd_folder()):
        return
    print_row("sessions", "count", "flagged", "flags")
    with worker_in_this_process():
        for title, together in (("regions, a session a step", False), ("regions, all at once", True)):
            study = imported(folder, nsd, "alarms")
            study.update(model="linear", together=together)
            _print_held(title, study)
        _print_held("vertices, in thirds", _thirds(folder, nsd, scrambled=None))
        study = _thirds(folder, nsd, scrambled=1)
        _print_held("vertices, the first third scrambled", study)
        print_row("of which the first, and no other", sum(each.undecided == [1] for each in study.status().subjects))
