"""An edited version of an image is another image, on the same side of the split."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from PIL import ImageOps

from tests.support.edits import EDITS, cropped, textured
from tests.support.errors import refused
from tests.support.lab import codes, exported, model
from tests.support.nothing import add, write_pictures
from voxelkeep import Study
from voxelkeep.io.stimuli import read_image
from voxelkeep.study import splits as splitting

COUNT = 60


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "images"


@pytest.fixture
def names(folder):
    return write_pictures(folder, COUNT)[0]


@pytest.fixture
def edits(folder, names):
    random = np.random.default_rng(0)
    for name in names:
        EDITS["combined"](read_image(folder / name), random).save(folder / f"edit_{name}")
    return [f"edit_{name}" for name in names]


def show(study, number, names, subject="s1"):
    """Adds a session of noise, and gives its trials' splits."""
    random = np.random.default_rng([number, *subject.encode()])
    add(study, number, random.normal(size=(len(names), 25)), names, subject)
    return splits(study, number, subject)


def splits(study, number=1, subject="s1"):
    return exported(study, number, subject=subject)["splits"].tolist()


def listing(tmp_path, names):
    (path := tmp_path / "test.txt").write_text("\n".join(names))
    return path


def query(study, statement):
    with closing(sqlite3.connect(study.path / "study.sqlite")) as connection, connection:
        return connection.execute(statement).fetchall()


def test_edits_in_one_session_share_a_split_and_remain_different_images(lab, tmp_path, folder, names, edits):
    study = Study.create(tmp_path / "study", folder, clip=lab.clip)
    both = show(study, 1, names + edits)
    assert both[:COUNT] == both[COUNT:] and len(set(both)) == 3
    assert query(study, "SELECT count(DISTINCT image_id) FROM trial") == [(2 * COUNT,)]
    assert "im0000.png with edit_im0000.png" in study.session("s1", 1).imported.notes[-1]


def test_an_original_follows_its_edit_into_a_later_session_and_another_subject(lab, tmp_path, folder, names, edits):
    study = Study.create(tmp_path / "study", folder, clip=lab.clip)
    first = show(study, 1, edits)
    assert show(study, 2, names[:30]) + show(study, 1, names[30:], "s2") == first
    assert "edit_im0030.png with im0030.png" in study.session("s2", 1).imported.notes[-1]


def test_the_edits_of_listed_test_images_are_test_images(lab, tmp_path, folder, names, edits):
    study = Study.create(tmp_path / "study", folder, listing(tmp_path, names[:20]), clip=lab.clip)
    assert [split == "test" for split in show(study, 1, edits)] == [True] * 20 + [False] * 40


def test_other_test_images_take_their_edits_along(lab, tmp_path, folder, names, edits):
    study = Study.create(tmp_path / "study", folder, clip=lab.clip)
    drawn = show(study, 1, edits + names[10:])
    study.set_test_images(listing(tmp_path, names[:20]))
    listed = splits(study)
    assert listed[:20] == ["test"] * 20 and listed[10:COUNT] == listed[COUNT:] and listed.count("test") == 30
    study.undo()
    assert splits(study) == drawn
    study.set_test_images(listing(tmp_path, names[:20]))
    study.set_test_images(None)
    assert splits(study) == drawn


def test_no_edit_of_a_training_image_fills_the_pool(lab, tmp_path, folder, names, edits):
    study = Study.create(tmp_path / "study", folder, clip=lab.clip)
    shown = dict(zip(names, show(study, 1, names[:40]), strict=False))
    study.update(model="linear")
    registered = dict(query(study, "SELECT name, split FROM image"))
    fillers = registered.keys() - shown.keys()
    assert fillers and {registered[name] for name in fillers} == {"test"}
    assert all(shown.get(name.removeprefix("edit_"), "test") == "test" for name in fillers)
    later = show(study, 2, names + edits)
    assert later[:COUNT] == later[COUNT:]


def test_new_betas_are_not_scored_on_edits_of_training_images(lab, tmp_path, folder, names, edits):
    study = Study.create(tmp_path / "study", folder, listing(tmp_path, names[:10]), clip=lab.clip)
    show(study, 1, names)
    study.update(model="linear")
    betas = np.random.default_rng(7).normal(size=(len(edits), study.session("s1", 1).voxels))
    assert study.score("s1", betas, edits).trials == 10


