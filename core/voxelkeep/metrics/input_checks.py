"""Checks the arrays that users pass to the estimators, the metrics, the signal test and the GLM."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxelkeep.errors import InputError

_MIN_VOXELS_TO_TELL_COPIES = 10  # In fewer, rounded betas can be equal by chance.


def real_array(values: Any, name: str, *axes: str | int) -> NDArray[Any]:
    """Returns `values` as an array of real numbers, without a copy if it is one. Masked entries become NaN.

    Each of `axes` is the length that an axis must have or, where any length will do, the name of the axis.
    """
    expected = f"{name} must be an array of shape ({', '.join(map(str, axes))})"
    try:
        array = np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError("invalid_array", f"{expected}. ({error})") from error
    if array.dtype.kind not in "biuf":
        raise InputError("invalid_dtype", f"{name} must hold real numbers, but its type is {array.dtype}.")
    lengths = zip(axes, array.shape, strict=False)
    if array.ndim != len(axes) or any(isinstance(axis, int) and axis != length for axis, length in lengths):
        raise InputError("invalid_shape", f"{expected}, but its shape is {array.shape}.")
    return array


def finite_array(values: object, name: str, *axes: str | int) -> NDArray[np.float64]:
    """Checks an array as `real_array` does, and also refuses NaN and infinity."""
    array = real_array(values, name, *axes).astype(np.float64, copy=False)
    if not np.isfinite(array).all():
        raise InputError("not_finite", f"{name} holds NaN or infinite values.")
    return array


def copied_rows(betas: NDArray[Any], kept: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Marks each `kept` row of `betas` (trials x voxels) that is an exact copy of an earlier kept one.

    Two measurements never agree in every voxel, so such a row is no trial of its own.
    """
    is_copy = np.zeros(len(betas), bool)
    if betas.shape[1] < _MIN_VOXELS_TO_TELL_COPIES:
        return is_copy
    seen = set()
    for row in np.flatnonzero(kept):
        digest = hash(betas[row].tobytes())
        is_copy[row] = digest in seen
        seen.add(digest)
    return is_copy
