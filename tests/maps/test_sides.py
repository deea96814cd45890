import io

import nibabel
import numpy as np
import pytest
from PIL import Image

from tests.support import blobs
from tests.support.errors import refused
from tests.support.formats import nifti, npy
from voxelkeep.io.slices import Slicer
from voxelkeep.maps.drawing import draw_figure
from voxelkeep.maps.slices import MapStyle
from voxelkeep.store.lookup import get_subject

ORDERS = pytest.mark.parametrize("affine", [blobs.LEFT_FIRST, blobs.RIGHT_FIRST], ids=["left first", "right first"])


def bright_columns(study, found):
    """Gives the x of each pixel in the top colours of the scale, but for those of the colour bar."""
    pixels = np.array(Image.open(io.BytesIO(study.maps.draw(found))).convert("RGB")).astype(int)
    is_bright = (pixels[..., 1] - pixels[..., 2] > 100)[:, :825]
    return np.nonzero(is_bright)[1]


@ORDERS
@pytest.mark.parametrize("over_anatomy", [False, True])
def test_a_blob_on_the_left_is_drawn_on_the_left(lab, study, tmp_path, affine, over_anatomy):
    blobs.add_volume(lab, study, affine)
    if over_anatomy:  # It is stored right first, whichever way the betas are.
        head = np.random.default_rng(0).uniform(50, 100, blobs.SHAPE).astype(np.float32)
        study.maps.set_anatomy("s1", nifti(tmp_path / "T1.nii.gz", head, blobs.RIGHT_FIRST))
    found = study.maps.measure("s1")

    figure = draw_figure(found.maps["ceiling"], found.brain, MapStyle())
    figure.savefig(io.BytesIO())
    slices = [axes for axes in figure.axes if axes.images and axes.texts]
    assert len(slices) == 8
    for axes in slices:
        marks = {text.get_text(): text.get_position()[0] for text in axes.texts}
        assert marks["L"] < 0.5 < marks["R"]
    left_halves = [(axes.bbox.x0, axes.bbox.x0 + axes.bbox.width / 2) for axes in slices]
    columns = bright_columns(study, found)
    assert len(columns) > 1000
    assert all(any(start - 1 <= column < end for start, end in left_halves) for column in set(columns))
    assert figure.axes[-1].get_ylabel() == "Share of variance"


def test_a_single_tilted_slice_is_drawn(lab, study, tmp_path):
    tilted = blobs.LEFT_FIRST.copy()
    tilted[1, 2], tilted[2, 1] = 0.8, -0.8
    betas, table = blobs.trials(lab, tmp_path, blobs.x_of_voxels(tilted)[..., :1] < -8)
    study.add_session("s1", 1, nifti(tmp_path / "betas.nii", betas.T.reshape(12, 10, 1, -1), tilted), table)
    assert len(bright_columns(study, study.maps.measure("s1"))) > 100


