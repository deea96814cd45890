"""Edits of images, and sets of images that are alike by design."""

import io
from collections import Counter
from itertools import product

import numpy as np
import scipy.io
from PIL import Image, ImageEnhance, ImageOps
from scipy.cluster.hierarchy import DisjointSet

from voxelkeep.io.image_edits import describe, find_edits
from voxelkeep.io.stimuli import read_image, thumbnail_of


def cropped(image, left, top, right, bottom):
    width, height = image.size
    return image.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))


def hue_shifted(image, random):
    hsv = np.array(image.convert("HSV"))
    hsv[:, :, 0] += np.uint8(random.integers(20, 236))
    return Image.frombytes("HSV", image.size, hsv.tobytes()).convert("RGB")


def channels_swapped(image, random):
    order = random.choice([(0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)])
    return Image.fromarray(np.asarray(image)[:, :, order])


def saved_smaller(image, random):
    side = round(image.width * random.uniform(0.6, 0.9))
    image.resize((side, side)).save(stream := io.BytesIO(), "JPEG", quality=int(random.integers(60, 90)))
    return Image.open(stream).convert("RGB")


def combined(image, random):
    colour = random.choice(["hue", "channels", "brightness", "contrast", "grey"])
    for kind in ("off-centre crop", "mirrored", colour):
        image = EDITS[kind](image, random)
    return image


EDITS = {
    "crop": lambda image, random: cropped(image, *[random.uniform(0.02, 0.15)] * 4),
    "off-centre crop": lambda image, random: cropped(image, *random.uniform(0, 0.15, 4)),
    "mirrored": lambda image, _: ImageOps.mirror(image),
    "grey": lambda image, _: image.convert("L").convert("RGB"),
    "hue": hue_shifted,
    "channels": channels_swapped,
    "brightness": lambda image, random: ImageEnhance.Brightness(image).enhance(random.choice([0.6, 0.8, 1.2, 1.4])),
    "contrast": lambda image, random: ImageEnhance.Contrast(image).enhance(random.choice([0.6, 0.8, 1.2, 1.4])),
    "combined": combined,
    "combined, resized JPEG": lambda image, random: saved_smaller(combined(image, random), random),
}


def textured(count, seed=0):
    """Random images with detail at every scale, as photographs have."""
    random = np.random.default_rng(seed)
    images = []
    for _ in range(count):
        total = np.zeros((128, 128, 3))
        for cells in (3, 6, 12, 24):
            values = 128 + 30 * random.normal(size=(cells, cells, 1)) + 10 * random.normal(size=(cells, cells, 3))
            total += np.asarray(Image.fromarray(values.clip(0, 255).astype(np.uint8)).resize((128, 128)))
        images.append(Image.fromarray((total / 1.5 - 213).clip(0, 255).astype(np.uint8)))
    return images


def gratings(aperture=None):
    """288 gratings: over the whole image, in a "disc", or under a "gaussian"."""
    y, x = np.mgrid[:128, :128] / 128 - 0.5
    envelope = {None: 1, "disc": np.hypot(x, y) < 0.45, "gaussian": np.exp(-(x**2 + y**2) / 0.05)}[aperture]
    images = []
    for angle, cycles, phase, contrast in product(np.arange(12) * np.pi / 12, (2, 4, 8, 16), (0, 2, 4), (60, 120)):
        wave = np.sin(2 * np.pi * cycles * (x * np.cos(angle) + y * np.sin(angle)) + phase)
        images.append(Image.fromarray((128 + contrast * envelope * wave).astype(np.uint8)).convert("RGB"))
    return images


def photographs(folder):
    return [read_image(path) for path in sorted((folder / "images").iterdir())]


def digits(data):
    stored = scipy.io.loadmat(data / "digits/digit69_28x28.mat")
    rows = np.vstack([stored["stimTrn"], stored["stimTest"]]).astype(np.uint8)
    return [Image.fromarray(row.reshape(28, 28).T).convert("RGB") for row in rows]


def grouped(images, first_new=0):
    """Gives each image's group. Those from `first_new` on are looked up."""
    thumbnails = {str(place): thumbnail_of(image) for place, image in enumerate(images)}
    descriptors = {key: describe(thumbnail) for key, thumbnail in thumbnails.items()}
    groups = DisjointSet(thumbnails)
    find_edits(descriptors, list(thumbnails)[first_new:], thumbnails.get, groups)
    return [groups[key] for key in thumbnails]


def group_sizes(images):
    """Gives the size of each image's group."""
    groups = grouped(images)
    sizes = Counter(groups)
    return np.array([sizes[group] for group in groups])


def share_found(earlier, later):
    """Gives the share of the later images that join the group of the earlier one in the same place."""
    groups = grouped([*earlier, *later], first_new=len(earlier))
    return np.mean([first == second for first, second in zip(groups, groups[len(earlier) :], strict=False)])