def test_an_image_that_links_both_sides_ends_the_scoring_of_the_test_image(lab, tmp_path, folder, names):
    (whole,) = textured(1)
    whole.save(folder / "whole.png")
    cropped(whole, 0.14, 0.14, 0, 0).save(folder / "tested.png")
    cropped(whole, 0, 0, 0.14, 0.14).save(folder / "learned.png")
    study = Study.create(tmp_path / "study", folder, listing(tmp_path, ["tested.png", *names[:10]]), clip=lab.clip)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(splitting, "find_edits", lambda *_: None)
        before = show(study, 1, ["tested.png", "learned.png", *names])
    study.update(model="linear")
    assert model(study, "linear").active.test_trials == 11

    assert show(study, 2, ["whole.png", *names])[0] == "test"
    assert splits(study) == before and before[1] != "test"
    assert all("edit_in_training" in codes(study.session("s1", number)) for number in (1, 2))
    study.update(model="linear")
    version = model(study, "linear").active
    assert (version.test_trials, version.brain_to_image.pool) == (20, 10)
    assert study.retrieve("s1", 1, 1, 2, "linear", 1).shown == "tested.png"
    with refused("unusable_trial"):
        study.retrieve("s1", 1, 1, 2, "linear")
    study.report("s1", 1, tmp_path / "report.html")
    assert study.verify() == []


@pytest.fixture
def earlier_study(lab, tmp_path, folder, names, edits):
    """A study as the migration leaves it: with 10 of its 20 listed test images' edits in training, and no groups."""
    study = Study.create(tmp_path / "study", folder, listing(tmp_path, names[:20]), clip=lab.clip)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(splitting, "find_edits", lambda *_: None)
        show(study, 1, names + edits[:10])
    query(study, "UPDATE image SET descriptor = NULL")
    return study


def test_an_earlier_format_is_grouped_by_the_next_update(earlier_study):
    before = splits(earlier_study)
    earlier_study.update(model="linear")
    assert splits(earlier_study) == before
    assert model(earlier_study, "linear").active.test_trials == 10
    (flag,) = [flag for flag in earlier_study.session("s1", 1).flags if flag.code == "edit_in_training"]
    assert "10 test images" in flag.message and not flag.holds


def test_an_earlier_format_is_grouped_by_the_next_import(earlier_study, edits, monkeypatch):
    monkeypatch.setattr(splitting, "_GROUPED_AT_ONCE", 25)
    assert show(earlier_study, 2, edits[10:]) == splits(earlier_study)[10:COUNT]
    assert "edit_in_training" in codes(earlier_study.session("s1", 1))
    assert query(earlier_study, "SELECT id FROM image WHERE descriptor IS NULL") == []


def test_choosing_the_test_images_again_mends_a_group_on_both_sides(earlier_study, tmp_path, names, edits):
    show(earlier_study, 2, edits[10:])
    earlier_study.set_test_images(listing(tmp_path, names[:20]))
    assert splits(earlier_study)[COUNT:] == ["test"] * 10
    assert "edit_in_training" not in codes(earlier_study.session("s1", 1))


def test_erasing_leaves_no_descriptor_and_an_image_that_returns_is_grouped_again(lab, tmp_path, folder, names, edits):
    study = Study.create(tmp_path / "study", folder, clip=lab.clip)
    first = show(study, 1, names)
    study.remove_subject("s1")
    assert query(study, "SELECT DISTINCT descriptor FROM image") == [(None,)]
    again = show(study, 1, edits + names, "s2")
    assert again[:COUNT] == again[COUNT:]
    assert all(now == "test" for then, now in zip(first, again, strict=False) if then == "test")


def test_the_notes_do_not_name_a_personal_image_of_another_subject(lab, tmp_path, folder, names):
    ImageOps.mirror(read_image(folder / names[0])).save(folder / "sub-01_home.png")
    study = Study.create(tmp_path / "study", folder, clip=lab.clip)
    show(study, 1, ["sub-01_home.png", *names[1:]], "sub-01")
    show(study, 1, names, "sub-02")
    assert "im0000.png with an earlier image" in study.session("sub-02", 1).imported.notes[-1]
