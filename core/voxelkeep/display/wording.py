"""Puts figures and verdicts into words, so that the window, the terminal and the report all say the same."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from voxelkeep.learning.recipes import Direction
from voxelkeep.metrics.scores import Estimate, Forgetting, Metric, Score, Trend, Verdict
from voxelkeep.store.records import Decision, VersionRecord
from voxelkeep.text import counted, numbered

NONE = "–"
ERASED_IMAGE = "(erased picture)"
SIMULATED = "Simulated subject: no real brain data."
WITHDRAWN_DATA = "Some of that has been withdrawn, so the next update learns its sessions again without it."
DIRECTION_NAMES: dict[Direction, str] = {"brain_to_image": "Brain to image", "image_to_brain": "Image to brain"}
METRIC_NAMES: dict[Metric, str] = {"top1": "Top-1", "top5": "Top-5", "two_way": "Two-way"}
VERDICT_NAMES: dict[Verdict, str] = {
    "first": "first version",
    "new_decoder": "new decoder",
    "stopped_borrowing": "without withdrawn help",
    "too_early": "too early to tell",
    "better": "better",
    "same": "no clear change",
    "worse": "worse",
}
_FORGETTING_NAMES: dict[Trend, str] = {
    "worse": "Earlier sessions got worse",
    "better": "Earlier sessions got better",
    "same": "No clear forgetting",
}
ROLE_NOTES = {
    "test": "A test trial: no model was trained or chosen on this image.",
    "validation": "A validation trial: settings were chosen on this image, so a hit proves less.",
    "trained": "The model was trained on this trial, so a hit proves nothing.",
    "training image": "A training image: the model may have learned it in another session.",
    "confounded": "The images of this session are confounded with time, so a hit proves nothing.",
    "no image": "It has no image, so no model has learned from it.",
}


def percent(value: float | None) -> str:
    """Words a fraction: 12.5%."""
    return NONE if value is None else f"{value:.1%}"


def probability(value: float) -> str:
    """Words a candidate's probability. It never claims certainty, which no calibration could support."""
    if value < 0.005:
        return "<1%"
    return ">99%" if value >= 0.995 else f"{value:.0%}"


def decimal(value: float | None, digits: int = 2) -> str:
    """Words a number, with this many decimals."""
    return NONE if value is None else f"{value:.{digits}f}"


def with_interval(estimate: Estimate | None) -> str:
    """Words an estimate: 12.5% (10.0 to 15.0)."""
    if estimate is None:
        return NONE
    return f"{estimate.value:.1%} ({100 * estimate.low:.1f} to {100 * estimate.high:.1f})"


def interval(estimate: Estimate) -> str:
    """Words an estimate's interval, as the start of a line."""
    return f"95% interval {estimate.low:.1%} to {estimate.high:.1%},"


def points(change: Estimate | None) -> str:
    """Words a change: +1.5 points (-0.5 to +3.5)."""
    if change is None:
        return NONE
    return f"{100 * change.value:+z.1f} points ({100 * change.low:+z.1f} to {100 * change.high:+z.1f})"


def guesses(classes: Sequence[tuple[str, float]]) -> str:
    """Words classes with their probabilities: cat 80%, dog 20%."""
    return ", ".join(f"{name} {probability:.0%}" for name, probability in classes)


def local_time(stored: datetime) -> datetime:
    """Turns a stored time, which is UTC, into this computer's."""
    return stored.replace(tzinfo=UTC).astimezone()


def moment(stored: datetime) -> str:
    """Words a stored time, to the minute."""
    return f"{local_time(stored):%Y-%m-%d %H:%M}"


def what_and_why(made: Decision) -> str:
    """Words what was decided, and the reason if one was given."""
    return f"{made.what}. Reason: {made.reason}" if made.reason else f"{made.what}."


def decision(made: Decision) -> str:
    """Words a decision: when, who, what and why."""
    return f"{moment(made.time)}, {made.user}: {what_and_why(made)}"


