"""Puts figures and verdicts into words, so that the window, the terminal and the report all say the same."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from voxelkeep.learning.recipes import Direction
from voxelkeep.metrics.scores import Estimate, Forgetting, Metric, Score, Trend, Verdict
from voxelkeep.store.records import Decision, SessionState, VersionRecord
from voxelkeep.text import counted, numbered

NONE = "–"
ERASED_IMAGE = "(erased image)"
SIMULATED = "Simulated subject: no real brain data."
WITHDRAWN_DATA = "Some of those data have been withdrawn, so the next update retrains the model without them."
EVIDENCE_NOTE = "Red: parts that match the brain's response. Blue: parts that do not."
PAIRWISE_NOTE = "Pairwise accuracy is how often the image shown beats one other image. Chance is 50%."
DIRECTION_NAMES: dict[Direction, str] = {"brain_to_image": "Brain to image", "image_to_brain": "Image to brain"}
METRIC_NAMES: dict[Metric, str] = {"top1": "Top-1", "top5": "Top-5", "two_way": "Pairwise"}
STATE_NAMES: dict[SessionState, str] = {
    "waiting": "Awaits training",
    "held": "Held for review",
    "learned": "Trained",
    "excluded": "Excluded",
}
VERDICT_NAMES: dict[Verdict, str] = {
    "first": "first version",
    "new_decoder": "new kind of model",
    "stopped_borrowing": "retrained without borrowed data",
    "too_early": "too early to tell",
    "better": "better",
    "same": "no clear change",
    "worse": "worse",
}
_FORGETTING_NAMES: dict[Trend, str] = {
    "worse": "The model forgot",
    "better": "The model did not forget, and got better on earlier sessions",
    "same": "There is no sign of forgetting",
}
RUN_COLUMN_NOTES = {
    "Spread": "Spread is the betas' standard deviation, as a multiple of the typical run's.",
    "Motion (mm)": "Motion is framewise displacement: mean / largest.",
    "tSNR": "tSNR is the median voxel's mean divided by its standard deviation over time.",
    "Explained": (
        "Explained is the share of the variance that the fitted responses account for, in the tenth of the voxels "
        "that are fitted best."
    ),
}
ROLE_NOTES = {
    "test": "This is a test trial: no model was trained or tuned on its image.",
    "validation": "This is a validation trial: settings were chosen on its image, so a hit proves less.",
    "trained": "The model was trained on this trial, so a hit proves nothing.",
    "training image": "The model may have been trained on this image in another session, so a hit proves nothing.",
    "confounded": "The images of this session are confounded with time, so a hit proves nothing.",
    "no image": "This trial has no image, so no model was trained on it.",
}


def percent(value: float | None) -> str:
    """Words a fraction: 12.5%."""
    return NONE if value is None else f"{value:.1%}"


def percent_tick(value: float, _position: object = None) -> str:
    """Words a fraction on an axis, with no needless decimals. matplotlib also passes the tick's position."""
    return f"{round(100 * value, 4):g}%"


def probability(value: float) -> str:
    """Words a candidate's probability. It never claims certainty, which no calibration could support."""
    if value < 0.005:
        return "<1%"
    return ">99%" if value >= 0.995 else f"{value:.0%}"


def candidate(rank: int, chance: float | None) -> str:
    """Labels a retrieved image with its rank and, if it has one, its probability: 2: 10%."""
    return str(rank) if chance is None else f"{rank}: {probability(chance)}"


def outcome(rank: int, pool: int) -> str:
    """Words where the right answer came: Hit, or Miss, rank 7 of 200."""
    return "Hit" if rank == 1 else f"Miss, rank {rank} of {pool}"


def decimal(value: float | None, digits: int = 2) -> str:
    """Words a number, with this many decimals."""
    return NONE if value is None else f"{value:.{digits}f}"


def with_interval(estimate: Estimate | None) -> str:
    """Words an estimate: 12.5% (10.0–15.0)."""
    if estimate is None:
        return NONE
    return f"{estimate.value:.1%} ({interval(estimate)})"


def interval(estimate: Estimate) -> str:
    """Words an estimate's interval in percent: 10.0–15.0. A dash beside a minus sign would be hard to read."""
    between = " to " if estimate.low < 0 else "–"
    return f"{100 * estimate.low:.1f}{between}{100 * estimate.high:.1f}"


