from copy import copy
from dataclasses import replace

import pytest
import torch

from tests.learning.lessons import CPU, Course
from voxelkeep.errors import VoxelkeepError
from voxelkeep.learning.batches import gather_training_set
from voxelkeep.learning.decoders import NetworkDecoder
from voxelkeep.learning.device import choose_device, plan_memory
from voxelkeep.learning.linear.fitting import fit_linear
from voxelkeep.learning.network import train_network
from voxelkeep.learning.protection.afm import afm
from voxelkeep.recipes import LinearRecipe, named_recipe

SMALL = {"width": 64, "stages": ((16, 1), (8, 2)), "epochs": 8, "learning_rate": 2e-3}


@pytest.fixture(scope="module")
def course():
    return Course()


def run(course, recipe, device=CPU):
    decoder = None
    for number in range(1, 5):
        lesson = course.lesson(number, number)
        guide = fit_linear(lesson, LinearRecipe(), device.for_algebra) if recipe.guide != "none" else None
        decoder = train_network(lesson, recipe, device, decoder, guide).decoder
    return decoder


@pytest.mark.parametrize(
    ("name", "changes", "least"),
    [
        ("mlp", {}, 0.8),
        ("dft", {}, 0.8),
        ("mlp", {"guide": "teacher", "batch_size": 32, "learning_rate": 3e-3}, 0.75),
        ("dft", {"guide": "teacher", "batch_size": 32, "learning_rate": 3e-3, "filter": "power"}, 0.75),
        ("published-mlp", SMALL | {"dropout": 0.1}, 0.62),
        ("published-dft", SMALL | {"patches": 4, "stages": ((32, 1),)}, 0.55),
    ],
)
def test_each_recipe_learns(course, name, changes, least):
    course = copy(course)
    course.targets = course.targets.reshape(300, 1 if name == "published-mlp" else 16, -1)
    assert course.two_way(run(course, named_recipe(name, "mlp", changes))) > least


def test_a_network_is_given_the_errors_of_guides_that_left_its_trials_out():
    lesson = Course(3000, signal=0.0).lesson(1, 4)
    guide = fit_linear(lesson, LinearRecipe(), CPU.torch)
    having_seen_them = replace(guide, folds=[guide.decoder] * len(guide.folds))
    recipe = named_recipe("mlp", "mlp", {"epochs": 1, "width": 8})
    honest, flattered = (train_network(lesson, recipe, CPU, guide=each).losses[0] for each in (guide, having_seen_them))
    assert honest > flattered + 1


def test_a_correction_that_gains_nothing_stops_early_and_is_left_off(course):
    guide = fit_linear(course.lesson(1, 4), LinearRecipe(), CPU.torch)
    fit = train_network(course.lesson(1, 4), named_recipe("mlp", "mlp"), CPU, guide=guide)
    assert len(fit.losses) == 2 and torch.equal(course.scores(fit.decoder), course.scores(guide.decoder))


def test_a_correction_learns_a_code_that_is_not_linear():
    generator = torch.Generator().manual_seed(0)

    def in_two_states(betas):
        """In a third of the trials the response is reversed, and ten voxels tell which."""
        signs = torch.where(torch.rand(len(betas), 1, generator=generator) < 0.35, -1, 1)
        return torch.cat([signs * betas[:, :50], signs + 0.1 * betas[:, 50:]], 1).half()

    course = Course(trials=1500)
    course.training = [replace(each, read_betas=in_two_states(each.read_betas()).detach) for each in course.training]
    course.validation = [replace(each, betas=in_two_states(each.betas)) for each in course.validation]
    course.held_out = replace(course.held_out, betas=in_two_states(course.held_out.betas))
    guide = fit_linear(course.lesson(1, 4), LinearRecipe(), CPU.torch)
    network = train_network(course.lesson(1, 4), named_recipe("mlp", "mlp"), CPU, guide=guide).decoder
    assert course.two_way(network) > course.two_way(guide.decoder) + 0.05


def test_a_batch_keeps_to_one_fold(course):
    lesson = course.lesson(4, 4)
    data = gather_training_set(lesson, replay=0.5, epochs=3, by_fold=True)
    batches = list(data.epoch(20))
    assert len(batches) == data.batches_per_epoch(20) and sum(batch.new for batch in batches) == data.new
    assert all((lesson.folds[data.images[batch.rows]] == batch.fold).all() for batch in batches)


