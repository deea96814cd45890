"""How long work tells its caller where it is, and learns that it should stop."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import length_hint
from typing import TypeVar

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Tick:
    """One report of progress. `fraction` is from 0 to 1, and `validation` is a two-way score."""

    message: str
    fraction: float
    device: str | None = None
    epoch: int = 0
    loss: float | None = None
    validation: float | None = None


@dataclass(frozen=True)
class Progress:
    """Reports to a listener, which may raise `Cancelled`."""

    listener: Callable[[Tick], None] = lambda tick: None
    start: float = 0.0
    span: float = 1.0
    prefix: str = ""

    def __call__(
        self,
        message: str,
        fraction: float = 0,
        *,
        device: str | None = None,
        epoch: int = 0,
        loss: float | None = None,
        validation: float | None = None,
    ) -> None:
        self.relay(Tick(message, fraction, device, epoch, loss, validation))

    def relay(self, tick: Tick) -> None:
        """Passes a tick on to the listener, with this reporter's prefix and scale."""
        fraction = self.start + self.span * tick.fraction
        self.listener(Tick(self.prefix + tick.message, fraction, tick.device, tick.epoch, tick.loss, tick.validation))

    def prefixed(self, prefix: str) -> "Progress":
        """Makes a reporter whose messages begin with `prefix`."""
        return replace(self, prefix=self.prefix + prefix)

    def paused(self) -> "Progress":
        """Makes a reporter that stays at this one's start. The work still reports, and so can be cancelled."""
        return replace(self, span=0)

    def split(self, *weights: float) -> list["Progress"]:
        """Divides this reporter among stages, in proportion to their weights."""
        unit = self.span / (sum(weights) or 1)
        stages = zip(accumulate(weights, initial=0), weights, strict=False)
        return [replace(self, start=self.start + unit * before, span=unit * weight) for before, weight in stages]

    def each(self, items: Collection[_Item]) -> Iterator[tuple[_Item, "Progress"]]:
        """Yields each item with an equal part of this reporter."""
        for index, item in enumerate(items):
            span = self.span / len(items)
            yield item, replace(self, start=self.start + span * index, span=span)

    def batches(self, items: Sequence[_Item], size: int) -> Iterator[tuple[Sequence[_Item], "Progress"]]:
        """Yields the items `size` at a time, each batch with its part of this reporter."""
        batches = [items[start : start + size] for start in range(0, len(items), size)]
        return zip(batches, self.split(*map(len, batches)), strict=True)

    def track(self, items: Iterable[_Item], message: str, total: int | None = None) -> Iterator[_Item]:
        """Yields each item, after reporting how far the loop has come. Items without a length need their `total`."""
        total = total or length_hint(items)
        for index, item in enumerate(items):
            self(message, index / total)
            yield item


SILENT = Progress()
