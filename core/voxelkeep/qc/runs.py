"""Compares the time series of a session's runs: whether their mean images line up, and whether two are one scan."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxelkeep.qc.results import Misalignment

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Indices = NDArray[np.int64]

_MAX_CENTRES = 1500  # in the mask, and as many anywhere on the grid
_MIN_CENTRES = 50
_MIN_CONTRAST = 0.05  # The mean image's standard deviation, as a fraction of its mean, below which it has no anatomy.
_MAX_DISPLACEMENT = 0.5  # voxels
_MIN_CORRELATION = 0.8
_MIN_ERROR_EXPLAINED = 0.3  # A displacement counts if it explains this much of the difference between two images.
_SIGNATURE_VOXELS = 300
_DIFFERENCE_ORDER = 6  # Such differences keep only frequencies that are too high for a haemodynamic response.
_SAME_NOISE_CORRELATION = 0.6


class MeanImage(NamedTuple):
    """A run's mean image, at some voxels. A surface has no axes, and so no gradients."""

    values: Doubles
    gradients: Doubles  # voxels x axes
    positions: Doubles  # voxels x axes, in voxels from the mask's centre
    in_mask: NDArray[np.bool_]
    shows_anatomy: bool


class Stencil(NamedTuple):
    """A sample of a grid's voxels, each with its neighbours along every axis. It spares reading whole volumes."""

    voxels: Indices  # (1 + 2 x axes) x centres, flattened: the centres, then the next and the previous on each axis
    positions: Doubles
    in_mask: NDArray[np.bool_]

    @staticmethod
    def around(mask: Indices, shape: tuple[int, ...]) -> "Stencil":
        """Samples the `mask`, which has indices into a grid of this `shape`, and the rest of the grid."""
        random = np.random.default_rng(0)
        size = int(np.prod(shape))
        inside = random.choice(mask, min(len(mask), _MAX_CENTRES), replace=False)
        centres = np.union1d(inside, random.choice(size, min(size, _MAX_CENTRES), replace=False))
        in_mask = np.isin(centres, mask)
        if len(shape) == 1:
            return Stencil(centres, np.zeros((len(centres), 0)), in_mask)
        positions = np.column_stack(np.unravel_index(centres, shape))
        steps = [np.zeros(3, int), *(sign * axis for axis in np.eye(3, dtype=int) for sign in (1, -1))]
        voxels = [np.ravel_multi_index(tuple((positions + step).T), shape, mode="clip") for step in steps]
        return Stencil(np.concatenate(voxels), positions - positions[in_mask].mean(0), in_mask)

    def mean_image(self, series: Floats, columns: Indices) -> MeanImage:
        """Averages `series` (volumes x voxels), whose `columns` are this stencil's voxels."""
        with np.errstate(invalid="ignore"):
            means = series.mean(0, dtype=np.float64)[columns].reshape(-1, len(self.positions))
            deviations = series[:, columns[: len(self.positions)]].std(0, dtype=np.float64)
            gradients = (means[1::2] - means[2::2]).T / 2
        has_data = deviations > 0
        values = np.where(has_data, means[0], np.nan)
        if has_data.sum() < _MIN_CENTRES:
            return MeanImage(values, gradients, self.positions, self.in_mask, shows_anatomy=False)
        least_contrast = max(_MIN_CONTRAST * np.nanmean(abs(values)), np.median(deviations[has_data]))
        return MeanImage(values, gradients, self.positions, self.in_mask, bool(np.nanstd(values) > least_contrast))


def _shared(first: MeanImage, second: MeanImage) -> NDArray[np.bool_]:
    columns = np.column_stack([first.values, second.values, first.gradients, second.gradients])
    return np.asarray(np.isfinite(columns).all(1))


def _correlation(first: MeanImage, second: MeanImage) -> float:
    shared = _shared(first, second)
    if shared.sum() < _MIN_CENTRES or not first.values[shared].std() or not second.values[shared].std():
        return 0.0
    return float(np.corrcoef(first.values[shared], second.values[shared])[0, 1])


def _displacement(image: MeanImage, reference: MeanImage) -> float | None:
    """Estimates how far a rigid motion moves the mask's voxels, by one step of Lucas and Kanade (1981).

    The image is regressed on the reference under a linear bias field, and on the change that each of the three
    translations and three rotations would make. It returns None for a surface, or if the motion explains little.
    """
    shared = _shared(image, reference)
    if not reference.positions.size or shared.sum() < _MIN_CENTRES or not reference.in_mask[shared].any():
        return None
    positions = reference.positions[shared]
    values = reference.values[shared]
    gradients = reference.gradients[shared]
    intensity = np.column_stack([values, values[:, None] * positions, np.ones(len(values))])
    motion = np.column_stack([gradients, np.cross(positions, gradients)])

    errors = []
    for design in (intensity, np.column_stack([intensity, motion])):
        weights = np.linalg.lstsq(design, image.values[shared])[0]
        errors.append(np.square(image.values[shared] - design @ weights).sum())
    if errors[1] >= (1 - _MIN_ERROR_EXPLAINED) * errors[0] or weights[0] <= 0:
        return None
    translation, rotation = np.split(weights[-6:] / weights[0], 2)
    moves = translation + np.cross(rotation, positions[reference.in_mask[shared]])
    return float(np.sqrt(np.square(moves).sum(1).mean()))


def misalignments(images: Sequence[MeanImage]) -> list[Misalignment | None]:
    """Compares each run's mean image with that of the most typical run. None means that no fault was found.

    A run cannot be tested if its series came without a mean, or was scaled to the same mean in every voxel.
    """
    usable = [image for image in images if image.shows_anatomy]
    if len(usable) < 2:
        return [None] * len(images)
    reference = max(usable, key=lambda image: round(sum(_correlation(image, other) for other in usable), 9))
    findings: list[Misalignment | None] = []
    for image in images:
        if image is reference or not image.shows_anatomy:
            findings.append(None)
            continue
        correlation = _correlation(image, reference)
        displacement = _displacement(image, reference)
        is_off = correlation < _MIN_CORRELATION or (displacement or 0) > _MAX_DISPLACEMENT
        findings.append(Misalignment(correlation=correlation, voxels=displacement) if is_off else None)
    return findings


def noise_signature(series: Floats) -> Doubles:
    """Keeps the fastest noise of some voxels of `series` (volumes x voxels), scaled to unit length in each."""
    sample = series[:, :: 1 + series.shape[1] // _SIGNATURE_VOXELS].astype(np.float64)
    noise = np.diff(np.nan_to_num(sample, posinf=0, neginf=0), _DIFFERENCE_ORDER, axis=0)
    noise = np.sign(noise)  # Two runs with a spike, or bright first volumes, in the same place are not the same scan.
    signature: Doubles = noise / np.linalg.norm(noise, axis=0).clip(min=1)
    return signature


def is_same_acquisition(first: Doubles, second: Doubles) -> bool:
    """Says whether two runs' signatures share their noise, as two reconstructions of one scan do."""
    if first.shape != second.shape:
        return False
    both_vary = first.any(0) & second.any(0)
    return bool(both_vary.any() and np.median((first * second).sum(0)[both_vary]) > _SAME_NOISE_CORRELATION)
