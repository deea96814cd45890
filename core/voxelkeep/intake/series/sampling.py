"""When a time series' volumes were taken, from its sidecars and its header."""

import math
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import nibabel
from pydantic import BaseModel, Field, ValidationError

from voxelkeep.errors import InputError
from voxelkeep.fields import explain
from voxelkeep.intake.files import reading
from voxelkeep.intake.series.names import entities

_FOLDERS_UP_TO_A_DATASET = 4  # func, ses-, sub-, and the dataset's own
_SECONDS_BY_UNIT = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6}
_SHORTEST_SECONDS = 0.05
_LONGEST_SECONDS = 30.0
_ROUNDING_SECONDS = 0.001
_SAY_IT = "Give the repetition time in seconds (--tr)."

_Seconds = Annotated[float, Field(allow_inf_nan=False)]


class _Sidecar(BaseModel):
    """The fields of BIDS that bear on timing."""

    RepetitionTime: _Seconds | None = None
    StartTime: _Seconds | None = None
    SliceTimingCorrected: bool = False
    VolumeTiming: list[float] | None = None
    NumberOfVolumesDiscardedByUser: int = 0


class Sampling(NamedTuple):
    """Volume k stands for the moment `start_time` + k x `repetition_time`, in seconds from the first one's start."""

    repetition_time: float
    start_time: float
    is_slice_time_corrected: bool
    notes: list[str]


def sidecars_of(path: Path) -> list[Path]:
    """Lists the JSON files that describe a time series, the most general first, as BIDS has them inherited."""
    nearby = path.parents[:_FOLDERS_UP_TO_A_DATASET]
    depth = next((up for up, folder in enumerate(nearby) if (folder / "dataset_description.json").is_file()), 0)
    own = entities(path).items()
    sidecars = []
    for folder in reversed(nearby[: depth + 1]):
        candidates = [each for each in folder.glob("*bold.json") if not each.name.startswith(".")]
        inherited = [each for each in candidates if entities(each) and entities(each).items() <= own]
        sidecars += sorted(inherited, key=lambda each: len(entities(each)))
    namesake = path.with_name(path.name.removesuffix(".gz")).with_suffix(".json")
    return [*sidecars, namesake] if namesake.is_file() and namesake not in sidecars else sidecars


def _read_sidecars(path: Path) -> _Sidecar:
    fields: dict[str, Any] = {}
    for sidecar in sidecars_of(path):
        with reading(sidecar):
            text = sidecar.read_text("utf-8-sig")
        try:
            fields |= _Sidecar.model_validate_json(text).model_dump(exclude_unset=True)
        except ValidationError as error:
            raise InputError(f"{sidecar.name} cannot be read. {explain(error)}") from error
    return _Sidecar(**fields)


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


def _repetition_time(path: Path, stated: float | None) -> float:
    """Gives the repetition time on which a sidecar and the header agree. It refuses one that cannot be in seconds."""
    readings = _header_readings(path)
    if stated is None:
        plausible = [seconds for seconds in readings if _SHORTEST_SECONDS <= seconds <= _LONGEST_SECONDS]
        if plausible:
            return plausible[0]
        if readings:
            raise InputError(f"The header of {path.name} gives a repetition time of {readings[0]:g} s. {_SAY_IT}")
        raise InputError(f"Neither the header of {path.name} nor a JSON file gives its repetition time. {_SAY_IT}")
    if not _SHORTEST_SECONDS <= stated <= _LONGEST_SECONDS:
        cause = " It seems to be in milliseconds, but BIDS asks for seconds." if stated > _LONGEST_SECONDS else ""
        raise InputError(f"The JSON file of {path.name} gives a RepetitionTime of {stated:g}.{cause} {_SAY_IT}")
    if readings and not any(math.isclose(stated, seconds, abs_tol=_ROUNDING_SECONDS) for seconds in readings):
        raise InputError(
            f"{path.name} has a repetition time of {readings[0]:g} s in its header, but {stated:g} s in its JSON file. "
            f"One of them is wrong. {_SAY_IT}"
        )
    return stated


def read_sampling(path: Path, repetition_time: float | None) -> Sampling:
    """Reads when a series' volumes were taken. The operator's `repetition_time` overrules the files'."""
    sidecar = _read_sidecars(path)
    if sidecar.VolumeTiming:
        raise InputError(f"{path.name} has volumes at uneven times (VolumeTiming), which Voxelkeep cannot fit.")
    seconds = repetition_time or _repetition_time(path, sidecar.RepetitionTime)
    start = sidecar.StartTime
    if start is not None and not 0 <= start <= seconds:
        raise InputError(
            f"The JSON file of {path.name} gives a StartTime of {start:g} s, which is not within a volume of "
            f"{seconds:g} s."
        )

    notes = []
    if start is None and sidecar.SliceTimingCorrected:
        start = seconds / 2
        notes.append("The slices' timing was corrected, but no StartTime is given. The middle of a volume was taken.")
    if sidecar.NumberOfVolumesDiscardedByUser:
        notes.append("Some first volumes were discarded. As BIDS asks, onsets count from the first one that was kept.")
    return Sampling(seconds, start or 0.0, sidecar.SliceTimingCorrected, notes)
