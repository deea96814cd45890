"""Image features for a lab's own scripts, without a study."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from voxelkeep.errors import InputError
from voxelkeep.io.stimuli import read_image, upright_rgb
from voxelkeep.learning.device import choose_device
from voxelkeep.vision.catalog import DEFAULT_CLIP
from voxelkeep.vision.clip import CLIP_BATCH_SIZE, Clip
from voxelkeep.vision.weights import offered_name, require_supported

ImageLike = str | os.PathLike[str] | Image.Image


def _source(clip: str | os.PathLike[str]) -> str | Path:
    if name := offered_name(str(clip)):
        return name
    folder = Path(clip).expanduser()
    require_supported(folder)
    return folder


def _checked(image: object) -> Path | Image.Image:
    if isinstance(image, Image.Image):
        try:
            image.load()
        except (AssertionError, AttributeError, OSError, ValueError) as error:
            raise InputError(
                "unreadable_images", "A PIL image could not be read. If its file was closed, give its path instead."
            ) from error
        return image
    if not isinstance(image, str | os.PathLike):
        raise InputError(
            "invalid_argument", f"Each image must be a path or a PIL image, but one is of type {type(image).__name__}."
        )
    path = Path(image).expanduser().resolve()
    if not path.is_file():
        raise InputError("missing_file", f"There is no image file at {image}.")
    return path


def embed_images(paths: Iterable[ImageLike], clip: str | os.PathLike[str] = DEFAULT_CLIP) -> NDArray[np.float32]:
    """Computes the features that Voxelkeep's models use, with a row for each image.

    The whole image is resized to CLIP's square, whatever its shape. A row holds a 7 x 7 grid of places, row by row
    from the top left. At each place are CLIP's patch tokens, added up over five layers, and 20 measures of local
    contrast. CLIP's class token follows as a 50th. A path that is given twice is embedded once, and gets equal rows.
    It runs on a GPU where there is one.

    Args:
        paths: Image files, or PIL images.
        clip: "ViT-B/32", "ViT-B/16" or "ViT-L/14", whose weights are downloaded once, or a folder of weights in
            open_clip's format.

    Returns:
        An array of images x features. With ViT-B/32 there are 50 x 788 features.

    Example:
        >>> from PIL import Image
        >>> from voxelkeep.vision import embed_images
        >>> images = [Image.new("RGB", (320, 180), colour) for colour in ("red", "navy")]
        >>> embed_images(images).shape
        (2, 39400)

    References:
        Radford et al. (2021). Learning transferable visual models from natural language supervision. ICML.
    """
    if isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable):
        raise InputError(
            "invalid_argument",
            "Give a list of images, such as [path] for one, or sorted(folder.iterdir()) for a folder.",
        )
    images = [_checked(image) for image in paths]
    if not images:
        raise InputError("no_images", "The list of images is empty.")
    keys = [image if isinstance(image, Path) else id(image) for image in images]
    distinct = dict(zip(keys, images, strict=True))
    model = Clip(_source(clip), choose_device().torch)

    rows: list[NDArray[np.float32]] = []
    sources = list(distinct.values())
    for start in range(0, len(sources), CLIP_BATCH_SIZE):
        batch = sources[start : start + CLIP_BATCH_SIZE]
        opened = [read_image(image) if isinstance(image, Path) else upright_rgb(image) for image in batch]
        rows.extend(model.targets(opened)["layered"].flatten(1).numpy())
    row_of = dict(zip(distinct, rows, strict=True))
    return np.stack([row_of[key] for key in keys])
