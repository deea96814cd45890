from dataclasses import replace

import pytest
import torch

from tests.support.training_data import CPU, KEYS, SimulatedData
from tests.support.training_data import fit_linear as fit
from voxelkeep.learning.algebra import inner_products, row_products
from voxelkeep.learning.data import VALIDATION_FOLD, TrainingSession, Trials
from voxelkeep.learning.decoders import LinearDecoder
from voxelkeep.learning.encoding import fitting, statistics
from voxelkeep.learning.encoding.regression import NoiseCovariance
from voxelkeep.learning.preprocessing import z_score
from voxelkeep.metrics.ranking import two_way


def every_trial(training_data):
    return Trials.join(list(training_data.read_trials()))


def held_out_two_way(learned, training_data):
    trials = every_trial(training_data)
    scores = []
    for fold, decoder in enumerate(learned.folds):
        own = trials[training_data.folds[trials.images] == fold]
        images, shown = own.images.unique(return_inverse=True)
        scores.append(
            two_way(decoder.embed_trials(own.betas) @ decoder.embed_images(training_data.targets[images]).T, shown)
        )
    return sum(scores) / len(scores)


@pytest.mark.parametrize("voxels", [2, 25, 700])
def test_the_order_of_the_sessions_does_not_matter(voxels):
    simulated = SimulatedData(voxels)
    stepwise = fit(simulated.training_data(4, 4)).decoder
    at_once = simulated.training_data(1, 4)
    backwards = fit(replace(at_once, new=at_once.new[::-1])).decoder
    assert simulated.two_way(stepwise) == pytest.approx(simulated.two_way(backwards), abs=0.003)
    assert simulated.two_way(stepwise) > {2: 0.52, 25: 0.75, 700: 0.97}[voxels]


def test_the_score_is_the_log_likelihood_ratio():
    def log_ratio(q, u):
        return torch.distributions.Normal(u, 1).log_prob(q) - torch.distributions.Normal(0, 2).log_prob(q)

    # A signal of variance 3 in noise of variance 1.
    decoder = LinearDecoder(torch.ones(1, 1), torch.zeros(1), torch.ones(1, 1), torch.tensor([0.75]))
    q = torch.tensor([[0.3], [-2.0]])
    u = torch.tensor([-1.2, 0.5])
    scores = decoder.embed_trials(q) @ decoder.embed_images(u[:, None, None]).T
    assert torch.allclose(scores + torch.tensor(2.0).log(), log_ratio(q, u), atol=1e-6)


def test_the_noise_model_solves_with_its_covariance():
    generator = torch.Generator().manual_seed(0)
    errors = torch.randn(200, 9, generator=generator) @ torch.randn(9, 9, generator=generator)
    correlations = torch.linspace(0.1, 0.5, 9)
    covariance = errors.T @ errors / 200
    weights = correlations.square() / correlations.square().mean()
    expected = torch.linalg.inv(covariance + (0.3 * covariance.diagonal() / weights).diag())
    assert torch.allclose(NoiseCovariance(errors, correlations).solve(torch.eye(9), 0.3), expected, atol=1e-4)


def test_row_products_are_whole():
    rows = torch.randn(600, 5)
    assert torch.allclose(row_products(rows), rows @ rows.T, atol=1e-5)


def test_large_inner_products_are_the_plain_ones():
    rows, others = torch.randn(600, 400).T, torch.randn(300, 600)
    assert torch.allclose(inner_products(rows, others), rows @ others.T, atol=1e-3)


def test_the_statistics_do_not_depend_on_how_the_trials_were_divided(monkeypatch):
    monkeypatch.setattr(statistics, "_MAX_SAMPLED_TRIALS", 150)
    trials = every_trial(SimulatedData().training_data(1, 4))
    at_once, stepwise = (statistics.SufficientStatistics(60, CPU.torch) for _ in range(2))
    at_once.add(trials, KEYS)
    for rows in torch.arange(len(trials)).split(97):
        stepwise.add(trials[rows], KEYS)

    image = trials.images.mode().values
    assert torch.allclose(
        stepwise.means[image].float(), trials.betas[trials.images == image].float().mean(0), atol=3e-3
    )
    assert torch.equal(stepwise.counts, trials.images.bincount(minlength=300))
    first, second = (each.sampled_trials(each.counts > 0) for each in (at_once, stepwise))
    assert len(first) == 150 and torch.equal(first.betas, second.betas) and torch.equal(first.images, second.images)


