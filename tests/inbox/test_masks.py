"""Masks in several files, masks that Voxelkeep finds, and betas written back in the subject's own space."""

import nibabel
import numpy as np
import pandas as pd
import pytest
from nibabel import cifti2

from tests.support.bids import AFFINE, BRAIN, SHAPE, Dataset, volume, write
from tests.support.errors import refused
from tests.support.lab import exported
from voxelkeep.errors import Fix
from voxelkeep.io import read_atlas

VIEW = "sub-s1_ses-1_task-view"
BACK = BRAIN & (np.indices(SHAPE)[1] < 4)


def voxels_of(study, tmp_path, subject="s1"):
    path, _ = study.export(subject, 1, tmp_path / f"{subject}.nii.gz", overwrite=True)
    return np.isfinite(nibabel.load(path).get_fdata()[..., 0])


@pytest.mark.parametrize("names", [["LH_V1d", "LH_V1v", "RH_V1d", "RH_V1v"], ["mask-LHPPA", "mask-RHPPA"]])
def test_a_region_in_several_files_is_all_of_them(study, bids, tmp_path, names):
    bids.run(VIEW)
    parts = np.array_split(np.flatnonzero(BACK), len(names))
    grid = np.arange(BACK.size).reshape(SHAPE)
    masks = [volume(tmp_path / f"{name}.nii.gz", np.isin(grid, part)) for name, part in zip(names, parts, strict=True)]
    assert [region.name for region in study.regions(masks)] == names
    with refused("too_many_files", "whole brain"):
        bids.add(study, mask=[*masks, volume(tmp_path / "brainmask.nii.gz", BRAIN)])
    bids.add(study, mask=masks)
    assert np.array_equal(voxels_of(study, tmp_path), BACK)


def test_the_parts_of_a_surface_keep_their_hemispheres(tmp_path):
    parts = {"rh.V1d": [0], "lh.V1d": [1], "lh.V1v": [2], "rh.V1v": [3]}
    for name, vertices in parts.items():
        np.save(tmp_path / f"{name}.npy", np.isin(np.arange(5), vertices))
    assert read_atlas([tmp_path / f"{name}.npy" for name in parts]).select().indices.tolist() == [1, 2, 5, 8]


@pytest.mark.parametrize(
    "place", ["sub-s1/anat/sub-s1_desc-aparcaseg_dseg.nii.gz", "sourcedata/freesurfer/sub-s1/mri/aparc+aseg.mgz"]
)
def test_visual_cortex_comes_from_the_subjects_parcellation(study, bids, tmp_path, place):
    bids.run(VIEW)
    with refused("no_parcellation", fix=Fix("auto_mask", "responsive")):
        bids.add(study, auto_mask="visual")
    labels = np.where(BACK, np.resize([1011, 2021, 1007], SHAPE), BRAIN * 1024).astype(np.int32)
    fine = labels.repeat(2, 0).repeat(2, 1).repeat(2, 2)
    affine = AFFINE @ nibabel.affines.from_matvec(np.eye(3) / 2, [-0.25] * 3)
    image_type = nibabel.MGHImage if place.endswith(".mgz") else nibabel.Nifti1Image
    nibabel.save(image_type(fine, affine), write(bids.pipeline / place))
    bids.add(study, auto_mask="visual")
    assert np.array_equal(voxels_of(study, tmp_path), BACK) and study.settings.auto_mask == "visual"


def test_visual_cortex_comes_from_freesurfers_annotations(tmp_path):
    colours = np.array([[number, 0, 0, 0] for number in (1, 2, 3)])
    for side, labels in (("lh", [1, 2, 2, 0]), ("rh", [2, 1, 1, -1])):
        path = tmp_path / f"{side}.aparc.annot"
        nibabel.freesurfer.write_annot(path, np.array(labels), colours, ["unknown", "lingual", "precentral"])
    assert read_atlas(sorted(tmp_path.glob("*.annot"))).select(["visual"]).indices.tolist() == [0, 5, 6]