def test_afm_holds_features_near_the_previous_version(course):
    recipe = named_recipe("published-dft", "dft", SMALL)
    parent = train_network(course.lesson(1, 1), recipe, CPU).decoder.eval()
    betas = course.training[1].read_betas().float()

    def drift(**changes):
        child = train_network(course.lesson(2, 2), recipe.model_copy(update=changes), CPU, parent).decoder.eval()
        return afm(parent(betas)[1], child(betas)[1]).item()

    assert drift(protection_weight=1000.0) < drift(protection="none") / 3


def test_a_sessions_weight_scales_its_loss(course):
    recipe = named_recipe("published-dft", "dft", SMALL | {"epochs": 1, "batch_size": 500})
    lesson = course.lesson(1, 1)
    losses = [
        train_network(replace(lesson, new=[replace(lesson.new[0], weight=weight)]), recipe, CPU).losses[0]
        for weight in (1.0, 1.5)
    ]
    assert losses[1] == pytest.approx(1.5 * losses[0])


def test_batches_cover_the_new_trials_once_and_mix_in_earlier_ones(course):
    data = gather_training_set(course.lesson(4, 4), replay=0.5, epochs=3)
    batches = list(data.epoch(40))
    assert sorted(torch.cat([rows[:new] for rows, new, _ in batches]).tolist()) == list(range(len(course.training[3])))
    assert all(len(rows) == 40 and new <= 20 and (rows[new:] >= data.new).all() for rows, new, _ in batches)
    assert len(gather_training_set(course.lesson(4, 4), replay=0, epochs=3).betas) == data.new


def test_scores_carry_over_when_the_axes_change(course):
    recipe = named_recipe("mlp", "mlp", {"guide": "teacher", "batch_size": 32, "learning_rate": 3e-3})
    old, new = (fit_linear(course.lesson(1, last), LinearRecipe(), CPU.torch) for last in (2, 4))
    parent = train_network(course.lesson(1, 2), recipe, CPU, guide=old).decoder
    child = NetworkDecoder(recipe, 60, (2, 24), new.decoder)
    child.continue_from(parent, course.targets)
    assert course.two_way(child) == pytest.approx(course.two_way(parent), abs=0.02)


def test_a_loss_that_is_not_finite_stops_with_advice(course):
    with pytest.raises(VoxelkeepError, match=r"finite.*lower learning rate"):
        train_network(course.lesson(1, 1), named_recipe("published-dft", "dft", SMALL | {"temperature": 1e-45}), CPU)


def test_memory_is_planned_before_the_run():
    gpu = replace(CPU, torch=torch.device("cuda"), memory=1000)
    assert plan_memory(gpu, weights=10, per_trial=1, data=100, batch_size=256).data_on_device
    tight = plan_memory(gpu, weights=100, per_trial=10, data=500, batch_size=256)
    assert (tight.batch_size, tight.data_on_device) == (10, False)
    with pytest.raises(VoxelkeepError, match="narrower recipe"):
        plan_memory(gpu, weights=200, per_trial=10, data=0, batch_size=256)


@pytest.mark.parametrize("name", ["mlp", "dft"])
def test_bfloat16_scores_like_float32(course, name):
    recipe = named_recipe(name, "mlp", {"epochs": 2, "patches": 4})
    reduced = course.two_way(run(course, recipe, replace(CPU, bfloat16=True)))
    assert reduced == pytest.approx(course.two_way(run(course, recipe)), abs=0.02)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["mlp", "dft"])
def test_a_gpu_scores_like_the_cpu(course, name, monkeypatch):
    monkeypatch.delenv("VOXELKEEP_DEVICE")
    gpu = choose_device(0)
    recipe = named_recipe(name, "mlp")
    assert gpu.name.startswith("CUDA")
    assert course.two_way(run(course, recipe, gpu)) == pytest.approx(course.two_way(run(course, recipe)), abs=0.02)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "changes",
    [
        {"protection": "l2"},
        {"protection": "lwf", "mixco": 0.3},
        {"protection": "plop"},
        {"loss": "softclip", "rehearsal": 0.1},
    ],
)
def test_the_other_methods_learn_on_a_gpu(course, changes, monkeypatch):
    monkeypatch.delenv("VOXELKEEP_DEVICE")
    recipe = named_recipe("published-mlp", "mlp", SMALL | {"dropout": 0.1} | changes)
    assert course.two_way(run(course, recipe, choose_device(0))) == pytest.approx(
        course.two_way(run(course, recipe)), abs=0.06
    )


def test_no_trials_give_no_vectors():
    decoder = NetworkDecoder(named_recipe("published-dft", "dft", SMALL), 60, (1, 8), None)
    assert decoder.embed_trials(torch.zeros(0, 60)).shape == (0, 8)
