from dataclasses import replace

import torch

from tests.support.synthetic import synthetic_images
from voxelkeep.learning import EncodingModel
from voxelkeep.learning.data import TrainingData, TrainingSession, Trials
from voxelkeep.learning.device import Device
from voxelkeep.learning.estimator import LearningStep
from voxelkeep.learning.preprocessing import z_score
from voxelkeep.learning.recipes import LinearRecipe
from voxelkeep.metrics.ranking import two_way
from voxelkeep.progress import SILENT
from voxelkeep.simulation.participant import simulate_sessions

KEYS = torch.randperm(300, generator=torch.Generator().manual_seed(0))
CPU = Device(torch.device("cpu"), "CPU", 8 * 10**9)


def fit_linear(training_data, device=CPU, donors=None, **settings):
    """Fits the encoding model as a study does."""
    return EncodingModel().learn(
        LearningStep(LinearRecipe(**settings), training_data, device, donors=donors or {}), SILENT
    )


class SimulatedData:
    """Simulated sessions as tensors. Of every five images one is for validation, and one is held out."""

    def __init__(self, voxels=60, sessions=4, trials=200, signal=0.7):
        features, targets = synthetic_images(300, (2, 24))
        self.targets = torch.from_numpy(targets)
        self.training = []
        self.validation = []
        held_out = []
        for session in simulate_sessions(features, voxels, sessions, trials, signal):
            every = Trials(
                z_score(torch.from_numpy(session.betas), torch.arange(trials)), torch.from_numpy(session.images)
            )
            training = every[every.images % 5 > 1]
            self.training.append(TrainingSession(training.images, 1.2, training.betas.detach))
            self.validation.append(every[every.images % 5 == 1])
            held_out.append(every[every.images % 5 == 0])
        self.held_out = Trials.join(held_out)

    def training_data(self, first, last):
        validation = Trials.join(self.validation[:last])
        return TrainingData(self.training[: first - 1], self.training[first - 1 : last], validation, self.targets, KEYS)

    def scores(self, decoder):
        images = self.held_out.images.unique()
        return (decoder.embed_trials(self.held_out.betas) @ decoder.embed_images(self.targets[images]).T).cpu()

    def two_way(self, decoder):
        return two_way(self.scores(decoder), self.held_out.images.unique(return_inverse=True)[1])


def with_nonlinear_code(simulated):
    """Reverses the response in a third of a simulated's trials. Ten of its 60 voxels tell which."""
    generator = torch.Generator().manual_seed(0)

    def in_two_states(betas):
        signs = torch.where(torch.rand(len(betas), 1, generator=generator) < 0.35, -1, 1)
        return torch.cat([signs * betas[:, :50], signs + 0.1 * betas[:, 50:]], 1).half()

    simulated.training = [
        replace(each, read_betas=in_two_states(each.read_betas()).detach) for each in simulated.training
    ]
    simulated.validation = [replace(each, betas=in_two_states(each.betas)) for each in simulated.validation]
    simulated.held_out = replace(simulated.held_out, betas=in_two_states(simulated.held_out.betas))
    return simulated
