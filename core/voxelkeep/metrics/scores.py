"""Scores and their intervals as they are stored and shown, and the verdict on an update. It loads no NumPy."""

import math
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from voxelkeep.results import Record, Result

POOL = 200
_MIN_IMAGES_FOR_VERDICT = 5
_FROM_95_TO_99_9 = 1.7  # the ratio of the two intervals' widths
_MIN_LOSS = 0.005

Split = Literal["train", "validation", "test"]
Metric = Literal["top1", "top5", "two_way"]
METRICS: tuple[Metric, ...] = ("top1", "top5", "two_way")
Trend = Literal["better", "same", "worse"]
Verdict = Literal["first", "new_decoder", "stopped_borrowing", "too_early", "better", "same", "worse"]


class Estimate(BaseModel, frozen=True):
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def trend(self) -> Trend:
        """The direction of a change. If its interval includes zero, it is "same"."""
        if self.high < 0:
            return "worse"
        if self.low > 0:
            return "better"
        return "same"


class Score(Result, BaseModel, frozen=True):
    """Retrieval accuracy over some trials. Top-1 and top-5 are among `pool` candidates."""

    pool: int
    trials: int
    top1: Estimate
    top5: Estimate
    two_way: Estimate

    def of(self, metric: Metric) -> Estimate:
        return {"top1": self.top1, "top5": self.top5, "two_way": self.two_way}[metric]

    def chance(self, metric: Metric) -> float:
        return {"top1": 1 / self.pool, "top5": min(1.0, 5 / self.pool), "two_way": 0.5}[metric]

    def _brief(self) -> str:
        top1 = self.top1
        return (
            f"top-1 {top1.value:.1%} (95% CI {100 * top1.low:.1f}–{100 * top1.high:.1f}, chance "
            f"{self.chance('top1'):.1%}, {self.trials:,} trials), pairwise {self.two_way.value:.1%}"
        )

    def _records(self) -> list[Record]:
        return [score_record(self)]


def estimate_record(name: str, estimate: Estimate | None) -> dict[str, object]:
    """Gives an estimate and the bounds of its 95% interval as three columns."""
    if estimate is None:
        return dict.fromkeys((name, f"{name}_low", f"{name}_high"), math.nan)
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}


def score_record(score: Score | None) -> dict[str, object]:
    """Gives a score as columns: the pool, the number of trials, and each metric with its interval."""
    record: dict[str, object] = {"pool": score and score.pool, "trials": score.trials if score else 0}
    for metric in METRICS:
        record |= estimate_record(metric, score.of(metric) if score else None)
    return record


def is_significant_loss(change: Estimate) -> bool:
    """Says whether a change in pairwise accuracy is a loss too large to occur by chance in a whole study's updates."""
    highest = change.value + _FROM_95_TO_99_9 * (change.high - change.value)
    return highest < -_MIN_LOSS


def judge(change: Estimate | None, images: int) -> Verdict:
    """Rates an update by its paired change in pairwise accuracy, measured on this many validation images."""
    if change is None or images < _MIN_IMAGES_FOR_VERDICT:
        return "too_early"
    if is_significant_loss(change):
        return "worse"
    return "better" if change.trend == "better" else "same"


@dataclass(frozen=True)
class Forgetting:
    """What later updates did to the pairwise accuracy, over the test trials of every session but the last step's."""

    trials: int
    backward_transfer: Estimate  # last minus first: below zero is forgetting
    best_minus_last: float  # the usual figure, which noise alone pushes above zero
