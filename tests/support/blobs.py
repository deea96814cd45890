"""Subjects in whom only a blob in the left hemisphere responds to the images."""

import nibabel
import numpy as np
from nibabel import cifti2, gifti
from scipy.spatial import ConvexHull

from tests.support.formats import nifti

SHAPE = (12, 10, 8)
LEFT_FIRST = np.array([[3.0, 0, 0, -16.5], [0, 3, 0, -13.5], [0, 0, 3, -10.5], [0, 0, 0, 1]])
RIGHT_FIRST = LEFT_FIRST * [[-1], [1], [1], [1]]
IMAGES = 100
LEFT_SIZE = 60
RIGHT_SIZE = 80
SURFACE_BLOB = np.arange(LEFT_SIZE + RIGHT_SIZE) < 15


def trials(lab, folder, in_blob):
    """Gives betas (trials x voxels) in which the blob has a ceiling of 80%, and their table."""
    random = np.random.default_rng(0)
    shown = np.concatenate([random.permutation(IMAGES) for _ in range(3)])
    responses = 2 * random.normal(size=(IMAGES, in_blob.size)) * in_blob.ravel()
    betas = responses[shown] + random.normal(size=(len(shown), in_blob.size))
    rows = [f"{lab.names[image]},{1 + place // IMAGES}" for place, image in enumerate(shown)]
    table = folder / "trials.csv"
    table.write_text("\n".join(["image,run", *rows]))
    return betas.astype(np.float32), table


def x_of_voxels(affine):
    return np.broadcast_to((affine[0, 0] * np.arange(SHAPE[0]) + affine[0, 3])[:, None, None], SHAPE)


def add_volume(lab, study, affine, mask=None):
    folder = study.path.parent
    in_blob = x_of_voxels(affine) < -8
    in_blob[:, :3] = in_blob[:, 7:] = in_blob[:, :, :2] = in_blob[:, :, 6:] = False
    betas, table = trials(lab, folder, in_blob)
    path = nifti(folder / "betas.nii", betas.T.reshape(*SHAPE, -1), affine)
    study.add_session("s1", 1, path, table, **({"mask": mask} if mask else {}))
    return in_blob


def write_gifti(path, rows):
    gifti.GiftiImage(darrays=[gifti.GiftiDataArray(row) for row in rows]).to_filename(path)
    return path


def add_surface(lab, study):
    folder = study.path.parent
    betas, table = trials(lab, folder, SURFACE_BLOB)
    right = write_gifti(folder / "hemi-R_betas.func.gii", betas[:, LEFT_SIZE:])
    left = write_gifti(folder / "hemi-L_betas.func.gii", betas[:, :LEFT_SIZE])
    study.add_session("s1", 1, [right, left], table)


def add_cifti(lab, study, left_first):
    folder = study.path.parent
    left = cifti2.BrainModelAxis.from_surface(np.arange(LEFT_SIZE), LEFT_SIZE, "cortex_left")
    right = cifti2.BrainModelAxis.from_surface(np.arange(RIGHT_SIZE), RIGHT_SIZE, "cortex_right")
    thalamus = cifti2.BrainModelAxis.from_mask(np.ones((2, 2, 2)), "thalamus_left", LEFT_FIRST)
    axis = (left + right if left_first else right + left) + thalamus
    in_blob = (axis.name == "CIFTI_STRUCTURE_CORTEX_LEFT") & (axis.vertex < 15)
    betas, table = trials(lab, folder, in_blob)
    path = folder / "betas.dtseries.nii"
    cifti2.Cifti2Image(betas, (cifti2.SeriesAxis(0, 1, len(betas)), axis)).to_filename(path)
    study.add_session("s1", 1, path, table)
    return axis, in_blob


def write_sphere(path, vertices):
    """Writes a FreeSurfer surface whose first vertices lie together, at the bottom."""
    heights = np.linspace(-1, 1, vertices)
    angles = 2.4 * np.arange(vertices)
    radii = np.sqrt(1 - heights**2)
    points = 50 * np.column_stack([radii * np.cos(angles), radii * np.sin(angles), heights])
    nibabel.freesurfer.write_geometry(path, points, ConvexHull(points).simplices)
    return path
