"""How often a study with no signal is called `present`, and how often its intervals cover chance."""

import shutil
from collections import Counter

from tests.benchmarks.measuring import print_row, worker_in_this_process
from tests.support.lab import model, write_tiny_clip
from tests.support.nothing import NullStudies, learn_despite_doubts

STUDIES = 40  # of each design
_COLUMNS = (
    "studies",
    "present",
    "absent",
    "error named",
    "scored",
    "two-way covers",
    "top-1 covers",
    "better",
    "worse",
)


def _covers(score, metric):
    low, high = score.intervals[metric]
    return low <= score.chance[metric] <= high


def _outcome(study):
    learn_despite_doubts(study, model="linear")
    subject = study.status().subject("s1")
    last = model(study, "linear").versions[-1]
    codes = {flag.code for session in subject.sessions for flag in session.flags}
    outcome = {
        "studies": 1,
        "present": "present" in {subject.signal, *(session.signal for session in subject.sessions)},
        "absent": subject.signal == "absent",
        "error named": bool(codes & {"shifted_trials", "swapped_runs"}),
    }
    if not last.brain_to_image.trials:
        return outcome
    return outcome | {
        "scored": 1,
        "two-way covers": _covers(last.brain_to_image, "two_way"),
        "top-1 covers": _covers(last.brain_to_image, "top1"),
        "better": last.verdict == "better",
        "worse": last.verdict == "worse",
        "two-way": last.brain_to_image.two_way,
    }


def _print(name, counts):
    mean = f"{counts['two-way'] / counts['scored']:.1%}" if counts["scored"] else "none"
    print_row(name, *(int(counts[column]) for column in _COLUMNS), mean)


def main(folder):
    shutil.rmtree(root := folder / "calibration", ignore_errors=True)
    studies = NullStudies(root, write_tiny_clip(root / "clip"))
    print_row("design", *_COLUMNS, "mean two-way")
    total = Counter()
    with worker_in_this_process():
        for design in studies.DESIGNS:
            counts = Counter()
            for seed in range(STUDIES):
                counts.update(_outcome(studies.study(design, seed, root / "run/study")))
                shutil.rmtree(root / "run")
            _print(design, counts)
            total.update(counts)
    _print("all", total)
