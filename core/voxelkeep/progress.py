"""How long work tells its caller where it is, and learns that it should stop."""

from collections.abc import Callable
from dataclasses import dataclass, replace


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
        fraction: float,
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

    def part(self, start: float, end: float, prefix: str = "") -> "Progress":
        """Makes a reporter whose 0 to 1 covers `start` to `end` of this one."""
        return replace(
            self, start=self.start + self.span * start, span=self.span * (end - start), prefix=self.prefix + prefix
        )


SILENT = Progress()
