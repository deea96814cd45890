"""How alike two pictures are, pixel by pixel, at the size and with the settings that MindEye uses."""

import numpy as np
from PIL import Image
from skimage.color import rgb2gray
from skimage.metrics import structural_similarity

_SIZE = (425, 425)


def pixel_likeness(first: Image.Image, second: Image.Image) -> tuple[float, float]:
    """Pixel correlation and SSIM. A blank picture correlates with nothing."""
    one, other = (
        np.asarray(image.resize(_SIZE, Image.Resampling.BILINEAR), np.float32) / 255 for image in (first, second)
    )
    ssim = structural_similarity(
        rgb2gray(one), rgb2gray(other), gaussian_weights=True, sigma=1.5, use_sample_covariance=False, data_range=1.0
    )
    is_blank = one.min() == one.max() or other.min() == other.max()
    return 0.0 if is_blank else float(np.corrcoef(one.ravel(), other.ravel())[0, 1]), float(ssim)
