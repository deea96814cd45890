"""Words each problem that `qc` finds as a flag for the operator."""

from collections.abc import Iterable, Sequence

from voxelkeep.errors import Fix
from voxelkeep.qc.results import Problem
from voxelkeep.store.records import Correction, Flag
from voxelkeep.text import counted, numbered

# By code. The fields are the problem's details. A message that needs more than formatting is in `_message`.
_TEMPLATES = {
    "unlike_earlier": (
        "The mean pattern is unlike this subject's earlier sessions (r = {similarity:.2f}). It may be "
        "another person's scan, not aligned with the others, or have its voxels in another order."
    ),
    "no_training_trials": "It has no training images: it is scored, not learned.",
    "z_scored_with_test_trials": (
        "Its trials that are not test trials are too few, or too alike, to stand for it. So it is z-scored over "
        "all its trials, without their labels."
    ),
    "low_response_rate": (
        "Only {rate:.0%} of the trials have a response, which would give this session a high weight. "
        "The subject may have dozed, or the button box failed."
    ),
    "at_chance": (
        "The model scores at chance on it ({accuracy:.0%} two-way over {trials} trials), where earlier "
        "sessions score at least {expected:.0%}. The table may be another session's, or the betas another "
        "person's or not aligned with the earlier ones."
    ),
    "no_signal": (
        "The betas hold no response to the pictures, in {trials:,} trials. Check that the table and the betas are "
        "of the same scan and in the same order, and that the mask covers visual cortex."
    ),
    "wrong_pictures": (
        "Repeats agree, but the betas have nothing to do with what the pictures show, in {trials:,} trials. The "
        "table's names may lead to other files than were shown, as when ids count from 0 and files from 1."
    ),
}
_CONFOUNDS = {
    "cycle": "Similar images come back every {period} trials, so a rhythm in the noise would pass for a response.",
    "place": "Similar images come at the same places in every run, so the course of a run would pass for a response.",
    "blocks": (
        "Similar images come in blocks, and neighbouring betas overlap too much for their shared noise to be removed."
    ),
}


def _empty_voxels(what: str, is_blocking: bool, count: int, voxels: int, newly_empty: int) -> str:
    message = f"{count:,} of {voxels:,} voxels {what}, and count as zero."
    if newly_empty:
        message += f" {newly_empty:,} of them are newly empty: earlier sessions had data there."
    if is_blocking:
        message += " Check that the file was copied whole, and what the scan covered."
    return message


def _ruined_runs(runs: list[int], spreads: dict[int, float]) -> str:
    findings = [f"Run {run} varies {spreads[run]:.3g} times as much as the typical run." for run in runs]
    if len(spreads) == 2:  # Neither is more typical than the other.
        calm, lively = sorted(spreads, key=spreads.__getitem__)
        findings = [f"Run {lively} varies {spreads[lively]:.3g} times as much as run {calm}."]
    advice = "Look for head motion, a scanner fault, or betas in other units. Exclude what is ruined."
    return " ".join([*findings, advice])


def _bad_trials(what: str, count_by_run: dict[int, int], test_trials: int) -> str:
    where = ", ".join(f"{count} in run {run}" for run, count in count_by_run.items())
    tests = f" That includes {counted(test_trials, 'test trial')}." if test_trials else ""
    return f"{counted(sum(count_by_run.values()), 'trial')} {what}: {where}.{tests}"


def _improvement(figures: dict[str, float]) -> str:
    """Words how much better the table fits once it is corrected, by whichever figure the check has."""
    if "z" in figures:
        before = max(0, figures["z_as_given"])
        return f"they fit {figures['z']:.0f} standard deviations above chance, against {before:.0f} as handed over"
    return f"they score {figures['accuracy']:.0%} two-way, against {figures['accuracy_as_given']:.0%} as handed over"


def _shifted_trials(shift: int, first_row: int | None, last_row: int | None, **figures: float) -> str:
    start = "" if first_row is None else f" from about trial {first_row + 1}"
    end = "" if last_row is None else f" up to about trial {last_row + 1}"
    direction = "later" if shift > 0 else "earlier"
    return (
        f"The table looks shifted by {counted(abs(shift), 'row')}{start}{end}: with each row paired "
        f"with the beta {abs(shift)} {direction}, {_improvement(figures)}."
    )


def _message(problem: Problem) -> str:
    details = problem.details
    match problem.code:
        case "missing_voxels":
            return _empty_voxels("have no data (NaN)", problem.is_blocking, **details)
        case "constant_voxels":
            return _empty_voxels("are empty or constant", problem.is_blocking, **details)
        case "extreme_voxels":
            return (
                f"In {counted(details['count'], 'voxel')}, the betas vary over {details['factor']:g} times as much as "
                "usual. Z-scoring evens them out."
            )
        case "ruined_run":
            return _ruined_runs(**details)
        case "empty_trials":
            return f"Left out {_bad_trials('with no data', **details)}"
        case "extreme_trials":
            return f"Left out {_bad_trials('with extreme betas, as after head motion', **details)}"
        case "copied_trials":
            return (
                f"Left out {_bad_trials('whose betas are exact copies of earlier ones', **details)} A run may be in "
                "the file twice, or one beta per image may have been copied to each of its trials."
            )
        case "lost_coverage":
            return (
                f"Over a quarter of the voxels are empty in {_bad_trials('of the session', **details)} Check what the "
                "scan covered, and exclude what is ruined."
            )
        case "confounded_design":
            return (
                f"{_CONFOUNDS[details['confound']].format(**details)} No score of this session would be unbiased, so "
                "it gets none. Accept it to train on it all the same, and randomise the order of later sessions."
            )
        case "responses_not_logged":
            runs = ", ".join(map(str, details["runs"]))
            return f"No response was logged in run {runs}. Accuracy is over the other runs."
        case "shifted_trials":
            return _shifted_trials(**details)
        case "swapped_runs":
            first, second = details["runs"]
            return f"Runs {first} and {second} look swapped: with their betas exchanged, {_improvement(details)}."
        case "run_at_chance":
            return (
                f"There is no response to the pictures in {numbered('run', details['runs'])}, though there is in other "
                "runs. The subject may have slept, or those rows of the table may be another run's. Mend or exclude "
                "them."
            )
    return _TEMPLATES[problem.code].format(**details)


def as_flags(problems: Iterable[Problem | None], tested_jointly: Sequence[int] = ()) -> list[Flag]:
    """Words the problems that there are. `tested_jointly` has the sessions' numbers, if several were tested as one."""
    opening = f"{numbered('Session', tested_jointly)} were judged together. " if tested_jointly else ""
    flags = []
    for problem in filter(None, problems):
        flag = Flag(code=problem.code, message=opening + _message(problem), holds=problem.is_blocking)
        if problem.code in ("shifted_trials", "swapped_runs"):
            flag = flag.model_copy(update={"correction": Correction(**problem.details), "fixes": (Fix("fix"),)})
        flags.append(flag)
    return flags