def metric_label(metric: Metric, pool: int) -> str:
    """Names a metric for an axis or a column: Top-1 of 200, or Pairwise accuracy."""
    return "Pairwise accuracy" if metric == "two_way" else f"{METRIC_NAMES[metric]} of {pool}"


def points(change: Estimate | None) -> str:
    """Words a change: +1.5 points (-0.5 to +3.5)."""
    if change is None:
        return NONE
    return f"{100 * change.value:+z.1f} points ({100 * change.low:+z.1f} to {100 * change.high:+z.1f})"


def change_with_ci(change: Estimate) -> str:
    """Words a change for a sentence: +1.5 points (95% CI -0.5 to +3.5)."""
    return points(change).replace("(", "(95% CI ")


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
    """Words which sessions the models will be trained on after a change."""
    phrases = [f"{sessions(numbers)} of {subject}" for subject, numbers in numbers_by_subject.items() if numbers]
    if not phrases:
        return "No model has to be retrained."
    return f"The models will be trained on {' and '.join(phrases)}."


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
        f"The backup was not complete. These files were already lost when it was made: {named}{more}. "
        "Verify the study to see how to repair it."
    )


def removed(subject: str, remarks: Sequence[str]) -> str:
    """Words the end of a subject's removal."""
    done = f"Removed {subject}. Backups, exports and source files outside the study are not touched."
    return "\n".join([done, *remarks])


def score_sentence(score: Score | None) -> str:
    """Words a brain-to-image score, with its pool, its trials and chance."""
    if score is None:
        return "No test trial has been scored."
    return (
        f"Top-1 accuracy among {score.pool} images: {percent(score.top1.value)} (95% CI {interval(score.top1)}, "
        f"chance {percent(score.chance('top1'))}, {counted(score.trials, 'test trial')}). "
        f"Pairwise accuracy: {with_interval(score.two_way)}."
    )


def cost(record: VersionRecord) -> str:
    """Words a version's parameters, size on disk and training time."""
    time = f"trained in {record.seconds:.1f} s on {record.device}"
    if record.parameters is None or record.weights_bytes is None:
        return time
    return f"{record.parameters:,} parameters, {size(record.weights_bytes)} on disk, {time}"


def borrowed(donors: Sequence[str]) -> str:
    return f"This model borrowed from the models of {', '.join(donors)}."


def forgetting_detail(forgetting: Forgetting | None) -> str:
    """Words the backward transfer, which is the evidence on forgetting."""
    if forgetting is None:
        return "Forgetting can be measured once the model has been updated with a later session."
    return (
        f"Pairwise accuracy on earlier sessions has changed by {change_with_ci(forgetting.backward_transfer)} since "
        f"each was first learned, over {counted(forgetting.trials, 'test trial')}."
    )


def forgetting_sentence(forgetting: Forgetting | None) -> str:
    """Words whether a model forgot, claiming no more than the interval shows."""
    if forgetting is None:
        return forgetting_detail(None)
    return (
        f"{_FORGETTING_NAMES[forgetting.backward_transfer.trend]}. {forgetting_detail(forgetting)} That is the "
        f"backward transfer. The drop from each session's best score, which noise alone inflates, is "
        f"{100 * forgetting.best_minus_last:z.1f} points."
    )


def verdict_sentence(record: VersionRecord) -> str:
    """Words whether a version is better than its parent, and why."""
    without_change = {
        "first": "This is the model's first version.",
        "new_decoder": "This version is a new kind of model, so it is not compared with the earlier ones.",
        "stopped_borrowing": "This version no longer uses borrowed data, so it is not compared with the one before.",
        "too_early": "Too few validation images have been shown to tell whether this update helped.",
    }
    if record.verdict in without_change or record.change is None:
        return without_change.get(record.verdict, without_change["too_early"])
    text = f"This update changed pairwise accuracy on validation images by {change_with_ci(record.change)}"
    if record.verdict == "worse":
        return f"{text}. That is clearly worse, so the version was not made active automatically."
    if record.verdict == "same" and record.change.trend == "worse":
        return f"{text}, which is too small a drop to reject the version."
    return f"{text}, which is {'a clear gain' if record.verdict == 'better' else 'within noise'}."
