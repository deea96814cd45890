"""Images that anyone can tell apart: an icon, in a colour and a place, against a landscape."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from voxelkeep_resources import icon_font_file

_SIZE = 224
_THINGS = {
    "animal": ("cat", "dog-side", "horse", "rabbit", "elephant", "duck", "fish", "butterfly"),
    "vehicle": ("car-side", "bus-side", "airplane", "bicycle", "sail-boat", "train", "tractor", "rocket"),
    "food": ("food-apple", "pizza", "carrot", "cupcake", "hamburger", "ice-cream", "fruit-grapes", "coffee"),
    "building": ("home", "castle", "lighthouse", "factory", "church", "bridge", "tent", "barn"),
    "object": ("guitar-acoustic", "umbrella", "key", "camera", "anchor", "hammer", "crown", "glasses"),
}
_KIND = {thing: kind for kind, things in _THINGS.items() for thing in things}
_COLOURS = {"red": "#d62828", "orange": "#f77f00", "purple": "#7b2cbf", "blue": "#1450c8", "black": "#1b1b1b"}
# The colours of the sky and of the ground.
_LANDSCAPES = {
    "meadow": ("#cfeaff", "#8fce72"),
    "beach": ("#9fdcea", "#f4e1a6"),
    "snow": ("#d5dbe6", "#ffffff"),
    "sunset": ("#ffd6ba", "#c99a86"),
}
# The x and y of the icon's centre, and its size, in pixels.
_FOUR_PLACES = {"left": (72, 140, 112), "right": (152, 140, 112), "high": (112, 66, 100), "near": (112, 116, 190)}
# Icons all over the image, from which receptive fields can be mapped.
GRID_PLACES = {
    f"{row}-{column}": (x, y, 104)
    for row, y in (("top", 58), ("middle", 112), ("bottom", 166))
    for column, x in (("left", 58), ("centre", 112), ("right", 166))
}
_PLACES = _FOUR_PLACES | GRID_PLACES


@dataclass(frozen=True)
class Scene:
    """One image, described by its four traits."""

    thing: str
    colour: str
    landscape: str
    place: str

    @property
    def file_name(self) -> str:
        return f"{self.colour}_{self.thing}_{self.landscape}_{self.place}.png"

    @property
    def extent(self) -> tuple[float, float, float]:
        """The icon's x and y from the centre, to the right and upwards, and its size, as fractions of the image."""
        x, y, size = _PLACES[self.place]
        return x / _SIZE - 0.5, 0.5 - y / _SIZE, size / _SIZE

    def draw(self) -> Image.Image:
        """Draws the sky, a hill, and the icon in front of them."""
        sky, ground = _LANDSCAPES[self.landscape]
        image = Image.new("RGB", (_SIZE, _SIZE), sky)
        canvas = ImageDraw.Draw(image)
        canvas.ellipse((-_SIZE, 0.62 * _SIZE, 2 * _SIZE, 2 * _SIZE), fill=ground)
        x, y, size = _PLACES[self.place]
        canvas.text((x, y), _glyphs()[self.thing], fill=_COLOURS[self.colour], font=_font(size), anchor="mm")
        return image


@cache
def _glyphs() -> dict[str, str]:
    """Returns each thing's character in the icon font."""
    codes = json.loads(icon_font_file(".json").read_bytes())
    return {thing: chr(int(codes[thing], 16)) for thing in _KIND}


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(icon_font_file(".ttf"), size)


def choose_scenes(count: int, seed: int = 0, places: Iterable[str] = _FOUR_PLACES) -> list[Scene]:
    """Chooses different scenes at random. The same seed gives the same ones, in the same order."""
    all_scenes = [Scene(*traits) for traits in product(_KIND, _COLOURS, _LANDSCAPES, places)]
    shuffled = np.random.default_rng(seed).permutation(len(all_scenes))
    return [all_scenes[index] for index in shuffled[:count]]


def scene_features(scenes: list[Scene]) -> NDArray[np.float32]:
    """Returns what the simulated brain responds to, as scenes x traits: 1 where a scene has the trait.

    It comes from the scene itself, never from CLIP.
    """
    traits_by_scene = [{each.thing, _KIND[each.thing], each.colour, each.landscape, each.place} for each in scenes]
    all_traits = sorted({trait for traits in traits_by_scene for trait in traits})
    return np.array([[trait in traits for trait in all_traits] for traits in traits_by_scene], np.float32)


def scene_visibility(scenes: list[Scene], fields: NDArray[np.float32]) -> NDArray[np.float32]:
    """Returns how far each icon overlaps each Gaussian receptive field (voxels x its x, y and size), from 0 to 1."""
    extents = np.array([scene.extent for scene in scenes], np.float32)
    squared_distances = np.square(extents[:, None, :2] - fields[:, :2]).sum(2)
    variances = np.square(extents[:, 2:] / 4) + np.square(fields[:, 2])
    overlaps: NDArray[np.float32] = np.exp(-0.5 * squared_distances / variances)
    return overlaps