@ORDERS
def test_a_blob_on_the_left_is_exported_on_the_left(lab, study, tmp_path, affine):
    in_blob = blobs.add_volume(lab, study, affine)
    found = study.maps.measure("s1")
    image = nibabel.load(study.maps.export(found, tmp_path / "ceiling.nii.gz")[0])
    high = image.get_fdata() > 0.5
    assert np.array_equal(high, in_blob)
    assert nibabel.affines.apply_affine(image.affine, np.argwhere(high))[:, 0].max() < 0
    assert image.get_fdata()[in_blob].mean() == pytest.approx(0.8, abs=0.02)

    slicer = Slicer(image.shape, affine)
    axial = slicer.cut(slicer.upright(image.get_fdata()), 2, blobs.SHAPE[2] // 2)
    assert np.nonzero(axial > 0.5)[1].max() < axial.shape[1] / 2


@ORDERS
def test_an_atlas_on_another_grid_gives_each_region_its_ceiling(lab, study, tmp_path, affine):
    blobs.add_volume(lab, study, affine)
    fine = np.diag([0.5, 0.5, 0.5, 1])
    fine[:3, 3] = -0.25
    labels = np.where(np.arange(24) < 12, 1, 2)[:, None, None] * np.ones((24, 20, 16), np.int16)
    atlas = nifti(tmp_path / "sides.nii.gz", labels.astype(np.int16), blobs.LEFT_FIRST @ fine)
    (tmp_path / "sides.ctab").write_text("1 west\n2 east\n")
    study.maps.set_atlas("s1", atlas)
    west, east = study.maps.ceiling("s1").regions
    assert (west.name, west.voxels, east.name, east.voxels) == ("west", 480, "east", 480)
    assert west.ceiling.value == pytest.approx(0.8 * 48 / 480, abs=0.015)
    assert east.ceiling.value < 0.01

    atlas.unlink()
    found = study.maps.measure("s1")
    assert (found.figures.regions, "no file" in found.problems[0]) == ([], True)


def test_a_mask_gives_its_labels_as_regions_and_need_not_say_where_it_is(lab, study, tmp_path):
    labels = np.where(blobs.x_of_voxels(blobs.RIGHT_FIRST) < 0, 3, 7)
    labels[:, 0] = 0
    blobs.add_volume(lab, study, blobs.RIGHT_FIRST, mask=npy(tmp_path / "mask.npy", labels))
    found = study.maps.measure("s1")
    assert [(region.name, region.ceiling.low > 0) for region in found.figures.regions] == [
        ("Label 3", True),
        ("Label 7", False),
    ]
    image = nibabel.load(study.maps.export(found, tmp_path / "ceiling.nii")[0])
    assert np.array_equal(image.affine, blobs.RIGHT_FIRST)
    assert np.isnan(image.get_fdata()[:, 0]).all()


def test_no_side_is_marked_where_the_files_do_not_say(lab, study, tmp_path):
    betas, table = blobs.trials(lab, tmp_path, np.ones(blobs.SHAPE))
    study.add_session("s1", 1, npy(tmp_path / "betas.npy", betas.T.reshape(*blobs.SHAPE, -1)), table)
    found = study.maps.measure("s1")
    figure = draw_figure(found.maps["ceiling"], found.brain, MapStyle())
    assert "The files do not say which side is left." in [text.get_text() for text in figure.texts]
    with refused("no_affine"):
        study.maps.set_anatomy("s1", nifti(tmp_path / "T1.nii", np.ones(blobs.SHAPE)))


def test_a_surface_is_exported_as_a_gifti_file_for_each_hemisphere(lab, study, tmp_path):
    blobs.add_surface(lab, study)
    found = study.maps.measure("s1")
    for _ in range(2):  # It may replace its own.
        left, right = map(nibabel.load, study.maps.export(found, tmp_path / "ceiling.func.gii"))
    assert [image.meta["AnatomicalStructurePrimary"] for image in (left, right)] == ["CortexLeft", "CortexRight"]
    assert np.array_equal(np.r_[left.agg_data(), right.agg_data()] > 0.5, blobs.SURFACE_BLOB)
    assert len(left.agg_data()) == blobs.LEFT_SIZE
    assert [region.name for region in found.figures.regions] == ["Left hemisphere", "Right hemisphere"]

    theirs = blobs.write_gifti(tmp_path / "lab_hemi-R.func.gii", np.ones((1, 3), np.float32))
    with refused("would_overwrite", "was written or edited outside this study"):
        study.maps.export(found, tmp_path / "lab.func.gii")
    assert len(nibabel.load(theirs).agg_data()) == 3
    with refused("wrong_suffix", r"\.func\.gii, \.npy, \.png or \.csv"):
        study.maps.export(found, tmp_path / "ceiling.nii.gz")


@pytest.mark.parametrize("left_first", [True, False])
def test_cifti_keeps_its_brain_models_and_is_drawn_left_first(lab, study, tmp_path, left_first):
    axis, in_blob = blobs.add_cifti(lab, study, left_first)
    found = study.maps.measure("s1")
    image = nibabel.load(study.maps.export(found, tmp_path / "ceiling.dscalar.nii")[0])
    assert image.header.get_axis(1) == axis
    assert np.array_equal(image.get_fdata()[0] > 0.5, in_blob)
    assert 0 < bright_columns(study, found).max() < 825 / 3

    meshes = [blobs.write_sphere(tmp_path / "rh.pial", 80), blobs.write_sphere(tmp_path / "lh.pial", 60)]
    study.maps.set_anatomy("s1", meshes)
    assert 0 < bright_columns(study, study.maps.measure("s1")).max() < 825 / 2


def test_a_surface_is_drawn_on_meshes_that_fit_it(lab, study, tmp_path):
    blobs.add_surface(lab, study)
    with refused("vertex_count_mismatch", "80 vertices.*left hemisphere has 60"):
        study.maps.set_anatomy("s1", blobs.write_sphere(tmp_path / "lh.white", 80))
    with refused("not_a_surface"):
        study.maps.set_anatomy("s1", nifti(tmp_path / "T1.nii", np.ones(blobs.SHAPE)))
    meshes = [blobs.write_sphere(tmp_path / "rh.pial", 80), blobs.write_sphere(tmp_path / "lh.pial", 60)]
    study.maps.set_anatomy("s1", meshes)
    assert 0 < bright_columns(study, study.maps.measure("s1")).max() < 825 / 2


def test_a_subject_from_before_hemispheres_were_kept_is_a_plain_list(lab, study, tmp_path):
    blobs.add_surface(lab, study)
    with study._store.write() as db:
        get_subject(db, "s1").geometry = None
    found = study.maps.measure("s1")
    assert (found.brain.suffixes, found.figures.regions) == ((".npy",), [])
    assert np.array_equal(np.load(study.maps.export(found, tmp_path / "ceiling.npy")[0]) > 0.5, blobs.SURFACE_BLOB)
    assert len(bright_columns(study, found))


def test_files_of_another_space_are_refused_and_not_remembered(lab, study, tmp_path):
    blobs.add_volume(lab, study, blobs.LEFT_FIRST)
    elsewhere = blobs.LEFT_FIRST.copy()
    elsewhere[0, 3] = 500
    far = nifti(tmp_path / "far.nii", np.ones(blobs.SHAPE), elsewhere)
    for remember in (study.maps.set_anatomy, study.maps.set_atlas):
        with refused("space_mismatch", "different spaces"):
            remember("s1", far)
    smooth = nifti(tmp_path / "T1.nii", np.random.default_rng(0).uniform(size=blobs.SHAPE), blobs.LEFT_FIRST)
    with refused("not_an_atlas"):
        study.maps.set_atlas("s1", smooth)
    with refused("not_one_volume"):
        study.maps.set_anatomy("s1", tmp_path / "betas.nii")
    brain = study.maps.measure("s1").brain
    assert (brain.anatomy, brain.atlas) == ((), ())
