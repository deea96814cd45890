"""Words each problem that `qc` finds as a flag for the operator."""

from collections.abc import Iterable, Sequence

from voxelkeep.errors import Fix
from voxelkeep.qc.results import Problem
from voxelkeep.store.records import Correction, Flag
from voxelkeep.text import counted, numbered

# By code. The fields are the problem's details. A message that needs more than formatting is in `_message`.
_TEMPLATES = {
    "unlike_earlier": (
        "The mean pattern is unlike this subject's earlier sessions (r = {similarity:.2f}). This may be "
        "another person's scan, a scan that is not aligned with the others, or voxels in another order."
    ),
    "no_training_trials": "The session has no training images, so it is scored but not trained on.",
    "z_scored_with_test_trials": (
        "The session has too few trials outside the test set, or they are too alike. It is therefore z-scored over "
        "all its trials, without their labels."
    ),
    "low_response_rate": (
        "Only {rate:.0%} of the trials have a response, which would give this session a high weight. "
        "The subject may have dozed, or the button box may have failed."
    ),
    "at_chance": (
        "The model scores at chance on this session (pairwise accuracy {accuracy:.0%} over {trials} trials), but at "
        "least {expected:.0%} on earlier ones. The table may be another session's, or the betas may be another "
        "person's or not aligned with the earlier ones."
    ),
    "no_signal": (
        "The betas show no response to the images, over {trials:,} trials. Check that the table and the betas are "
        "from the same scan and in the same order, and that the mask covers visual cortex."
    ),
    "wrong_pictures": (
        "Repeats agree, but the betas are unrelated to what the images show, over {trials:,} trials. The table may "
        "name other files than were shown, as when its ids count from 0 and the files from 1."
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
    advice = "Look for head motion, a scanner fault, or betas in other units. Exclude any run that is unusable."
    return " ".join([*findings, advice])


def _bad_trials(what: str, count_by_run: dict[int, int], test_trials: int) -> str:
    where = ", ".join(f"{count} in run {run}" for run, count in count_by_run.items())
    tests = f" That includes {counted(test_trials, 'test trial')}." if test_trials else ""
    return f"{counted(sum(count_by_run.values()), 'trial')} {what}: {where}.{tests}"


def _improvement(figures: dict[str, float]) -> str:
    """Words how much better the table fits once it is corrected, by whichever figure the check has."""
    if "z" in figures:
        return f"raises the signal from z = {max(0, figures['z_as_given']):.0f} to z = {figures['z']:.0f}"
    return f"raises pairwise accuracy from {figures['accuracy_as_given']:.0%} to {figures['accuracy']:.0%}"


def _shifted_trials(shift: int, first_row: int | None, last_row: int | None, **figures: float) -> str:
    start = "" if first_row is None else f" from about trial {first_row + 1}"
    end = "" if last_row is None else f" up to about trial {last_row + 1}"
    return (
        f"The trial table looks off by {counted(abs(shift), 'row')}{start}{end}. "
        f"Shifting it {'down' if shift > 0 else 'up'} {_improvement(figures)}."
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
                "scan covered, and exclude any run that is unusable."
            )
        case "confounded_design":
            return (
                f"{_CONFOUNDS[details['confound']].format(**details)} No score of this session would be unbiased, so "
                "it gets none. Once accepted, it is used for training only. Randomise the order of later sessions."
            )
        case "responses_not_logged":
            runs = ", ".join(map(str, details["runs"]))
            return f"No response was logged in run {runs}. Accuracy is over the other runs."
        case "shifted_trials":
            return _shifted_trials(**details)
        case "swapped_runs":
            first, second = details["runs"]
            return f"Runs {first} and {second} look swapped. Exchanging them {_improvement(details)}."
        case "run_at_chance":
            return (
                f"There is no response to the images in {numbered('run', details['runs'])}, though there is in other "
                "runs. The subject may have slept, or those rows of the table may be another run's. Correct the "
                "table, or exclude the run."
            )
    return _TEMPLATES[problem.code].format(**details)


def as_flags(problems: Iterable[Problem | None], tested_jointly: Sequence[int] = ()) -> list[Flag]:
    """Words the problems that there are. `tested_jointly` has the sessions' numbers, if several were tested as one."""
    opening = f"{numbered('Session', tested_jointly)} were tested together. " if tested_jointly else ""
    flags = []
    for problem in filter(None, problems):
        flag = Flag(code=problem.code, message=opening + _message(problem), holds=problem.is_blocking)
        if problem.code in ("shifted_trials", "swapped_runs"):
            flag = flag.model_copy(update={"correction": Correction(**problem.details), "fixes": (Fix("fix"),)})
        flags.append(flag)
    return flags
