from dataclasses import replace

import pytest
import torch

from tests.learning.lessons import CPU, KEYS, Course
from voxelkeep.layered_target import Group
from voxelkeep.learning.algebra import row_products
from voxelkeep.learning.decoders import LinearDecoder
from voxelkeep.learning.linear import group_weights
from voxelkeep.learning.linear import sample as sampling
from voxelkeep.learning.linear.assembling import Fit, own_shares
from voxelkeep.learning.linear.encoding import Encoding, FitSettings
from voxelkeep.learning.linear.features import own_features
from voxelkeep.learning.linear.fitting import fit_linear
from voxelkeep.learning.linear.noise import Noise
from voxelkeep.learning.linear.sums import sum_trials
from voxelkeep.learning.normalise import z_score
from voxelkeep.learning.trials import FOLDS, VALIDATION_FOLD, TrainingSession, Trials
from voxelkeep.progress import SILENT
from voxelkeep.recipes import LinearRecipe
from voxelkeep.scoring.ranking import two_way


def fit(lesson, loans=None, **settings):
    return fit_linear(lesson, LinearRecipe(**settings), CPU.torch, loans)


def every_trial(lesson):
    return Trials.join(list(lesson.read_trials()))


def held_out_two_way(learned, lesson):
    trials = every_trial(lesson)
    scores = []
    for fold, decoder in enumerate(learned.folds):
        own = trials[lesson.folds[trials.images] == fold]
        images, shown = own.images.unique(return_inverse=True)
        scores.append(two_way(decoder.embed_trials(own.betas) @ decoder.embed_images(lesson.targets[images]).T, shown))
    return sum(scores) / FOLDS


@pytest.mark.parametrize("voxels", [2, 25, 700])
def test_the_order_of_the_sessions_does_not_matter(voxels):
    course = Course(voxels)
    stepwise = fit(course.lesson(4, 4)).decoder
    at_once = course.lesson(1, 4)
    backwards = fit(replace(at_once, new=at_once.new[::-1])).decoder
    assert course.two_way(stepwise) == pytest.approx(course.two_way(backwards), abs=0.003)
    assert course.two_way(stepwise) > {2: 0.52, 25: 0.75, 700: 0.97}[voxels]


def test_a_left_out_image_is_not_given_away_by_the_others_sum():
    random = torch.Generator().manual_seed(0)
    kernel = group_weights._kernel(torch.randn(40, 400, generator=random) / 20)
    noise = torch.randn(40, 30, generator=random)
    noise -= noise.mean(0)
    for penalty in (0.001, 0.1, 10):
        errors = group_weights._leave_one_out_error(kernel, torch.full((40,), penalty), noise)
        assert errors.sum() > noise.square().sum(), penalty


def test_the_score_is_the_log_likelihood_ratio():
    def log_ratio(q, u):
        return torch.distributions.Normal(u, 1).log_prob(q) - torch.distributions.Normal(0, 2).log_prob(q)

    # A signal of variance 3 in noise of variance 1.
    decoder = LinearDecoder(torch.ones(1, 1), torch.zeros(1), torch.ones(1, 1), torch.tensor([0.75]))
    q = torch.tensor([[0.3], [-2.0]])
    u = torch.tensor([-1.2, 0.5])
    scores = decoder.embed_trials(q) @ decoder.embed_images(u[:, None, None]).T
    assert torch.allclose(scores + torch.tensor(2.0).log(), log_ratio(q, u), atol=1e-6)


def test_dividing_by_the_noise_is_solving_with_its_covariance():
    generator = torch.Generator().manual_seed(0)
    errors = torch.randn(200, 9, generator=generator) @ torch.randn(9, 9, generator=generator)
    correlations = torch.linspace(0.1, 0.5, 9)
    covariance = errors.T @ errors / 200
    weights = correlations.square() / correlations.square().mean()
    expected = torch.linalg.inv(covariance + (0.3 * covariance.diagonal() / weights).diag())
    assert torch.allclose(Noise(errors, correlations).divide(torch.eye(9), 0.3), expected, atol=1e-4)


def test_row_products_are_whole():
    rows = torch.randn(600, 5)
    assert torch.allclose(row_products(rows), rows @ rows.T, atol=1e-5)


def test_an_image_without_its_own_share_is_where_a_fit_without_it_puts_it():
    lesson = Course().lesson(1, 4)
    features = own_features(lesson, torch.ones(48), count=48)
    sample = sampling.draw_sample(lesson, CPU.torch)
    settings = FitSettings(penalty=20, whitening=1, axes=60)
    encoding = Encoding(sum_trials(lesson, features.values, SILENT)[0], features)
    whole = Fit.of(encoding, encoding.noise(sample, sample.shown >= 0, settings), settings, width=60, gain=1)

    trials = every_trial(lesson)
    image = trials.images.mode().values
    others = trials[trials.images != image]
    design = features.values[others.images]
    weights = torch.linalg.solve(design.T @ design + 20 * torch.eye(48), design.T @ others.betas.float())
    expected = features.values[image] @ weights @ whole.voxel_weights

    learned = features.values[image] @ whole.feature_weights
    assert not torch.allclose(learned, expected, atol=0.01)
    assert torch.allclose(learned - own_shares(whole, lesson, features).of(KEYS[image, None])[0], expected, atol=1e-3)


