"""Spares the tests from grouping the same simulated images again for each new study."""

from functools import cache

from voxelkeep.io import image_copies, image_edits

_groups_by_input = {}


def _find_edits(descriptors, new, read_thumbnail, groups):
    # An image's key is the hash of its pixels, so it stands for the thumbnail too.
    inputs = (*descriptors.items(), *new, *(groups[image] for image in descriptors))
    if inputs not in _groups_by_input:
        image_edits.find_edits(descriptors, new, read_thumbnail, groups)
        _groups_by_input[inputs] = [subset for subset in groups.subsets() if len(subset) > 1]
        return
    for first, *others in _groups_by_input[inputs]:
        for other in others:
            groups.merge(first, other)


def remember_images(patch):
    """Each result is kept under all its inputs, so a test with other images still gets its own."""
    patch.setattr("voxelkeep.study.splits.find_edits", _find_edits)
    patch.setattr("voxelkeep.study.splits.describe", cache(image_edits.describe))
    patch.setattr("voxelkeep.io.stimuli.perceptual_signature", cache(image_copies.perceptual_signature))
