"""Masks on other grids, masks that are not binary, and surfaces."""

import nibabel
import numpy as np
import pytest
from nibabel import cifti2, gifti
from PIL import Image

from tests.support.errors import refused
from tests.support.formats import AFFINE, nifti, npy
from tests.support.lab import exported
from voxelkeep.errors import Fix
from voxelkeep_app.cli.main import run

VALUES = np.random.default_rng(0).normal(size=(12, 28)).astype(np.float32)


def test_a_finer_flipped_mask_is_put_onto_the_betas_grid_when_asked(study, scan):
    fine = scan.mask.repeat(2, 0).repeat(2, 1).repeat(2, 2).astype(np.uint8)
    affine = AFFINE @ np.array([[0.5, 0, 0, -0.25], [0, 0.5, 0, -0.25], [0, 0, 0.5, -0.25], [0, 0, 0, 1]])
    flipped = nibabel.Nifti1Image(fine, affine).as_reoriented([[0, -1], [1, 1], [2, 1]])
    flipped.to_filename(mask := scan.folder / "fine.nii")
    betas = nifti(scan.folder / "b.nii", scan.volumes)
    with refused("grid_mismatch", fix=Fix("resample_mask", True)):
        study.add_session("s1", 1, betas, scan.table, mask=mask)
    study.add_session("s1", 1, betas, scan.table, mask=mask, resample_mask=True)
    assert np.array_equal(exported(study)["betas"], scan.matrix)
    assert (
        study.add_session("s1", 2, nifti(betas, scan.volumes[..., ::-1]), scan.table, mask=mask).voxels
        == scan.mask.sum()
    )

    far_away = nifti(scan.folder / "far.nii", fine, affine + np.eye(4, k=3) * 50)
    with refused("space_mismatch"):
        study.add_session("s2", 1, betas, scan.table, mask=far_away, resample_mask=True)


@pytest.mark.parametrize("step", [1, -1])
def test_a_mask_on_the_left_is_drawn_on_the_left(scan, step):
    left = np.zeros((5, 6, 7), np.uint8)
    left[:2, 2:4, 2:5] = 1
    stored = nibabel.Nifti1Image(scan.volumes, AFFINE).as_reoriented([[0, step], [1, 1], [2, 1]])
    stored.to_filename(betas := scan.folder / "b.nii")
    files = ["--mask", str(nifti(scan.folder / "left.nii", left)), "--betas", str(betas)]
    assert run(["draw-mask", *files, "--out", str(scan.folder / "mask.png")]) == 0
    with Image.open(scan.folder / "mask.png") as image:
        axial = np.asarray(image)[:, -280:].astype(int)
    outline_columns = np.flatnonzero((axial[..., 0] > axial[..., 2]).any(0))
    assert outline_columns.min() <= 1 and outline_columns.max() < 100


def test_a_mask_that_is_not_binary_needs_a_threshold_once(study, scan):
    mask = nifti(scan.folder / "p.nii", np.where(scan.mask, 0.9, 0.1) + 0.01 * scan.volumes[..., 0])
    betas = nifti(scan.folder / "b.nii", scan.volumes)
    with refused("mask_not_binary", f"210 voxels above 0, and {scan.mask.sum()} above"):
        study.add_session("s1", 1, betas, scan.table, mask=mask)
    study.add_session("s1", 1, betas, scan.table, mask=mask, threshold=0.5)
    study.add_session("s1", 2, nifti(betas, scan.volumes[..., ::-1]), scan.table, mask=mask)
    assert np.array_equal(exported(study, 2)["betas"], scan.matrix[::-1])


def cortex(side, vertices=range(10)):
    return cifti2.BrainModelAxis.from_surface(np.array(vertices), 20, f"Cortex{side}")


def dscalar(path, models, values=VALUES):
    axes = (cifti2.ScalarAxis(["beta"] * len(values)), models)
    cifti2.Cifti2Image(values[:, : len(models)], axes).to_filename(path)
    return path


