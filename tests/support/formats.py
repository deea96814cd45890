"""Writes one session, as X x Y x Z x trials, in each of the formats that labs have."""

import h5py
import nibabel
import numpy as np
import scipy.io
from nibabel import cifti2, gifti

AFFINE = np.array([[2.0, 0, 0, -8], [0, 2, 0, -6], [0, 0, 2, -4], [0, 0, 0, 1]])


def nifti(path, array, affine=AFFINE):
    nibabel.Nifti1Image(array, affine).to_filename(path)
    return path


def npy(path, array):
    np.save(path, array)
    return path


def hdf5(path, chunks=None, **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, chunks=chunks)
    return path


def matlab73(path, **arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array.T).attrs["MATLAB_class"] = np.bytes_("single")
    return path


def matlab7(path, **arrays):
    scipy.io.savemat(path, arrays, do_compression=True)
    return path


def npz(path, **arrays):
    np.savez(path, **arrays)
    return path


def afni(path, volumes):
    """With a scale for each volume, as AFNI stores shorts."""
    x, y, z, trials = volumes.shape
    scales = np.where(np.arange(trials) % 2, 0.5, 1) / 300
    attributes = {
        "DATASET_RANK": [3, trials],
        "DATASET_DIMENSIONS": [x, y, z],
        "SCENE_DATA": [0, 11, 1],
        "BRICK_TYPES": [1] * trials,
        "BRICK_FLOAT_FACS": scales.tolist(),
        "DELTA": [-2.0, -2.0, 2.0],
        "IJK_TO_DICOM_REAL": (AFFINE[:3] * [[-1], [-1], [1]]).ravel().tolist(),
    }
    text = "\ntype = string-attribute\nname = BYTEORDER_STRING\ncount = 10\n'LSB_FIRST~\n"
    for name, values in attributes.items():
        kind = "float" if isinstance(values[0], float) else "integer"
        text += f"\ntype = {kind}-attribute\nname = {name}\ncount = {len(values)}\n {' '.join(map(str, values))}\n"
    path.write_text(text)
    path.with_suffix(".BRIK").write_bytes((volumes / scales).round().astype("<i2").tobytes("F"))
    return path


def bdata(path, matrix, positions=None, labels=None, regions=None):
    labels = labels or {"Run": np.ones(len(matrix))}
    voxels = matrix.shape[1]
    width = matrix.shape[1] + len(labels)

    def row(values, start=0):
        return np.r_[np.full(start, np.nan), values, np.full(width - start - len(values), np.nan)]

    keys = {"VoxelData": row(np.ones(voxels))} | {name: row([1], voxels + at) for at, name in enumerate(labels)}
    keys |= {name: row(np.where(inside, 1, np.nan)) for name, inside in (regions or {}).items()}
    keys |= {} if positions is None else {f"voxel_{axis}": row(at) for axis, at in zip("ijk", positions, strict=True)}
    with h5py.File(path, "w") as file:
        file["dataset"] = np.column_stack([matrix, *labels.values()]).astype(float)
        file["metadata/key"] = np.array(list(keys), "S")
        file["metadata/value"] = np.array(list(keys.values()))
    return path


def _mgh(path, matrix):
    nibabel.MGHImage(matrix.T[:, None, None], np.eye(4)).to_filename(path)
    return path


def _gifti(path, matrix):
    gifti.GiftiImage(darrays=[gifti.GiftiDataArray(trial) for trial in matrix]).to_filename(path)
    return path


def _cifti(path, matrix):
    brain = cifti2.BrainModelAxis.from_mask(np.ones(matrix.shape[1]), "cortex_left")
    cifti2.Cifti2Image(matrix, (cifti2.ScalarAxis([str(trial) for trial in range(len(matrix))]), brain)).to_filename(
        path
    )
    return path


