import pytest
import torch

from voxelkeep.learning.networks.dft import DftEncoder
from voxelkeep.learning.networks.mlp import MlpEncoder
from voxelkeep.learning.networks.registry import build_encoder
from voxelkeep.learning.recipes import RECIPES, named_recipe


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize(("tokens", "size", "expected"), [(257, 768, 12_508_111), (50, 512, 10_403_374)])
def test_published_dft_has_the_papers_parameter_count(tokens, size, expected):
    with torch.device("meta"):
        assert count(build_encoder(RECIPES["published-dft"], 15_360, tokens, size)) == expected


@pytest.mark.parametrize(
    ("depth", "expected"), [(0, 157_699), (1, 697_142), (6, 3_394_357), (12, 6_631_015), (18, 9_867_673)]
)
def test_dft_at_constant_width_has_the_papers_parameter_count(depth, expected):
    with torch.device("meta"):
        assert count(DftEncoder(15_360, 257, 768, 32, [(257, depth)])) == expected


def test_mlp_has_mindeyes_size():
    with torch.device("meta"):
        encoder = MlpEncoder(15_724, 257, 768, 4096, 0.5)
    assert round((count(encoder) - count(encoder.projector)) / 1e6) == 940


@pytest.mark.parametrize("filter", ["complex", "power"])
def test_dft_pads_and_so_uses_every_voxel(filter):
    betas = torch.randn(2, 103, requires_grad=True)
    DftEncoder(103, 1, 8, 10, [(16, 2)], filter)(betas)[0].square().sum().backward()
    assert (betas.grad != 0).all()


@pytest.mark.parametrize("name", ["mlp", "dft"])
@pytest.mark.parametrize("voxels", [26, 200_000])
@pytest.mark.parametrize("tokens", [1, 5])
def test_encoders_size_themselves(name, voxels, tokens):
    encoder = build_encoder(named_recipe(name, "mlp"), voxels, tokens, 16)
    output, features = encoder(torch.randn(2, voxels))
    assert output.shape == (2, tokens * 16)
    assert [len(layer) for layer in features] == [2, 2, 2]
    assert count(encoder) < 35e6
