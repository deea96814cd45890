"""A picture that was saved again stays on its side of the split."""

import io
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from tests.support.errors import refused
from tests.support.lab import exported, model
from tests.support.nothing import add, write_pictures
from voxelkeep import Study
from voxelkeep.io.image_copies import is_copy


def thumbnail(image, quality=85):
    image.convert("RGB").save(stream := io.BytesIO(), "JPEG", quality=quality)
    return stream.getvalue()


def grating(degrees=0, cycles=6, contrast=1.0, phase=0):
    y, x = np.mgrid[:128, :128] / 128 - 0.5
    along = x * np.cos(np.radians(degrees)) + y * np.sin(np.radians(degrees))
    return Image.fromarray((128 + 127 * contrast * np.sin(2 * np.pi * cycles * along + phase)).astype(np.uint8))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (grating(), grating(degrees=1)),
        (grating(), grating(phase=0.3)),
        (grating(), grating(contrast=0.9)),
        (grating(cycles=25), grating(90, cycles=25)),
        (grating(contrast=0.02), grating(5, contrast=0.02)),
        (Image.new("L", (64, 64), 100), Image.new("L", (64, 64), 101)),
    ],
)
def test_pictures_that_only_look_alike_are_not_copies(first, second):
    assert not is_copy(thumbnail(first), thumbnail(second))


def test_a_grating_that_was_saved_again_is_a_copy():
    assert is_copy(thumbnail(grating(30)), thumbnail(grating(30), quality=60))
    assert is_copy(thumbnail(grating(30)), thumbnail(grating(30).resize((90, 90))))


@pytest.mark.parametrize(("suffix", "side"), [("jpg", 48), ("webp", 96), ("png", 32)])
def test_listed_test_images_stay_so_when_the_folder_is_converted(lab, tmp_path, suffix, side):
    names, _ = write_pictures(images := tmp_path / "images", 60)
    stems = [name.removesuffix(".png") for name in names]
    (tmp_path / "test.txt").write_text("\n".join(stems[:20]))
    study = Study.create(tmp_path / "study", images, tmp_path / "test.txt", clip=lab.clip)
    random = np.random.default_rng(0)
    add(study, 1, random.normal(size=(60, 30)), stems)
    for stem in stems:
        with Image.open(images / f"{stem}.png") as original:
            converted = original.resize((side, side))
        (images / f"{stem}.png").unlink()
        converted.save(images / f"{stem}.{suffix}")
    add(study, 2, random.normal(size=(60, 30)), stems)
    assert exported(study, 2)["splits"].tolist() == exported(study, 1)["splits"].tolist()

    study.update(model="linear")  # No target had been made from the files that are gone.
    version = model(study, "linear").active
    assert (version.test_trials, version.brain_to_image.pool) == (40, 20)


@pytest.mark.usefixtures("full_fits")
def test_a_folder_with_every_picture_twice_scores_chance_and_is_erased_whole(lab, tmp_path):
    names, _ = write_pictures(images := tmp_path / "images", 200)
    copies = [name.replace(".png", "_b.jpg") for name in names]
    for name, copy in zip(names, copies, strict=True):
        with Image.open(images / name) as original:
            original.save(images / copy, quality=90)
    random = np.random.default_rng(0)
    unrelated_to_content = np.tile(random.normal(size=(200, 100)), (2, 1))
    study = Study.create(tmp_path / "study", images, clip=lab.clip)
    add(study, 1, unrelated_to_content + 0.5 * random.normal(size=(400, 100)), names + copies)
    splits = exported(study)["splits"].tolist()
    assert splits[:200] == splits[200:] and "im0000_b.jpg" in study.session("s1", 1).imported.notes[-1]
    study.update(model="linear")
    low, high = model(study, "linear").active.brain_to_image.intervals["two_way"]
    assert low < 0.5 < high

    study.remove_subject("s1")
    with closing(sqlite3.connect(study.path / "study.sqlite")) as connection:
        assert connection.execute("SELECT DISTINCT name, look FROM image").fetchall() == [("", None)]
    add(study, 1, random.normal(size=(400, 100)), copies + names, subject="s2")
    assert exported(study, subject="s2")["splits"].tolist().count("test") >= splits.count("test")
    assert study.verify() == []


def test_another_picture_under_a_known_name_is_refused(lab, tmp_path):
    names, _ = write_pictures(tmp_path / "images", 20)
    study = Study.create(tmp_path / "study", tmp_path / "images", clip=lab.clip)
    random = np.random.default_rng(0)
    add(study, 1, random.normal(size=(20, 30)), names)
    write_pictures(tmp_path / "images", 1, seed=1)
    with refused("images_changed", r": im0000\.png"):
        add(study, 2, random.normal(size=(20, 30)), names)
