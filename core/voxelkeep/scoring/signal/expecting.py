"""Which trials should have alike betas, going by the table. Each function gives weights, as trials x trials."""

import numpy as np

from voxelkeep.scoring.signal.showings import Floats, Showings

_PENALTY = 4.0  # of the ridge regression, where an image's centred target has a mean squared length of 1
_INTERCEPT_VARIANCE = 100.0
_FEWEST_IMAGES = 5


def by_pictures(showings: Showings) -> Floats:
    """Weighs each pair of trials as a ridge regression does when it predicts one image from all the others.

    So a sum over these weights is a cross-validated score. Repeats of an image have no weight.
    """
    trials = len(showings.usable)
    weights = np.zeros((trials, trials), np.float32)
    rows = np.flatnonzero(showings.usable & (showings.images >= 0))
    images, image_of_row, counts = np.unique(showings.images[rows], return_inverse=True, return_counts=True)
    if len(images) < _FEWEST_IMAGES:
        return weights

    products = showings.image_products[np.ix_(images, images)].astype(np.float64)
    precision = np.linalg.inv(products + _INTERCEPT_VARIANCE + np.diag(_PENALTY / counts))
    by_image = -precision / np.outer(counts, counts)
    by_row = by_image[np.ix_(image_of_row, image_of_row)]
    differ = image_of_row[:, None] != image_of_row
    weights[np.ix_(rows, rows)] = np.where(differ, by_row - by_row[differ].mean(), 0)
    return weights


def by_repeats(showings: Showings) -> Floats:
    """Gives a weight of 1 to each pair of trials that showed the same picture."""
    labels = showings.labels
    has_label = showings.usable & (labels >= 0)
    is_repeat = (labels[:, None] == labels) & np.outer(has_label, has_label)
    np.fill_diagonal(is_repeat, False)
    weights: Floats = is_repeat.astype(np.float32)
    return weights
