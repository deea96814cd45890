import pytest
import torch

from tests.support.training_data import KEYS, fit_linear
from voxelkeep.learning.data import TrainingData, TrainingSession, Trials
from voxelkeep.learning.patterns import expected_responses, fit_patterns
from voxelkeep.progress import SILENT


@pytest.mark.parametrize("predictable", [0.0, 0.3])
def test_the_model_explains_the_part_of_a_voxel_that_the_target_decides_and_no_more(predictable):
    """Another 0.2 of the variance is each image's own. It repeats, and so would flatter a model that had seen it."""
    torch.manual_seed(0)
    targets = torch.randn(300, 1, 8).half()
    tuning = torch.nn.functional.normalize(torch.randn(8, 60), dim=0)
    responses = predictable**0.5 * targets[:, 0].float() @ tuning + 0.2**0.5 * torch.randn(300, 60)
    images = torch.arange(300).repeat(3)
    trials = Trials(responses[images] + (0.8 - predictable) ** 0.5 * torch.randn(900, 60), images)
    training = trials[images % 3 == 0]
    test = trials[images % 3 == 2]
    session = TrainingSession(training.images, 1.0, training.betas.detach)
    training_data = TrainingData([], [session], trials[images % 3 == 1], targets, KEYS)

    expected = expected_responses(fit_linear(training_data).decoder, training_data)
    predicted = expected[test.images] @ fit_patterns(training_data, expected, SILENT)
    explained = 1 - (test.betas - predicted).square().sum() / test.betas.square().sum()
    assert explained == pytest.approx(predictable, abs=0.035)
