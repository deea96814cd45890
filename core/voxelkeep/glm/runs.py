"""What the GLM is given: for each run, its time series and when things happened in it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Events:
    """Onsets and durations, in seconds from the start of a run's first volume."""

    onsets: Doubles
    durations: Doubles

    def __len__(self) -> int:
        return len(self.onsets)

    def moved(self, seconds: float) -> "Events":
        """Gives the same events, that much later."""
        return Events(self.onsets + seconds, self.durations)


@dataclass(frozen=True)
class Design:
    """All that is known of a run besides its time series."""

    times: Doubles  # at which each volume was sampled
    pictures: Events  # Each gets a beta.
    others: dict[str, Events]  # by kind. The events of a kind share one response
    confounds: Doubles  # volumes x any number, without gaps
    censored: Mask  # the volumes that are not to be fitted