def test_responsive_voxels_are_chosen_without_the_test_trials(study, lab, tmp_path):
    bids = Dataset(tmp_path / "bids", lab.names, responds=BACK)
    for number in (1, 2, 3, 4):
        bids.run(f"{VIEW}_run-{number}")
    bids.add(study)
    test_images = set(exported(study)["images"][exported(study)["splits"] == "test"])
    assert test_images
    study.remove_session("s1", 1)

    bids = Dataset(tmp_path / "bids", lab.names, responds=BACK)
    for name in test_images:
        bids.patterns[name] = 6.0 * BRAIN
    for number in (1, 2, 3, 4):
        bids.run(f"{VIEW}_run-{number}")
    bids.run("sub-s1_ses-2_task-view")
    bids.add(study, auto_mask="responsive")
    chosen = voxels_of(study, tmp_path)
    assert chosen[BACK].mean() > 0.9 and chosen[~BACK].sum() <= 0.1 * BACK.sum()
    assert bids.add(study, "2").voxels == chosen.sum()


def test_responsive_voxels_need_betas_with_their_mean(study, lab):
    betas = lab.sessions[1].betas - lab.sessions[1].betas.mean(0)
    with refused("no_responsive_voxels"):
        study.add_session("s1", 1, betas, lab.table(1), auto_mask="responsive")
    betas[:, :20] += betas.std()
    study.add_session("s1", 1, betas, lab.table(1), auto_mask="responsive")
    assert np.array_equal(study.betas("s1", 1)[:, :20], betas[:, :20].astype(np.float32))
    assert study.session("s1", 1).voxels <= 23


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
def test_exported_volumes_keep_their_space_and_can_be_imported_again(study, lab, tmp_path, suffix):
    image = nibabel.Nifti1Image(lab.sessions[1].betas.T.reshape(4, 4, 3, -1), AFFINE)
    image.set_qform(AFFINE, "scanner")
    image.set_sform(AFFINE, "mni")
    nibabel.save(image, tmp_path / "b.nii")
    mask = volume(tmp_path / "mask.nii", np.arange(48).reshape(4, 4, 3) % 5 > 0)
    study.add_session("s1", 1, tmp_path / "b.nii", lab.table(1), mask=mask)
    betas, table = study.export("s1", 1, tmp_path / f"out{suffix}")
    header = nibabel.load(betas).header
    assert (header["sform_code"], header["qform_code"], header.get_xyzt_units()[0]) == (4, 1, "mm")
    assert pd.read_csv(table)["image"].tolist() == exported(study)["images"].tolist()
    study.add_session("s2", 1, betas, table, mask=mask)
    assert np.array_equal(study.betas("s2", 1), study.betas("s1", 1))
    with refused("wrong_suffix"):
        study.export("s1", 1, tmp_path / "out.func.gii")


def test_cifti_is_exported_as_it_came_and_its_volume_is_part_of_the_space(study, lab, tmp_path):
    def dscalar(number, affine):
        cortex = cifti2.BrainModelAxis.from_mask(np.ones(24, bool), "CortexLeft")
        axis = cortex + cifti2.BrainModelAxis.from_mask(np.ones((4, 3, 2), bool), "thalamus_left", affine)
        betas = lab.sessions[number].betas
        cifti2.Cifti2Image(betas, (cifti2.ScalarAxis([""] * len(betas)), axis)).to_filename(tmp_path / "b.dscalar.nii")
        return tmp_path / "b.dscalar.nii"

    study.add_session("s1", 1, first := dscalar(1, AFFINE), lab.table(1))
    study.add_session("s2", 1, first, lab.table(1), mask=np.arange(48) < 24)
    written = nibabel.load(study.export("s1", 1, tmp_path / "out.dscalar.nii")[0])
    assert np.array_equal(written.get_fdata(), study.betas("s1", 1))
    assert written.header.get_axis(1) == nibabel.load(first).header.get_axis(1)
    flipped = dscalar(2, np.diag([-2.0, 2, 2, 1]))
    with refused("grid_mismatch", "LAS.*RAS"):
        study.add_session("s1", 2, flipped, lab.table(2))
    assert study.add_session("s2", 2, flipped, lab.table(2)).voxels == 24