def writers(folder, volumes, mask):
    """By name: what writes the files, and whether they need the mask."""
    matrix = volumes[mask].T.copy()
    integers = (300 * volumes).round().astype(np.int16)
    half = matrix.shape[1] // 3
    trials = volumes.shape[3]
    fortran = np.nonzero(mask.T)[::-1]
    glmsingle = {"glmbadness": volumes[..., :3] + 1, "betasmd": volumes, "R2": volumes[..., 0]}

    def hemispheres(write, left, right):
        return [write(folder / right, matrix[:, half:]), write(folder / left, matrix[:, :half])]

    on_the_grid = {
        "nii": lambda: nifti(folder / "b.nii", volumes),
        "nii.gz": lambda: nifti(folder / "b.nii.gz", volumes),
        "afni 5-D nifti": lambda: nifti(folder / "b.nii", volumes[:, :, :, None]),
        "afni": lambda: afni(folder / "LSSout+orig.HEAD", volumes),
        "nifti a run": lambda: [
            nifti(folder / f"run{i}.nii.gz", v) for i, v in enumerate(np.array_split(volumes, 2, 3))
        ],
        "nifti a trial, in a shell's order": lambda: sorted(
            (nifti(folder / f"beta_{trial + 1}.nii", volumes[..., trial]) for trial in range(trials)), key=str
        ),
        "nsd nifti": lambda: nifti(folder / "betas_session01.nii.gz", integers),
        "nsd hdf5": lambda: hdf5(folder / "betas_session01.hdf5", (trials, 1, 1, 1), betas=integers.T),
        "glmsingle npy": lambda: npy(folder / "TYPED_FITHRF_GLMDENOISE_RR.npy", glmsingle | {"pcnum": np.int64(2)}),
        "glmsingle hdf5": lambda: hdf5(folder / "TYPED_FITHRF_GLMDENOISE_RR.hdf5", **glmsingle),
        "glmsingle matlab": lambda: matlab73(folder / "TYPED_FITHRF_GLMDENOISE_RR.mat", modelmd=volumes, R2=mask * 1.0),
        "glmsingle matlab v7": lambda: matlab7(folder / "TYPEB_FITHRF.mat", modelmd=volumes, R2=mask * 1.0),
        "4-D npy": lambda: npy(folder / "b.npy", volumes),
        "masked npy": lambda: npy(folder / "b.npy", matrix),
        "bdata on the grid": lambda: bdata(folder / "b.h5", volumes[fortran].T, fortran),
    }
    flat = {
        "npy": lambda: npy(folder / "b.npy", matrix),
        "npy, transposed and big-endian": lambda: npy(folder / "b.npy", matrix.T.astype(">f8")),
        "npz": lambda: npz(folder / "b.npz", data=matrix, onsets=np.arange(trials)),
        "mat": lambda: matlab7(folder / "b.mat", responses=matrix),
        "mat 7.3": lambda: matlab73(folder / "b.mat", responses=matrix),
        "hdf5": lambda: hdf5(folder / "b.h5", betas=matrix),
        "glmsingle surface": lambda: npy(folder / "TYPED.npy", {"betasmd": matrix.T[:, None, None]}),
        "mgh": lambda: hemispheres(_mgh, "lh.betas_session01.mgh", "rh.betas_session01.mgh"),
        "nsd surface hdf5": lambda: hemispheres(
            lambda path, part: hdf5(path, betas=(300 * part).round().astype(np.int16)),
            "lh.betas_session01.hdf5",
            "rh.betas_session01.hdf5",
        ),
        "gifti": lambda: hemispheres(_gifti, "hemi-L_betas.func.gii", "hemi-R_betas.func.gii"),
        "cifti": lambda: _cifti(folder / "b.dscalar.nii", matrix),
        "bdata": lambda: bdata(folder / "b.h5", volumes[fortran].T, fortran),
    }
    return {name: (write, name in on_the_grid) for name, write in (on_the_grid | flat).items()}
