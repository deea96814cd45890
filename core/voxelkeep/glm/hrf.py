"""The haemodynamic response functions (HRFs) that a voxel may have, and the regressors that they give."""

from dataclasses import dataclass

import numpy as np
from nilearn.glm.first_level import spm_hrf

from voxelkeep.glm.design import (
    Doubles,
    Events,
)

_PEAK_SECONDS = (2.5, 3.2, 4.0, 4.8, 5.6, 6.5, 7.5)

_USUAL_PEAK_SECONDS = 5.0

_LENGTH_SECONDS = 32.0

_BRIEFEST_SECONDS = 0.1  # BIDS gives an instant the duration 0.


@dataclass(frozen=True)
class Hrf:
    """SPM's HRF, stretched in time. It is kept as its integral, so that onsets need not fall on any grid."""

    seconds: Doubles
    integral: Doubles

    @staticmethod
    def peaking_at(peak_seconds: float) -> "Hrf":
        """Makes the HRF whose response to an instant is highest after `peak_seconds`."""
        values = spm_hrf(1.0, oversampling=20, time_length=_LENGTH_SECONDS)
        seconds = np.linspace(0, _LENGTH_SECONDS, len(values))
        return Hrf(seconds * peak_seconds / seconds[values.argmax()], values.cumsum())

    def _response(self, since_onset: Doubles, durations: Doubles) -> Doubles:
        since_end = since_onset - np.maximum(durations, _BRIEFEST_SECONDS)
        return np.interp(since_onset, self.seconds, self.integral) - np.interp(since_end, self.seconds, self.integral)

    def regressors(self, events: Events, times: Doubles, usual_duration: float) -> Doubles:
        """Gives each event's response at `times`, as volumes x events. One of the `usual_duration` peaks at 1."""
        peak = self._response(self.seconds, np.array([usual_duration])).max()
        regressors: Doubles = self._response(times[:, None] - events.onsets, events.durations) / peak
        return regressors


FAMILY = tuple(Hrf.peaking_at(seconds) for seconds in _PEAK_SECONDS)

USUAL = Hrf.peaking_at(_USUAL_PEAK_SECONDS)


def usual_duration(events_by_run: list[Events]) -> float:
    """Gives the median duration of a session's events of one kind."""
    return float(np.median(np.concatenate([events.durations for events in events_by_run])))