def to_be_learned(numbers_by_subject: Mapping[str, Sequence[int]]) -> str:
    """Words which sessions the models will have to learn after a change."""
    phrases = [f"{sessions(numbers)} of {subject}" for subject, numbers in numbers_by_subject.items() if numbers]
    if not phrases:
        return "Nothing has to be learned again."
    return f"The models will have to learn {' and '.join(phrases)}."


def size(count: int) -> str:
    """Words a number of bytes."""
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def sessions(numbers: Sequence[int]) -> str:
    """Words session numbers: sessions 1–3, 5."""
    return numbered("session", numbers)


def restored_without(missing: Sequence[str]) -> str:
    """Words what a restored study lacks."""
    named = "; ".join(missing[:20])
    more = f" and {len(missing) - 20:,} more" if len(missing) > 20 else ""
    return (
        f"The backup was not complete. These were already lost when it was made: {named}{more}. "
        "Verify the study, which says how to mend it."
    )


def removed(subject: str, remarks: Sequence[str]) -> str:
    """Words the end of a subject's removal."""
    done = f"Removed {subject}. Backups, exports and source files outside the study are not touched."
    return "\n".join([done, *remarks])


def score_sentence(score: Score | None) -> str:
    """Words a brain-to-image score, with its pool, its trials and chance."""
    if score is None:
        return "There is no test trial to score yet."
    return (
        f"It picks the image seen out of {score.pool} on {with_interval(score.top1)} of "
        f"{counted(score.trials, 'single test trial')}, where chance is {percent(score.chance('top1'))}. "
        f"Out of two it picks the right one on {with_interval(score.two_way)}."
    )


def cost(record: VersionRecord) -> str:
    """Words a version's parameters, size on disk and training time."""
    time = f"trained in {record.seconds:.1f} s on {record.device}"
    if record.parameters is None or record.weights_bytes is None:
        return time
    return f"{record.parameters:,} parameters, {size(record.weights_bytes)} on disk, {time}"


def borrowed(donors: Sequence[str]) -> str:
    return f"It borrowed from the models of {', '.join(donors)}."


def forgetting_sentence(forgetting: Forgetting | None) -> str:
    """Words whether a model forgot, claiming no more than the interval shows."""
    if forgetting is None:
        return "Forgetting can be measured from the second version on, or the second with a new decoder."
    change = forgetting.backward_transfer
    verdict = _FORGETTING_NAMES[change.trend]
    return (
        f"{verdict}: backward transfer is {points(change)} two-way, over {counted(forgetting.trials, 'test trial')}. "
        f"“Best minus last”, which noise alone inflates, is {100 * forgetting.best_minus_last:+z.1f} points."
    )


def verdict_detail(record: VersionRecord) -> str:
    """Words the evidence for a version's verdict, as a clause."""
    if record.verdict == "first":
        return "there is nothing to compare it with"
    if record.verdict == "new_decoder":
        return "the versions before it used an earlier one"
    if record.verdict == "stopped_borrowing":
        return "the version before it had that help, so the two do not compare"
    if record.verdict == "too_early":
        return "too few validation images had been shown"
    change = f"{points(record.change)} two-way on validation images"
    if record.verdict == "same" and record.change and record.change.trend == "worse":
        return f"{change}, a dip too slight to set the version aside"
    return change


def verdict_sentence(record: VersionRecord) -> str:
    """Words whether a version is better than its parent, and why."""
    opening = {
        "first": "This is its first version",
        "new_decoder": "It has moved on to a new kind of decoder",
        "stopped_borrowing": "It no longer uses what it had borrowed",
        "too_early": "It is too early to tell if it got better",
        "better": "It got better",
        "same": "There is no clear change",
        "worse": "It got worse, so this version was not made active by itself",
    }[record.verdict]
    return f"{opening}: {verdict_detail(record)}."
