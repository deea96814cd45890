"""Edits of an image are found, and images that are alike by design stay apart."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import DisjointSet

from tests.support.edits import EDITS, digits, gratings, group_sizes, photographs, share_found, textured
from tests.support.nothing import write_pictures
from voxelkeep.io.image_edits import describe, find_edits
from voxelkeep.io.stimuli import read_image
from voxelkeep.simulation.scenes import Scene, choose_scenes


def smooth(folder, count):
    return [read_image(folder / name) for name in write_pictures(folder, count)[0]]


@pytest.mark.parametrize("kind", EDITS)
def test_an_edit_is_found_whichever_comes_first(tmp_path, kind):
    random = np.random.default_rng(0)
    originals = [*textured(15), *smooth(tmp_path, 15)]
    edits = [EDITS[kind](image, random) for image in originals]
    assert share_found(originals, edits) > 0.95
    assert share_found(edits, originals) > 0.95


def test_unrelated_images_stay_apart(tmp_path):
    images = [*textured(50), *smooth(tmp_path, 200)]
    assert group_sizes(images).max() == 1
    assert group_sizes([EDITS["grey"](image, None) for image in images]).max() == 1


def test_a_detailed_image_may_have_any_number_of_edits():
    random = np.random.default_rng(0)
    (original,) = textured(1)
    assert group_sizes([EDITS["combined"](original, random) for _ in range(40)]).min() == 40


@pytest.mark.parametrize(("aperture", "largest"), [(None, 1), ("disc", 4), ("gaussian", 16)])
def test_gratings_form_no_large_group(aperture, largest):
    assert group_sizes(gratings(aperture)).max() <= largest


@pytest.mark.parametrize("side", [48, 224])
def test_simulated_scenes_stay_apart_though_some_have_a_symmetric_icon_on_the_other_side(side):
    assert group_sizes([scene.draw().resize((side, side)) for scene in choose_scenes(300, seed=2)]).max() == 1


@pytest.mark.parametrize("kind", ["crop", "mirrored", "grey", "channels"])
def test_an_edit_of_a_drawing_is_found(kind):
    random = np.random.default_rng(0)
    places = {"dog-side": "left", "horse": "near", "tractor": "right", "key": "high"}
    drawings = [Scene(thing, "blue", "meadow", place).draw() for thing, place in places.items()]
    assert share_found(drawings, [EDITS[kind](drawing, random) for drawing in drawings]) == 1


def test_damaged_thumbnails_match_nothing():
    descriptors = dict.fromkeys("ab", describe(b"damaged"))
    groups = DisjointSet(descriptors)
    find_edits(descriptors, ["a", "b"], lambda _: b"damaged", groups)
    assert groups.n_subsets == 2


def test_real_images_stay_apart_and_their_edits_are_found(data):
    originals = photographs(data / "nsd")[:200]
    assert group_sizes([*originals, *digits(data)]).max() == 1
    random = np.random.default_rng(0)
    assert share_found(originals, [EDITS["combined, resized JPEG"](image, random) for image in originals]) > 0.93
