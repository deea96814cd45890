"""How alike two pictures are, pixel by pixel, at the size and with the settings that MindEye uses."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from skimage.color import rgb2gray
from skimage.metrics import structural_similarity

_SIZE = (425, 425)


def _pixels(image: Image.Image) -> NDArray[np.floating]:
    """Resizes an image, and gives it as height x width x 3, from 0 to 1."""
    resized = image.resize(_SIZE, Image.Resampling.BILINEAR)
    return np.asarray(resized, np.float32) / 255


def _is_blank(pixels: NDArray[np.floating]) -> bool:
    return bool(pixels.min() == pixels.max())


def pixel_likeness(first: Image.Image, second: Image.Image) -> tuple[float, float]:
    """Measures two pictures' pixel correlation and their SSIM. A blank picture correlates with nothing."""
    first_pixels = _pixels(first)
    second_pixels = _pixels(second)
    ssim = structural_similarity(
        rgb2gray(first_pixels),
        rgb2gray(second_pixels),
        gaussian_weights=True,
        sigma=1.5,
        use_sample_covariance=False,
        data_range=1.0,
    )
    if _is_blank(first_pixels) or _is_blank(second_pixels):
        return 0.0, float(ssim)
    correlation = np.corrcoef(first_pixels.ravel(), second_pixels.ravel())[0, 1]
    return float(correlation), float(ssim)
