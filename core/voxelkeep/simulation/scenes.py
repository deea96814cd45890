"""Pictures that anyone can tell apart: an icon, in a colour and a place, against a landscape."""

import json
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
_LANDSCAPES = {
    "meadow": ("#cfeaff", "#8fce72"),
    "beach": ("#9fdcea", "#f4e1a6"),
    "snow": ("#d5dbe6", "#ffffff"),
    "sunset": ("#ffd6ba", "#c99a86"),
}
_PLACES = {"left": (72, 140, 112), "right": (152, 140, 112), "high": (112, 66, 100), "near": (112, 116, 190)}


@dataclass(frozen=True)
class Scene:
    thing: str
    colour: str
    landscape: str
    place: str

    @property
    def file_name(self) -> str:
        return f"{self.colour}_{self.thing}_{self.landscape}_{self.place}.png"

    def draw(self) -> Image.Image:
        sky, ground = _LANDSCAPES[self.landscape]
        image = Image.new("RGB", (_SIZE, _SIZE), sky)
        canvas = ImageDraw.Draw(image)
        canvas.ellipse((-_SIZE, 0.62 * _SIZE, 2 * _SIZE, 2 * _SIZE), ground)
        x, y, size = _PLACES[self.place]
        canvas.text((x, y), _glyphs()[self.thing], _COLOURS[self.colour], _font(size), anchor="mm")
        return image


@cache
def _glyphs() -> dict[str, str]:
    codes = json.loads(icon_font_file(".json").read_bytes())
    return {thing: chr(int(codes[thing], 16)) for thing in _KIND}


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(icon_font_file(".ttf"), size)


def choose_scenes(count: int, seed: int = 0) -> list[Scene]:
    every = [Scene(*parts) for parts in product(_KIND, _COLOURS, _LANDSCAPES, _PLACES)]
    return [every[index] for index in np.random.default_rng(seed).permutation(len(every))[:count]]


def scene_features(scenes: list[Scene]) -> NDArray[np.float32]:
    """What the simulated brain responds to. It comes from the scene itself, never from CLIP."""
    traits = [(s.thing, _KIND[s.thing], s.colour, s.landscape, s.place) for s in scenes]
    names = sorted({name for scene in traits for name in scene})
    return np.array([[name in scene for name in names] for scene in traits], np.float32)
