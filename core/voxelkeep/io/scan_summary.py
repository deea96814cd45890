"""What is kept of a session's time series and confounds, so that its quality can be drawn without the files."""

import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from voxelkeep.io.space import Indices

_Floats = NDArray[np.float32]

CARPET_RANGE = 2.0  # in standard deviations, either way
_CARPET_ROWS = 80
_CARPET_STEPS = 8  # either way. Few grey levels compress well.
_VOXELS_IN_A_ROW = 4
_RESPONSE_SECONDS = 8.0  # Motion within this time after an onset spoils the trial's beta.
_NONE = np.zeros(0, np.float32)
_NO_INDICES = np.zeros(0, np.int64)


class ScanSummary(NamedTuple):
    """A few small arrays about one session. Whatever the session's files did not give is empty."""

    displacement: _Floats = _NONE  # framewise, in millimetres, for each volume of the runs that have confounds
    displacement_runs: Indices = _NO_INDICES  # the run of each of those volumes
    trial_motion: _Floats = _NONE  # for each trial: the largest displacement during its response, or NaN
    carpet_levels: NDArray[np.int8] = np.zeros((0, 0), np.int8)  # groups of voxels x volumes
    carpet_runs: Indices = _NO_INDICES  # the run of each of those volumes
    # The middle run's mean and temporal SNR: in three planes of a volume, or else in the mask.
    run: Indices = _NO_INDICES  # its number
    voxels: Indices = _NO_INDICES
    mean: _Floats = _NONE
    tsnr: _Floats = _NONE

    @property
    def carpet(self) -> _Floats:
        """The z-scored time series, as groups of voxels x volumes."""
        return self.carpet_levels * np.float32(CARPET_RANGE / _CARPET_STEPS)

    def to_bytes(self) -> bytes | None:
        """Serialises the arrays. None if all are empty."""
        arrays = {name: array for name, array in self._asdict().items() if array.size}
        np.savez_compressed(buffer := io.BytesIO(), **arrays)
        return buffer.getvalue() if arrays else None

    @classmethod
    def from_bytes(cls, data: bytes | None) -> Self:
        if data is None:
            return cls()
        with np.load(io.BytesIO(data)) as archive:
            return cls(**archive)


def run_of_each(lengths: Mapping[int, int]) -> Indices:
    """Repeats each run's number by its length."""
    return np.repeat(list(lengths), list(lengths.values())).astype(np.int64)


def summarise_motion(displacements: Mapping[int, NDArray[np.float64]]) -> ScanSummary:
    """Joins the runs' framewise displacements."""
    joined = np.concatenate([_NONE, *displacements.values()]).astype(np.float32)
    return ScanSummary(joined, run_of_each({run: len(values) for run, values in displacements.items()}))


def motion_during(onsets: Sequence[float], displacement: NDArray[np.float64], repetition_time: float) -> _Floats:
    """Finds the largest displacement while each trial's response lasted. It is NaN where none was measured."""
    delays = repetition_time * np.arange(len(displacement)) - np.asarray(onsets)[:, None]
    is_during = (delays > -repetition_time) & (delays <= _RESPONSE_SECONDS)
    largest: _Floats = np.fmax.reduce(np.where(is_during, displacement, np.nan), axis=1).astype(np.float32)
    return largest


def _without_drift(series: _Floats) -> _Floats:
    """Removes the mean and a quadratic trend from each column of volumes x voxels."""
    terms, _ = np.linalg.qr(np.polynomial.legendre.legvander(np.linspace(-1, 1, len(series)), 2))
    terms = terms.astype(np.float32)
    centred = series - series.mean(0)
    residuals: _Floats = centred - terms @ (terms.T @ centred)
    return residuals


def _scaled(series: _Floats) -> tuple[_Floats, _Floats]:
    """Divides each column by its largest value, which keeps the squares within float32. Returns the divisors too."""
    finite = np.nan_to_num(series, posinf=0, neginf=0)
    largest = abs(finite).max(0).clip(min=np.finfo(np.float32).tiny)
    return finite / largest, largest


def mean_and_tsnr(series: _Floats) -> tuple[_Floats, _Floats]:
    """Measures each column of volumes x voxels. The temporal SNR of a constant voxel is zero."""
    scaled, largest = _scaled(series)
    deviations = _without_drift(scaled).std(0)
    return scaled.mean(0) * largest, scaled.mean(0) / np.where(deviations > 1e-6, deviations, np.inf)


def carpet_of(series: _Floats, censored: NDArray[np.bool_]) -> NDArray[np.int8]:
    """Reduces one run (volumes x voxels) to a few z-scored rows. Censored volumes are shown, but set no scale."""
    voxels = series.shape[1]
    rows = min(_CARPET_ROWS, voxels)
    sample = np.linspace(0, voxels - 1, rows * max(1, min(_VOXELS_IN_A_ROW, voxels // rows))).astype(int)
    groups = _scaled(series[:, sample])[0].reshape(len(series), rows, -1).mean(2)
    values = groups - groups[~censored].mean(0)
    values[~censored] = _without_drift(groups[~censored])
    z_scores = values / values[~censored].std(0).clip(min=1e-6)
    levels: NDArray[np.int8] = np.round(_CARPET_STEPS * (z_scores / CARPET_RANGE).clip(-1, 1)).astype(np.int8)
    return levels.T
