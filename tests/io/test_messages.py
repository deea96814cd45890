"""Only a damaged file is called damaged."""

import errno
import os

import h5py
import nibabel
import numpy as np
import pytest
import scipy.io
from PIL import Image

from tests.support.errors import refused
from tests.support.formats import hdf5, npy
from tests.support.lab import exported
from voxelkeep.errors import explain_failure
from voxelkeep.io.files import reading
from voxelkeep.io.stimuli import open_stimuli


def refuses(study, code, betas, table, facts=""):
    with refused(code, facts) as caught:
        study.add_session("s1", 1, betas, table)
    assert "damaged" not in caught.value.message


@pytest.mark.parametrize("name", ["b.npy", "b.npz", "b.h5", "b.mat", "b.nii", "b.nii.gz"])
def test_a_file_of_another_kind_is_named_as_that(study, scan, name):
    (path := scan.folder / name).write_text("Notes on the scan.\n" * 50)
    refuses(study, "wrong_file_type", path, scan.table, f"{name} is not a")
    path.write_bytes(bytes(2000))
    refuses(study, "incomplete_file", path, scan.table, "being copied")


def test_a_mesh_is_no_betas_and_arrays_are_no_table(study, scan):
    mesh = nibabel.GiftiImage(darrays=[nibabel.gifti.GiftiDataArray(np.zeros((8, 3), np.float32), "pointset")])
    mesh.to_filename(scan.folder / "pial.surf.gii")
    refuses(study, "mesh_without_values", scan.folder / "pial.surf.gii", scan.table)
    scipy.io.savemat(scan.folder / "t.mat", {"onsets": np.arange(12)})
    refuses(study, "no_table", npy(scan.folder / "b.npy", scan.matrix), scan.folder / "t.mat", "holds arrays")


def test_a_cut_pickle_gets_glmsingles_fix(study, scan):
    os.truncate(path := npy(scan.folder / "TYPEB.npy", {"betasmd": scan.volumes}), 128)
    refuses(study, "incomplete_file", path, scan.table, "wanthdf5=1")


def test_an_hdf5_file_is_refused_while_it_is_written_but_not_while_it_is_read(study, scan):
    path = hdf5(scan.folder / "b.h5", betas=scan.matrix)
    with h5py.File(path, "r+"):
        refuses(study, "file_being_written", path, scan.table)
    with h5py.File(path):
        assert study.add_session("s1", 1, path, scan.table).trials == 12


def test_bdata_from_matlab_is_read(study, scan):
    voxels = scan.matrix.shape[1]
    with h5py.File(path := scan.folder / "Subject1.mat", "w", userblock_size=512) as file:
        file["dataSet"] = np.column_stack([scan.matrix, np.ones(12)]).T
        keys = [
            file.create_dataset(f"#refs#/{key}", data=np.array([[ord(c)] for c in key])) for key in ("VoxelData", "Run")
        ]
        file["metaData/key"] = np.array([[key.ref for key in keys]], h5py.ref_dtype)
        file["metaData/value"] = np.array([[1, np.nan]] * voxels + [[np.nan, 1]])
    study.add_session("s1", 1, path, scan.table)
    assert np.array_equal(exported(study)["betas"], scan.matrix)


def test_a_huge_image_is_past_a_limit(tmp_path):
    Image.new("1", (14_000, 14_000)).save(tmp_path / "huge.png")
    with refused("over_limit", "pixels"):
        open_stimuli(tmp_path).load("huge.png")


@pytest.mark.parametrize(("number", "code"), [(errno.EMFILE, "system_limit"), (errno.EIO, "drive_fault")])
def test_the_systems_failures_are_told_by_their_type(scan, number, code):
    with refused(code), reading(scan.table):
        raise OSError(number, "anything")
    assert explain_failure(ValueError("no column 'out of memory' or 'disk is full'")).code == "unexpected"


def test_more_files_than_may_be_open_are_read(study, scan):
    resource = pytest.importorskip("resource")
    betas = np.random.default_rng(0).normal(size=(600, 5)).astype(np.float32)
    paths = [npy(scan.folder / f"beta_{row}.npy", values) for row, values in enumerate(betas)]
    scan.table.write_text("\n".join(["image", *scan.names * 50]))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (500, limits[1]))
    try:
        study.add_session("s1", 1, paths, scan.table)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert np.array_equal(exported(study)["betas"], betas)
