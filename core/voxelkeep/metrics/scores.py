"""The shapes in which scores are stored and shown."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

Split = Literal["train", "validation", "test"]

POOL = 200
_FEWEST_IMAGES_TO_JUDGE = 5
_STRICTER = 1.7  # widens a 95% interval to 99.9%
_LEAST_LOSS = 0.005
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
        """For a change, what its interval shows. One that includes zero shows none."""
        if self.high < 0:
            return "worse"
        if self.low > 0:
            return "better"
        return "same"


class Score(BaseModel, frozen=True):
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


def is_really_worse(change: Estimate) -> bool:
    """Says whether a change in two-way score is a loss that chance would not bring in a whole study of updates."""
    highest = change.value + _STRICTER * (change.high - change.value)
    return highest < -_LEAST_LOSS


def judge(change: Estimate | None, images: int) -> Verdict:
    """Says what a paired change in two-way score, on this many validation images, shows of an update."""
    if change is None or images < _FEWEST_IMAGES_TO_JUDGE:
        return "too_early"
    if is_really_worse(change):
        return "worse"
    return "better" if change.trend == "better" else "same"


@dataclass(frozen=True)
class Forgetting:
    """What later updates did to the two-way score, over the test trials of every session but the last step's."""

    trials: int
    backward_transfer: Estimate  # last minus first: below zero is forgetting
    best_minus_last: float  # the usual figure, which noise alone pushes above zero
