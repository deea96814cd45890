from math import exp, log

import pytest
import torch

from voxelkeep.learning.losses import dcl
from voxelkeep.learning.normalise import z_score
from voxelkeep.learning.protection.afm import afm

LOGITS = torch.tensor([[2.0, 0.0], [1.0, 0.5]])
WEIGHTS = torch.tensor([exp(1 - 0.9), exp(1 - 0.6)])
OVER_IMAGES = (exp(0.1) * log(1 + exp(-2)) + exp(0.4) * log(1 + exp(0.5))) / 2
OVER_TRIALS = (exp(0.1) * log(1 + exp(-1)) + exp(0.4) * log(1 + exp(-0.5))) / 2


@pytest.mark.parametrize(
    ("direction", "expected"),
    [("brain_to_image", OVER_IMAGES), ("image_to_brain", OVER_TRIALS), ("both", (OVER_IMAGES + OVER_TRIALS) / 2)],
)
def test_dcl_by_hand(direction, expected):
    assert dcl(LOGITS, torch.tensor([7, 8]), WEIGHTS, direction).item() == pytest.approx(expected)


def test_repeats_are_not_each_others_distractors():
    assert dcl(LOGITS, torch.tensor([7, 7]), WEIGHTS, "both").item() == 0


def test_afm_by_hand():
    old = [torch.tensor([[1.0, 0.0], [1.0, 0.0]])] * 3
    same_direction = torch.tensor([[5.0, 0.0], [0.1, 0.0]])
    square_and_opposite = torch.tensor([[0.0, 2.0], [-1.0, 0.0]])
    three_four_five = torch.tensor([[3.0, 4.0], [4.0, 3.0]])
    expected = (0 + 0 + 1**2 + 2**2 + 0.4**2 + 0.2**2) / 6
    assert afm(old, [same_direction, square_and_opposite, three_four_five]).item() == pytest.approx(expected)


def test_z_scoring_uses_the_reference_rows_and_zeroes_empty_voxels():
    nan = float("nan")
    betas = torch.tensor([[1, 5, nan, 2], [3, 5, nan, nan], [6, 9, 1, 4]])
    assert z_score(betas, torch.tensor([True, True, False])).tolist() == [[-1, 0, 0, 0], [1, 0, 0, 0], [4, 0, 0, 0]]
