import pytest
import torch

from voxelkeep.layered_target import layered_groups
from voxelkeep.vision.layered import layered_target


def target(pixels, side, depth=12, width=8, changed_layer=None):
    generator = torch.Generator().manual_seed(0)
    layers = list(torch.randn(depth, 1, side * side, width, generator=generator))
    if changed_layer is not None:
        layers[changed_layer - 1] *= -1
    return layered_target(pixels, layers, torch.randn(1, width, generator=generator))[0]


def changes(before, after):
    return {group.name: float((after - before)[group.entries].norm()) for group in layered_groups(len(before))}


@pytest.mark.parametrize(("side", "depth", "width"), [(7, 12, 768), (16, 24, 1024), (4, 2, 64)])
def test_the_groups_cover_the_target_of_any_clip_once(side, depth, width):
    size = len(target(torch.zeros(1, 3, 32, 32), side, depth, width))
    groups = layered_groups(size)
    assert [entry for group in groups for entry in range(size)[group.entries]] == list(range(size))
    assert sum(group.share for group in groups) == pytest.approx(1)


@pytest.mark.parametrize(("layer", "part"), [(3, "early"), (7, "middle"), (12, "late")])
def test_a_layer_reaches_only_its_own_part(layer, part):
    pixels = torch.zeros(1, 3, 32, 32)
    changed = changes(target(pixels, 7), target(pixels, 7, changed_layer=layer))
    assert [name for name, change in changed.items() if change] == [f"{part} centre", f"{part} periphery"]


@pytest.mark.parametrize(("place", "group"), [(108, "contrast centre"), (8, "contrast periphery")])
def test_an_edge_shows_where_it_lies(place, group):
    blank = torch.zeros(1, 3, 224, 224)
    marked = blank.clone()
    marked[..., place : place + 8, place : place + 8] = 1
    assert [name for name, change in changes(target(blank, 7), target(marked, 7)).items() if change] == [group]