def test_validation_images_are_learned_but_not_by_the_decoder_that_is_scored_on_them():
    lesson = Course().lesson(1, 4)
    fixed = {"penalty": 5, "whitening": 1, "trust": 1, "axes": 8}
    flipped = replace(lesson, validation=replace(lesson.validation, betas=-lesson.validation.betas))
    plain, changed = (fit(each, **fixed).decoder for each in (lesson, flipped))
    assert (lesson.folds[lesson.validation.images] == VALIDATION_FOLD).all()

    def agreement(first, second):
        scores = [
            each.embed_trials(lesson.validation.betas) @ each.embed_images(lesson.targets).T for each in (first, second)
        ]
        centred = [(each - each.mean(1, keepdim=True)).flatten() for each in scores]
        return float(torch.cosine_similarity(*centred, dim=0))

    assert agreement(plain.for_validation(), changed.for_validation()) == pytest.approx(1, abs=1e-4)
    assert agreement(plain, changed) < 0.95


def test_noise_in_many_voxels_is_at_chance_when_held_out_and_signal_scores_as_on_new_images():
    lesson = Course(3000, signal=0.0).lesson(1, 4)
    assert held_out_two_way(fit(lesson), lesson) == pytest.approx(0.5, abs=0.04)
    course = Course(3000, signal=0.15)
    learned = fit(course.lesson(1, 4))
    assert 0.6 < held_out_two_way(learned, course.lesson(1, 4)) < course.two_way(learned.decoder) + 0.02


@pytest.mark.parametrize("informative", [0, 1])
def test_the_group_that_drives_the_voxels_gets_the_weight(informative):
    lesson = Course().lesson(1, 4)
    parts = [torch.randn(300, 1, 48, generator=torch.Generator().manual_seed(0)).half()] * 2
    parts[informative] = lesson.targets.flatten(1)[:, None]
    groups = [Group("first", slice(0, 48), 0.5), Group("second", slice(48, 96), 0.5)]
    chosen = fit(replace(lesson, targets=torch.cat(parts, 2), groups=groups)).chosen
    assert chosen[groups[informative].name] > 0.85


def test_voxels_without_signal_cost_little():
    signal = torch.arange(2000).lt(60).numpy().astype("float32") * 0.7
    few, many = Course(60), Course(2000, signal=signal)
    assert many.two_way(fit(many.lesson(1, 4)).decoder) > few.two_way(fit(few.lesson(1, 4)).decoder) - 0.08


def test_a_sample_of_the_trials_serves_where_they_are_many(monkeypatch):
    course = Course(200)
    whole = course.two_way(fit(course.lesson(1, 4)).decoder)
    monkeypatch.setattr(sampling, "_MOST_ROWS", 150)
    assert course.two_way(fit(course.lesson(1, 4)).decoder) == pytest.approx(whole, abs=0.02)


@pytest.mark.parametrize("images", [[2, 2], [2, 3], [2, 3, 4, 7, 8]], ids=str)
@pytest.mark.parametrize("betas", [torch.zeros, torch.randn])
def test_the_least_data_gives_finite_scores(images, betas):
    course = Course()
    values = betas(len(images), 60).half()
    session = TrainingSession(torch.tensor(images), 1.0, values.detach)
    lesson = replace(course.lesson(1, 1), new=[session], validation=course.validation[0][:0])
    learned = fit(lesson, loans={7: fit(course.lesson(1, 4)).decoder.loan})
    assert all(course.scores(decoder).isfinite().all() for decoder in (learned.decoder, *learned.folds))


def test_settings_near_zero_are_still_solved():
    course = Course(25)
    assert course.two_way(fit(course.lesson(1, 4), penalty=1e-30, whitening=1e-30).decoder) > 0.7


@pytest.mark.parametrize("voxels", [30, 2000])
def test_voxels_without_noise_are_decoded_without_fault(voxels):
    course = Course(voxels)
    tuning = torch.randn(48, voxels, generator=torch.Generator().manual_seed(0))
    responses = z_score(course.targets.flatten(1).float() @ tuning, torch.arange(300))
    course.training = [replace(each, read_betas=responses[each.images].detach) for each in course.training]
    course.validation = [replace(each, betas=responses[each.images]) for each in course.validation]
    course.held_out = replace(course.held_out, betas=responses[course.held_out.images])
    assert course.two_way(fit(course.lesson(1, 4)).decoder) == 1
