"""The haemodynamic response functions (HRFs) that a voxel may have, and the regressors that they give."""

import numpy as np
from nilearn.glm.first_level import spm_hrf

from voxelkeep.glm.design import Doubles, Events

HRF_SECONDS = 32.0
_MIN_DURATION = 0.1  # BIDS gives an instant the duration 0.


class Hrf:
    """SPM's HRF, stretched to peak after `peak_seconds`. It is kept as its integral, so onsets need no time grid."""

    def __init__(self, peak_seconds: float) -> None:
        values = spm_hrf(1.0, oversampling=20, time_length=HRF_SECONDS)
        seconds = np.linspace(0, HRF_SECONDS, len(values))
        self.peak_seconds = peak_seconds
        self._seconds: Doubles = seconds * peak_seconds / seconds[values.argmax()]
        self._integral: Doubles = values.cumsum()

    def _response(self, since_onset: Doubles, durations: Doubles) -> Doubles:
        since_end = since_onset - np.maximum(durations, _MIN_DURATION)
        step_up = np.interp(since_onset, self._seconds, self._integral)
        return step_up - np.interp(since_end, self._seconds, self._integral)

    def regressors(self, events: Events, frame_times: Doubles, unit_duration: float) -> Doubles:
        """Returns each event's response, as volumes x events. An event that lasts `unit_duration` peaks at 1."""
        peak = self._response(self._seconds, np.array([unit_duration])).max()
        regressors: Doubles = self._response(frame_times[:, None] - events.onsets, events.durations) / peak
        return regressors


HRF_LIBRARY = tuple(Hrf(peak_seconds) for peak_seconds in (2.5, 3.2, 4.0, 4.8, 5.6, 6.5, 7.5))
CANONICAL_HRF = Hrf(peak_seconds=5.0)


def median_duration(events_by_run: list[Events]) -> float:
    return float(np.median(np.concatenate([events.durations for events in events_by_run])))
