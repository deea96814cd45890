"""The maps of receptive fields, through a study whose voxels each see one corner of the image."""

import io

import nibabel
import numpy as np
import pytest
from PIL import Image

from tests.support import blobs
from tests.support.errors import refused
from tests.support.formats import nifti
from voxelkeep import Study
from voxelkeep_app.cli.main import run

IS_LEFT = blobs.x_of_voxels(blobs.LEFT_FIRST)[:, :4, :2] < 0
RESPONDS = np.broadcast_to(np.arange(4)[:, None] < 3, IS_LEFT.shape)


@pytest.fixture(scope="module")
def study(tiny_clip, tmp_path_factory):
    """The left hemisphere sees the top right corner of wide images, and the right one the bottom left corner."""
    folder = tmp_path_factory.mktemp("fields")
    (folder / "images").mkdir()
    random = np.random.default_rng(0)
    cells = random.integers(0, 256, (240, 4, 4, 3), "u1")
    names = [f"{index}.png" for index in range(len(cells))]
    for name, colours in zip(names, cells, strict=True):
        Image.fromarray(colours).resize((96, 48), Image.Resampling.NEAREST).save(folder / "images" / name)

    tuning = random.normal(size=(3, IS_LEFT.size))
    signal = np.where(IS_LEFT.ravel(), cells[:, 0, 3] @ tuning, cells[:, 3, 0] @ tuning)
    betas = RESPONDS.ravel() * signal / signal.std(0) + 0.5 * random.normal(size=signal.shape)
    (folder / "trials.csv").write_text("\n".join(["image", *names]))
    volumes = nifti(folder / "betas.nii", betas.T.reshape(*IS_LEFT.shape, -1).astype("f4"), blobs.LEFT_FIRST)
    study = Study.create(folder / "study", folder / "images", clip=tiny_clip)
    study.add_session("s1", 1, volumes, folder / "trials.csv")
    study.update()
    return study


@pytest.mark.parametrize("model", ["linear", "mlp"])
@pytest.mark.parametrize("name", ["field-x", "field-y"])
def test_each_hemisphere_is_exported_with_the_corner_that_it_sees(study, tmp_path, model, name):
    out = tmp_path / "field.nii.gz"
    assert run(["maps", str(study.path), "--subject", "s1", "--model", model, "--map", name, "--out", str(out)]) == 0
    values = nibabel.load(out).get_fdata()
    assert np.allclose(values[IS_LEFT & RESPONDS], 0.375, atol=1 / 7)
    assert np.allclose(values[~IS_LEFT & RESPONDS], -0.375, atol=1 / 7)
    assert np.isnan(values[~RESPONDS]).all()


def test_fields_on_the_left_and_on_the_right_are_drawn_in_different_colours(study):
    png = study.maps.draw(study.maps.measure("s1"), "field-x")
    red, _, blue = np.array(Image.open(io.BytesIO(png)).convert("RGB")).astype(int)[:, :825].T
    assert min((red - blue > 50).sum(), (blue - red > 50).sum()) > 1000


def test_the_coverage_is_a_map_of_the_image(study, tmp_path):
    measured = study.maps.measure("s1")
    coverage = np.load(study.maps.export(measured, tmp_path / "coverage.npy", "coverage")[0])
    (top_left, top_right), (bottom_left, bottom_right) = coverage[6::43, 6::43]
    assert min(top_right, bottom_left) > 0.4 > 0.02 > max(top_left, bottom_right)
    assert Image.open(study.maps.export(measured, tmp_path / "coverage.png", "coverage")[0]).width > 500
    with refused("not_a_brain_map"):
        study.maps.export(measured, tmp_path / "coverage.nii.gz", "coverage")


def test_the_coverage_is_computed_only_when_it_is_asked_for(study, monkeypatch):
    monkeypatch.delattr("voxelkeep.maps.voxel_maps.gaussian_windows")
    measured = study.maps.measure("s1")
    assert not measured.named("field-x").is_empty and measured.drawable["coverage"].kind.title


def test_the_evidence_for_the_image_seen_lies_in_those_corners(study):
    trials = [entry for entry in study.trials("s1") if entry.role == "test"]
    evidence = np.mean([study.retrieve("s1", 1, entry.trial).evidence for entry in trials], 0)
    assert min(evidence[:2, -2:].sum(), evidence[-2:, :2].sum()) > 0.25 * evidence.sum()


def test_a_model_without_places_has_no_fields(study):
    study.create_model("s1", "plain", "linear", {"target": "class"})
    study.update(model="plain")
    with refused("empty_map", "needs a model with receptive fields"):
        study.maps.measure("s1", "plain").named("field-size")
