"""When the volumes of a time series were sampled, from its JSON sidecars and its header."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import nibabel
import numpy as np
from pydantic import BaseModel, FiniteFloat, ValidationError

from voxelkeep.arguments import explain
from voxelkeep.errors import Fix, InputError
from voxelkeep.glm.design import MAX_REPETITION_TIME
from voxelkeep.handover import TrCorrection
from voxelkeep.io.bids import raw_sidecars_of, sidecars_of
from voxelkeep.io.files import reading

_SECONDS_BY_UNIT = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6}
_MIN_REPETITION_TIME = 0.05
_ROUNDING_SECONDS = 0.001
_MAX_JITTER = 0.01  # of the repetition time, between a listed volume time and an even one


class _Sidecar(BaseModel):
    """The fields of BIDS that bear on timing."""

    RepetitionTime: FiniteFloat | None = None
    StartTime: FiniteFloat | None = None
    SliceTimingCorrected: bool = False
    VolumeTiming: list[FiniteFloat] | None = None
    NumberOfVolumesDiscardedByUser: int = 0


class Sampling(NamedTuple):
    """Volume k was sampled `start_time` + k x `repetition_time` seconds after the start of the first volume."""

    repetition_time: float
    start_time: float
    is_slice_time_corrected: bool
    notes: list[str]
    correction: TrCorrection | None  # if the files alone would not have given this repetition time


def _merged(sidecars: Iterable[Path]) -> _Sidecar:
    fields: dict[str, Any] = {}
    for sidecar in sidecars:
        with reading(sidecar):
            text = sidecar.read_text("utf-8-sig")
        try:
            fields |= _Sidecar.model_validate_json(text).model_dump(exclude_unset=True)
        except ValidationError as error:
            raise InputError("invalid_sidecar", f"{sidecar.name} cannot be read. {explain(error)}") from error
    return _Sidecar(**fields)


def _stated_seconds(sidecar: _Sidecar, path: Path) -> float | None:
    """Returns the repetition time that a sidecar gives, or that follows from evenly spaced volume times."""
    if not sidecar.VolumeTiming or len(sidecar.VolumeTiming) < 2:
        return sidecar.RepetitionTime
    times = np.array(sidecar.VolumeTiming)
    even, step = np.linspace(times[0], times[-1], len(times), retstep=True)
    if abs(times - even).max() > _MAX_JITTER * step:
        raise InputError(
            "uneven_volume_timing",
            f"{path.name} has volumes at uneven times (VolumeTiming), which Voxelkeep cannot fit.",
        )
    return round(float(step), 6)


def _header_readings(path: Path) -> list[float]:
    """Lists the repetition times that a NIfTI or CIFTI header may mean. One without a unit has two readings."""
    if not path.name.casefold().endswith((".nii", ".nii.gz")):
        return []
    with reading(path):
        image: Any = nibabel.load(path)
        if isinstance(image, nibabel.Cifti2Image):
            axis = image.header.get_axis(0)
            return [float(axis.step)] if getattr(axis, "unit", "") == "SECOND" and axis.step > 0 else []
    step = round(float(image.header["pixdim"][4]), 6)
    unit = image.header.get_xyzt_units()[1]
    if not step > 0:
        return []
    if unit in _SECONDS_BY_UNIT:
        return [step * _SECONDS_BY_UNIT[unit]]
    return [] if step == 1 else [step, step / 1000]  # Programs write 1 when they were told nothing.


def _refuse_tr(code: str, problem: str) -> InputError:
    return InputError(
        code, f"{problem} Give the repetition time in seconds. The study remembers it.", Fix("repetition_time")
    )


def _agreed_seconds(path: Path, readings: list[float], stated: float | None) -> float:
    """Returns the repetition time on which a sidecar and the header agree. It refuses one that cannot be in seconds."""
    if stated is None:
        plausible = [seconds for seconds in readings if _MIN_REPETITION_TIME <= seconds <= MAX_REPETITION_TIME]
        if plausible:
            return plausible[0]
        if readings:
            raise _refuse_tr("invalid_tr", f"The header of {path.name} gives a repetition time of {readings[0]:g} s.")
        raise _refuse_tr("missing_tr", f"Neither the header of {path.name} nor a JSON file gives its repetition time.")
    if not _MIN_REPETITION_TIME <= stated <= MAX_REPETITION_TIME:
        cause = (
            " The value seems to be in milliseconds, but BIDS requires seconds." if stated > MAX_REPETITION_TIME else ""
        )
        raise _refuse_tr("invalid_tr", f"The JSON file of {path.name} gives a RepetitionTime of {stated:g}.{cause}")
    if readings and not any(math.isclose(stated, seconds, abs_tol=_ROUNDING_SECONDS) for seconds in readings):
        raise _refuse_tr(
            "tr_mismatch",
            f"{path.name} has a repetition time of {readings[0]:g} s in its header, but {stated:g} s in its JSON file. "
            "One of them is wrong.",
        )
    return stated


def _correction(
    readings: list[float], stated: float | None, said: float | None, remembered: Sequence[TrCorrection]
) -> TrCorrection | None:
    """Gives the operator's repetition time or, for files that say the same as earlier ones, the one given then."""
    header = readings[0] if readings else None
    if said:
        return TrCorrection(header=header, sidecar=stated, seconds=said)
    return next((each for each in remembered if (each.header, each.sidecar) == (header, stated)), None)


def read_sampling(path: Path, events: Path, said: float | None, remembered: Sequence[TrCorrection]) -> Sampling:
    """Reads when a series' volumes were sampled. The operator's repetition time, `said`, overrules the files'.

    Where its own sidecars give no repetition time, those of the raw run are read, from the dataset of its `events`.
    """
    sidecar = _merged(sidecars_of(path))
    stated = _stated_seconds(sidecar, path)
    if stated is None:
        stated = _stated_seconds(_merged(raw_sidecars_of(path, events)), path)
    readings = _header_readings(path)
    correction = _correction(readings, stated, said, remembered)
    seconds = correction.seconds if correction else _agreed_seconds(path, readings, stated)

    notes = []
    if correction and not said:
        notes.append(
            f"The files have the same wrong repetition time as earlier ones, so your value of {seconds:g} s was used."
        )
    start = sidecar.StartTime
    if start is not None and not 0 <= start <= seconds:
        raise InputError(
            "invalid_start_time",
            f"The JSON file of {path.name} gives a StartTime of {start:g} s, but it must be between 0 and the "
            f"repetition time of {seconds:g} s.",
        )

    if start is None and sidecar.SliceTimingCorrected:
        start = seconds / 2
        notes.append(
            "The data are slice-time corrected, but no StartTime is given. The middle of each volume was used as the "
            "reference time."
        )
    if sidecar.NumberOfVolumesDiscardedByUser:
        notes.append(
            "Some initial volumes were discarded. Following BIDS, onsets count from the first volume that was kept."
        )
    return Sampling(seconds, start or 0.0, sidecar.SliceTimingCorrected, notes, correction)
