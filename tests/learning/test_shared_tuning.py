import pytest
import torch

from tests.support.training_data import fit_linear
from voxelkeep.learning.data import TrainingData, TrainingSession, Trials
from voxelkeep.learning.preprocessing import z_score
from voxelkeep.metrics.ranking import two_way

IMAGES = torch.arange(1500)
DONORS, NEWCOMERS, HELD_OUT = IMAGES.split([900, 100, 500])


def brain(random, targets, voxels):
    """Responds to 6 of a target's 200 entries. A hundred images are too few to find those."""
    tuning = torch.randn(6, voxels, generator=random) / 6**0.5
    betas = 0.5 * targets[:, 0, :6] @ tuning + torch.randn(len(targets), voxels, generator=random)
    return Trials(z_score(betas, IMAGES), IMAGES)


def fit(trials, targets, donors=None):
    is_validation = trials.images % 9 == 0
    training = trials[~is_validation]
    session = TrainingSession(training.images, 1.0, training.betas.detach)
    training_data = TrainingData([], [session], trials[is_validation], targets, keys=IMAGES)
    return fit_linear(training_data, donors=donors)


def held_out_two_way(decoder, trials, targets):
    scores = decoder.embed_trials(trials.betas[HELD_OUT]) @ decoder.embed_images(targets[HELD_OUT]).T
    return two_way(scores, torch.arange(len(HELD_OUT)))


@pytest.mark.parametrize("seed", range(3))
def test_a_newcomer_gains_from_a_donor_with_other_voxels_and_other_images(seed):
    random = torch.Generator().manual_seed(seed)
    targets = torch.randn(len(IMAGES), 1, 200, generator=random)
    donor = brain(random, targets, voxels=120)
    newcomer = brain(random, targets, voxels=70)

    alone = fit(newcomer[NEWCOMERS], targets)
    helped = fit(newcomer[NEWCOMERS], targets, donors={7: fit(donor[DONORS], targets).decoder.tuning})

    assert helped.donors == [7]
    without, with_help = (held_out_two_way(each.decoder, newcomer, targets) for each in (alone, helped))
    assert with_help > without + 0.05


def test_a_donor_who_is_tuned_to_other_features_is_not_borrowed_from():
    random = torch.Generator().manual_seed(0)
    targets = torch.randn(len(IMAGES), 1, 200, generator=random)
    donor = fit(brain(random, targets.flip(2), voxels=120), targets).decoder.tuning
    subject = brain(random, targets, voxels=70)[:250]

    alone, offered = fit(subject, targets), fit(subject, targets, donors={7: donor})
    assert offered.donors == []
    assert torch.equal(offered.decoder.target_weights, alone.decoder.target_weights)