def test_a_cortex_atlas_works_on_the_whole_brain(study, scan):
    both = cortex("Left") + cortex("Right")
    whole = (
        cortex("Left") + cifti2.BrainModelAxis.from_mask(np.ones((2, 2, 2)), "thalamus_left", AFFINE) + cortex("Right")
    )
    labels = cifti2.LabelAxis(["atlas"], [{0: ("none", (0, 0, 0, 0)), 1: ("V1", (1, 0, 0, 1))}])
    cifti2.Cifti2Image((np.arange(20.0) % 2)[None], (labels, both)).to_filename(atlas := scan.folder / "a.dlabel.nii")
    study.add_session("s1", 1, dscalar(scan.folder / "b.dscalar.nii", whole), scan.table, mask=atlas, labels=["V1"])
    study.add_session("s1", 2, dscalar(scan.folder / "b.dscalar.nii", whole, VALUES[::-1]), scan.table)
    assert np.array_equal(exported(study, 2)["betas"], VALUES[::-1, np.r_[1:10:2, 19:28:2]])


@pytest.mark.parametrize("other", [cortex("Right") + cortex("Left"), cortex("Left") + cortex("Right", range(5, 15))])
def test_another_layout_of_the_same_length_is_refused(study, scan, other):
    study.add_session("s1", 1, dscalar(scan.folder / "b.dscalar.nii", cortex("Left") + cortex("Right")), scan.table)
    with refused("grid_mismatch", "brain models list different vertices"):
        study.add_session("s1", 2, dscalar(scan.folder / "b.dscalar.nii", other, VALUES[::-1]), scan.table)


def surface(path, side, maps, names=None):
    image = gifti.GiftiImage(darrays=[gifti.GiftiDataArray(values) for values in maps])
    image.meta["AnatomicalStructurePrimary"] = f"Cortex{side}"
    for key, name in (names or {}).items():
        image.labeltable.labels.append(label := gifti.GiftiLabel(key, 0, 0, 0, 1))
        label.label = name
    image.to_filename(path)
    return path


def test_labels_and_betas_keep_their_hemisphere(study, scan):
    keys = [np.arange(14, dtype=np.int32) % 2]
    atlas = [
        surface(scan.folder / "x.label.gii", "Right", keys, {1: "RH_SomMot_1"}),
        surface(scan.folder / "y.label.gii", "Left", keys, {1: "LH_Default_1"}),
    ]
    betas = [
        surface(scan.folder / "a.gii", "Right", VALUES[:, 14:]),
        surface(scan.folder / "b.gii", "Left", VALUES[:, :14]),
    ]
    assert [region.key for region in study.regions(atlas)] == ["LH_Default_1", "RH_SomMot_1"]
    study.add_session("s1", 1, betas, scan.table, mask=atlas, labels=["LH_Default_1"])
    assert np.array_equal(exported(study)["betas"], VALUES[:, 1:14:2])
    assert study.add_session("s2", 1, betas, scan.table, mask=atlas, labels=["1"]).voxels == 14
    with refused("hemisphere_mismatch", "named for the left.*metadata says right"):
        study.add_session("s3", 1, surface(scan.folder / "lh.gii", "Right", VALUES), scan.table)


@pytest.mark.parametrize("name", ["graymask.nii.gz", "visualROI.nii.gz", "rois.nii.gz", "mask+orig.nii", "V1.nii.gz"])
def test_the_inbox_never_passes_over_a_file_that_may_be_the_mask(study, scan, name):
    (folder := study.path / "inbox/sub-s1/ses-1").mkdir(parents=True)
    npy(folder / "betas.npy", scan.volumes)
    scan.table.rename(folder / "trials.csv")
    nifti(folder.parent / name, scan.mask.astype(np.uint8))
    study.poll_inbox()
    job = study.jobs.follow(*study.poll_inbox(), lambda job: None)
    if name == "V1.nii.gz":
        assert (job.state, job.code) == ("refused", "possible_mask") and "V1.nii.gz" in job.message
    else:
        assert study.session("s1", 1).voxels == scan.mask.sum()
