import numpy as np
import pytest
from PIL import Image

from tests.support.lab import exported, model
from tests.support.nothing import add, write_pictures
from voxelkeep import Study
from voxelkeep.io import stimuli

RAMP = np.linspace(0, 1, 64).reshape(8, 8)


@pytest.mark.parametrize(
    "values",
    [*((top * RAMP).astype(np.uint16) for top in (255, 4095, 65535)), RAMP, 2 * RAMP - 1, 255 * RAMP, 900 * RAMP - 400],
)
def test_deep_pictures_keep_their_contrast(tmp_path, values):
    Image.fromarray(values if values.dtype == np.uint16 else values.astype(np.float32)).save(tmp_path / "a.tif")
    grey = np.asarray(stimuli.open_stimuli(tmp_path).open("a.tif"))[..., 0]
    np.testing.assert_allclose(grey, 255 * RAMP, atol=1.5)


def test_pictures_are_known_again_when_the_jpeg_library_rounds_otherwise(lab, tmp_path, monkeypatch):
    names, _ = write_pictures(tmp_path / "images", 60, seed=7, spread=4)
    study = Study.create(tmp_path / "study", tmp_path / "images", clip=lab.clip)
    random = np.random.default_rng(0)
    add(study, 1, random.normal(size=(60, 30)), names)
    rounding = random.integers(0, 2, (48, 48, 3), np.uint8)
    opened = stimuli.Folder.open
    monkeypatch.setattr(stimuli.Folder, "open", lambda *given: Image.fromarray(np.asarray(opened(*given)) + rounding))
    study.update(model="linear")
    add(study, 2, random.normal(size=(60, 30)), names)
    assert exported(study, 2)["splits"].tolist() == exported(study, 1)["splits"].tolist()


def test_a_picture_that_arrives_after_its_session_is_picked_up(lab, tmp_path):
    names, _ = write_pictures(images := tmp_path / "images", 60)
    (images / names[7]).rename(tmp_path / "late.png")
    study = Study.create(tmp_path / "study", images, clip=lab.clip)
    add(study, 1, np.random.default_rng(0).normal(size=(60, 30)), names, skip_missing_images=True)
    study.update(model="linear")
    assert study.session("s1", 1).used_trials == 59

    (tmp_path / "late.png").rename(images / names[7])
    study.update(model="linear")
    assert exported(study)["images"].tolist() == names and model(study, "linear").active_version == 2
    assert study.update(model="linear") == []


def test_the_inbox_tries_a_session_again_when_its_picture_arrives(lab, tmp_path):
    names, _ = write_pictures(images := tmp_path / "images", 12)
    (images / names[7]).rename(tmp_path / "late.png")
    study = Study.create(tmp_path / "study", images, clip=lab.clip)
    (folder := study.path / "inbox/sub-s1/ses-1").mkdir(parents=True)
    np.save(folder / "betas.npy", np.random.default_rng(0).normal(size=(12, 30)))
    (folder / "trials.csv").write_text("\n".join(["image", *names]))
    for expected in ("refused", "done"):
        study.poll_inbox()
        assert study.jobs.follow(*study.poll_inbox(), lambda job: None).state == expected
        (images / names[7]).write_bytes((tmp_path / "late.png").read_bytes())
