from math import exp, log, sqrt

import pytest
import torch

from tests.support.training_data import SimulatedData
from voxelkeep.learning.networks.afm import afm
from voxelkeep.learning.networks.baselines import l2, lwf, plop, with_rehearsal
from voxelkeep.learning.networks.dcl import MixCo, dcl, soft_clip
from voxelkeep.learning.preprocessing import z_score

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


def test_l2_by_hand_and_unlike_afm_it_minds_length():
    old = [torch.tensor([[1.0, 0.0], [0.0, 1.0]])]
    longer = [torch.tensor([[3.0, 0.0], [0.0, 2.0]])]
    assert (l2(old, longer).item(), afm(old, longer).item()) == ((2**2 + 1**2) / 4, 0)


def test_lwf_by_hand():
    """At temperature 2 the old model says 3/4 and 1/4, and the new one 1/2 and 1/2."""
    expected = 4 * (0.75 * log(0.75 / 0.5) + 0.25 * log(0.25 / 0.5))
    assert lwf(torch.tensor([[2 * log(3), 0.0]] * 2), torch.full((2, 2), 5.0)).item() == pytest.approx(expected)


def test_plop_by_hand_and_unlike_afm_it_ignores_sign():
    """In a 2 x 2 grid a lone 1 gives two means of 1/2 at scale 1, and two of 1 at each finer scale.

    The top left and the top right share only the mean of the top row.
    """
    old = [torch.tensor([[1.0, 0, 0, 0]])]
    new = [torch.tensor([[0, 7.0, 0, 0]])]
    assert plop(old, new).item() == pytest.approx(sqrt(2 - 2 * 0.25 / 4.5))
    assert (plop(old, [-old[0]]).item(), afm(old, [-old[0]]).item()) == (0, 4)


def test_soft_clip_by_hand():
    """Each image is 3/4 itself and 1/4 the other."""
    first = 0.75 * log(1 + exp(-2)) + 0.25 * log(1 + exp(2))
    second = 0.25 * log(1 + exp(-0.5)) + 0.75 * log(1 + exp(0.5))
    found = soft_clip(LOGITS, log(3) * torch.eye(2), WEIGHTS, "brain_to_image").item()
    assert found == pytest.approx((exp(0.1) * first + exp(0.4) * second) / 2)
    assert soft_clip(LOGITS, 99 * torch.eye(2), WEIGHTS, "image_to_brain").item() == pytest.approx(OVER_TRIALS)


def test_mixco_by_hand():
    mix = MixCo(torch.tensor([1, 0]), torch.tensor([0.75, 1.0]))
    images = torch.tensor([7, 8])
    assert mix.apply(torch.tensor([[4.0], [8.0]])).tolist() == [[5], [8]]
    over_images = 0.75 * log(1 + exp(-2)) + 0.25 * log(1 + exp(2)) + log(1 + exp(0.5))
    over_trials = 0.75 * log(1 + exp(-1)) + 0.25 * log(1 + exp(0.5)) + log(1 + exp(-0.5))
    assert mix.loss(LOGITS, images, torch.ones(2), "both").item() == pytest.approx((over_images + over_trials) / 4)
    unmixed = MixCo(mix.partners, torch.ones(2))
    assert unmixed.loss(LOGITS, torch.tensor([7, 7]), WEIGHTS, "both").item() == 0


def test_rehearsal_keeps_the_same_tenth_at_every_step():
    simulated = SimulatedData()
    second, third = (with_rehearsal(simulated.training_data(step, step), 0.1, seed=0).new for step in (2, 3))
    assert [len(kept) for kept in third[1:]] == [round(len(session) / 10) for session in simulated.training[:2]]
    assert torch.equal(second[1].read_betas(), third[1].read_betas())
    row = (simulated.training[0].read_betas() == second[1].read_betas()[0]).all(1)
    assert simulated.training[0].images[row] == second[1].images[0]


def test_z_scoring_uses_the_reference_rows_and_zeroes_empty_voxels():
    nan = float("nan")
    betas = torch.tensor([[1, 5, nan, 2], [3, 5, nan, nan], [6, 9, 1, 4]])
    assert z_score(betas, torch.tensor([True, True, False])).tolist() == [[-1, 0, 0, 0], [1, 0, 0, 0], [4, 0, 0, 0]]
