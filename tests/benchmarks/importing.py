"""Importing one NSD-sized session, against nilearn's reading of the same file."""

import time

import h5py
import nibabel
import numpy as np
from PIL import Image

from tests.benchmarks.measuring import apart, print_row
from voxelkeep import Study

GRID = (81, 104, 83)
TRIALS = 750
VOXELS = 15_724


def _write(folder):
    """Noise inside a brain-shaped third of the grid, and zeros outside, as in NSD's files."""
    (folder / "images").mkdir(parents=True)
    random = np.random.default_rng(0)
    (x, y, z) = np.indices(GRID)
    depth = ((x - 40) / 36) ** 2 + ((y - 52) / 47) ** 2 + ((z - 41) / 34) ** 2
    cortex = np.flatnonzero((depth < 1) & (depth > 0.6) & (y < 36))
    mask = np.where(depth < 1, 0, -1).astype(np.int16)
    mask.flat[random.choice(cortex, VOXELS, replace=False)] = 1
    volumes = np.zeros((*GRID, TRIALS), np.int16)
    volumes[depth < 1] = 400 * random.standard_normal(((depth < 1).sum(), TRIALS), np.float32)
    for name, array in (
        ("mask.nii.gz", mask),
        ("binary.nii.gz", (mask > 0).astype(np.uint8)),
        ("betas_session01.nii.gz", volumes),
    ):
        nibabel.Nifti1Image(array, np.eye(4)).to_filename(folder / name)
    with h5py.File(folder / "betas_session01.hdf5", "w") as file:
        stored = file.create_dataset("betas", volumes.T.shape, np.int16, chunks=(TRIALS, 1, 1, 1))
        for depth_index in range(GRID[2]):
            stored[:, depth_index] = volumes[:, :, depth_index].T
    for index in range(TRIALS // 3):
        Image.fromarray(random.integers(256, size=(64, 64, 3), dtype=np.uint8)).save(folder / f"images/{index}.png")
    (folder / "trials.csv").write_text("\n".join(["image", *(f"{trial // 3}.png" for trial in range(TRIALS))]))


def _nilearn(folder):
    from nilearn.maskers import NiftiMasker

    started = time.perf_counter()
    assert NiftiMasker(folder / "binary.nii.gz", standardize=None).fit_transform(
        folder / "betas_session01.nii.gz"
    ).shape == (TRIALS, VOXELS)
    return time.perf_counter() - started


def _voxelkeep(folder, name):
    import tempfile

    import voxelkeep.study.importing  # noqa: F401 (libraries load before the clock starts, as for nilearn)

    with tempfile.TemporaryDirectory() as scratch:
        study = Study.create(scratch, folder / "images")
        started = time.perf_counter()
        assert (
            study.add_session("s", 1, folder / name, folder / "trials.csv", mask=folder / "mask.nii.gz").voxels
            == VOXELS
        )
        return time.perf_counter() - started


def main(folder):
    if not (folder := folder / "importing").exists():
        apart(_write, folder)
    theirs, peak = apart(_nilearn, folder)
    print_row("reader", "time", "nilearn / this", "peak")
    print_row("nilearn's NiftiMasker, .nii.gz", f"{theirs:.1f} s", "1.0", f"{peak:.2f} GB")
    for suffix in (".nii.gz", ".hdf5"):
        seconds, peak = apart(_voxelkeep, folder, f"betas_session01{suffix}")
        print_row(f"whole import, {suffix}", f"{seconds:.1f} s", f"{theirs / seconds:.1f}", f"{peak:.2f} GB")