def test_validation_images_are_learned_but_not_by_the_decoder_that_is_scored_on_them():
    training_data = SimulatedData().training_data(1, 4)
    fixed = {"penalty": 5, "whitening": 1, "trust": 1, "axes": 8}
    flipped = replace(
        training_data, validation=replace(training_data.validation, betas=-training_data.validation.betas)
    )
    plain, changed = (fit(each, **fixed).decoder for each in (training_data, flipped))
    assert (training_data.folds[training_data.validation.images] == VALIDATION_FOLD).all()

    def agreement(first, second):
        scores = [
            each.embed_trials(training_data.validation.betas) @ each.embed_images(training_data.targets).T
            for each in (first, second)
        ]
        centred = [(each - each.mean(1, keepdim=True)).flatten() for each in scores]
        return float(torch.cosine_similarity(*centred, dim=0))

    assert agreement(plain.for_validation(), changed.for_validation()) == pytest.approx(1, abs=1e-4)
    assert agreement(plain, changed) < 0.95


def test_noise_in_many_voxels_is_at_chance_when_held_out_and_signal_scores_as_on_new_images():
    training_data = SimulatedData(3000, signal=0.0).training_data(1, 4)
    assert held_out_two_way(fit(training_data), training_data) == pytest.approx(0.5, abs=0.04)
    simulated = SimulatedData(3000, signal=0.15)
    learned = fit(simulated.training_data(1, 4))
    assert 0.6 < held_out_two_way(learned, simulated.training_data(1, 4)) < simulated.two_way(learned.decoder) + 0.02


def test_with_many_betas_one_fold_is_held_out_and_it_has_the_validation_images(monkeypatch):
    monkeypatch.setattr(fitting, "_ENOUGH_HELD_OUT_BETAS", 1000)
    learned = fit(SimulatedData().training_data(1, 4))
    assert list(learned.folds) == [learned.decoder.for_validation()]


def test_fewer_components_than_images_cost_little():
    simulated = SimulatedData(200)
    whole = simulated.two_way(fit(simulated.training_data(1, 4)).decoder)
    assert simulated.two_way(fit(simulated.training_data(1, 4), components=32).decoder) == pytest.approx(
        whole, abs=0.02
    )


def test_voxels_without_signal_cost_little():
    signal = torch.arange(2000).lt(60).numpy().astype("float32") * 0.7
    few, many = SimulatedData(60), SimulatedData(2000, signal=signal)
    assert (
        many.two_way(fit(many.training_data(1, 4)).decoder) > few.two_way(fit(few.training_data(1, 4)).decoder) - 0.08
    )


def test_a_sample_of_the_trials_serves_where_they_are_many(monkeypatch):
    simulated = SimulatedData(200)
    whole = simulated.two_way(fit(simulated.training_data(1, 4)).decoder)
    monkeypatch.setattr(statistics, "_MAX_SAMPLED_TRIALS", 150)
    assert simulated.two_way(fit(simulated.training_data(1, 4)).decoder) == pytest.approx(whole, abs=0.02)


@pytest.mark.parametrize("images", [[2, 2], [2, 3], [2, 3, 4, 7, 8]], ids=str)
@pytest.mark.parametrize("betas", [torch.zeros, torch.randn])
def test_the_least_data_gives_finite_scores(images, betas):
    simulated = SimulatedData()
    values = betas(len(images), 60).half()
    session = TrainingSession(torch.tensor(images), 1.0, values.detach)
    training_data = replace(simulated.training_data(1, 1), new=[session], validation=simulated.validation[0][:0])
    learned = fit(training_data, donors={7: fit(simulated.training_data(1, 4)).decoder.tuning})
    assert all(simulated.scores(decoder).isfinite().all() for decoder in (learned.decoder, *learned.folds))


def test_settings_near_zero_are_still_solved():
    simulated = SimulatedData(25)
    assert simulated.two_way(fit(simulated.training_data(1, 4), penalty=1e-30, whitening=1e-30).decoder) > 0.7


@pytest.mark.parametrize("voxels", [30, 2000])
def test_voxels_without_noise_are_decoded_without_fault(voxels):
    simulated = SimulatedData(voxels)
    tuning = torch.randn(48, voxels, generator=torch.Generator().manual_seed(0))
    responses = z_score(simulated.targets.flatten(1).float() @ tuning, torch.arange(300))
    simulated.training = [replace(each, read_betas=responses[each.images].detach) for each in simulated.training]
    simulated.validation = [replace(each, betas=responses[each.images]) for each in simulated.validation]
    simulated.held_out = replace(simulated.held_out, betas=responses[simulated.held_out.images])
    assert simulated.two_way(fit(simulated.training_data(1, 4)).decoder) == 1
