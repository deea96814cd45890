from copy import copy
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import cross_entropy

from tests.support.errors import refused
from tests.support.training_data import CPU, KEYS, SimulatedData, fit_linear, with_nonlinear_code
from voxelkeep.errors import VoxelkeepError
from voxelkeep.learning.data import make_batch_sampler
from voxelkeep.learning.decoders import LinearDecoder, NetworkDecoder, restore_decoder
from voxelkeep.learning.device import choose_device, plan_memory
from voxelkeep.learning.networks.afm import afm
from voxelkeep.learning.networks.teacher import mean_jacobian, truncate_teacher
from voxelkeep.learning.networks.training import train_network
from voxelkeep.learning.recipes import named_recipe
from voxelkeep.metrics.ranking import two_way
from voxelkeep.progress import Progress
from voxelkeep.qc.behaviour import dcl_weight

SMALL = {"width": 64, "stages": ((16, 1), (8, 2)), "epochs": 8, "learning_rate": 2e-3}


@pytest.fixture(scope="module")
def simulated():
    return SimulatedData()


def run(simulated, recipe, device=CPU):
    learned = None
    for number in range(1, 5):
        training_data = simulated.training_data(number, number)
        guide = fit_linear(training_data, device) if recipe.guide != "none" else None
        learned = train_network(training_data, recipe, device, learned, guide)
    return learned.decoder


@pytest.mark.parametrize(
    ("name", "changes", "least"),
    [
        ("mlp", {}, 0.8),
        ("dft", {}, 0.8),
        ("mlp", {"generative_replay": 0, "replay": 0}, 0.7),
        ("dft", {"filter": "power", "stages": ((16, 1), (24, 1))}, 0.75),
        ("published-mlp", SMALL | {"dropout": 0.1}, 0.62),
        ("published-dft", SMALL | {"patches": 4, "stages": ((32, 1),)}, 0.55),
    ],
)
def test_each_recipe_learns(simulated, name, changes, least):
    simulated = copy(simulated)
    simulated.targets = simulated.targets.reshape(300, 1 if name == "published-mlp" else 16, -1)
    assert simulated.two_way(run(simulated, named_recipe(name, "mlp", changes))) > least


def second_version(simulated, recipe, weight=1.2):
    first = train_network(simulated.training_data(1, 1), recipe, CPU, guide=fit_linear(simulated.training_data(1, 1)))
    training_data = simulated.training_data(2, 2)
    training_data = replace(training_data, new=[replace(training_data.new[0], weight=weight)])
    return train_network(training_data, recipe, CPU, first, fit_linear(training_data))


@pytest.mark.parametrize("name", ["mlp", "dft"])
def test_a_network_decodes_trials_with_its_own_weights_and_no_others(simulated, name):
    recipe = named_recipe(name, "mlp")
    decoder = second_version(simulated, recipe).decoder

    def with_noise_in(prefix):
        weights = {key: value.clone() for key, value in decoder.state_dict().items()}
        for key in weights:
            if key.startswith(prefix):
                weights[key].normal_()
        return restore_decoder(recipe, weights, 60, (2, 24))

    assert simulated.two_way(decoder) > 0.75
    assert simulated.two_way(with_noise_in("encoder.")) < 0.6
    assert torch.equal(
        simulated.scores(with_noise_in(("guide.voxel_weights", "unvalidated."))), simulated.scores(decoder)
    )


@pytest.mark.parametrize("name", ["mlp", "dft"])
def test_a_higher_session_weight_makes_a_network_fit_that_session_more_closely(simulated, name):
    session = simulated.training[1]
    images, shown = session.images.unique(return_inverse=True)

    def loss_on_the_session(accuracy):
        learned = second_version(simulated, named_recipe(name, "mlp"), dcl_weight(accuracy))
        assert learned.training.session_weights == [dcl_weight(accuracy)]
        candidates = learned.decoder.embed_as_unseen(simulated.targets[images], KEYS[images])
        return cross_entropy(learned.decoder.embed_trials(session.read_betas()) @ candidates.T, shown)

    attentive, tired, asleep = map(loss_on_the_session, (1.0, 0.55, 0.1))
    assert attentive > tired + 0.02 > asleep + 0.04


@pytest.mark.parametrize("name", ["mlp", "dft"])
def test_a_network_learns_a_code_that_is_not_linear(name):
    simulated = with_nonlinear_code(SimulatedData(trials=1500))
    network = run(simulated, named_recipe(name, "mlp"))
    assert simulated.two_way(network) > simulated.two_way(fit_linear(simulated.training_data(1, 4)).decoder) + 0.05


def test_a_network_scores_noise_at_chance_on_validation_although_its_guide_has_learned_those_trials():
    training_data = SimulatedData(2000, signal=0.0).training_data(1, 4)
    decoder = train_network(
        training_data, named_recipe("mlp", "mlp", {"epochs": 2}), CPU, guide=fit_linear(training_data)
    ).decoder
    images, shown = training_data.validation.images.unique(return_inverse=True)

    def on_validation(network):
        return two_way(
            network.embed_trials(training_data.validation.betas)
            @ network.embed_images(training_data.targets[images]).T,
            shown,
        )

    assert on_validation(decoder) > 0.7
    assert on_validation(decoder.for_validation()) == pytest.approx(0.5, abs=0.07)


def test_the_record_has_each_term_by_step_and_afm_keeps_the_angles_small(simulated):
    def record(**changes):
        return second_version(simulated, named_recipe("mlp", "mlp", changes)).training

    default = record()
    assert len(default.steps) == len(default.contrastive) == len(default.protection) == len(default.replay) > 1
    assert min(default.contrastive + default.protection + default.replay) > 0

    alone = {"generative_replay": 0, "replay": 0, "epochs": 30}
    held, free = record(**alone, protection_weight=1e4), record(**alone, protection="none")
    assert (free.protection, free.replay) == ([], [])
    assert all(0 < kept < moved / 2 for kept, moved in zip(held.angles, free.angles, strict=True))


@pytest.mark.parametrize("name", ["mlp", "dft"])
def test_a_first_version_starts_as_the_encoding_models_map(simulated, name):
    training_data = simulated.training_data(1, 2)
    recipe = named_recipe(name, "mlp", {"learning_rate": 1e-9, "epochs": 1})
    decoder = train_network(training_data, recipe, CPU, guide=fit_linear(training_data)).decoder
    wanted = decoder.guide.voxel_weights.float()
    assert (mean_jacobian(decoder.encoder, simulated.held_out.betas.float()) - wanted).norm() < 0.05 * wanted.norm()


def test_the_dft_encoder_is_lightweight_at_nsds_size():
    guide = LinearDecoder(torch.zeros(15_724, 128), torch.zeros(8), torch.zeros(8, 128), torch.zeros(128))
    recipe = named_recipe("dft", "dft")
    assert NetworkDecoder(recipe, 15_724, (1, 8), truncate_teacher(recipe, guide)).parameter_count() <= 2_000_000


def test_a_correction_cannot_be_asked_for():
    with refused("retired_setting"):
        named_recipe("mlp", "mlp", {"guide": "shortcut"})


def test_patience_ends_a_run_at_its_best_point(simulated):
    recipe = named_recipe("mlp", "mlp", {"keep_best": True, "patience": 1, "epochs": 10, "learning_rate": 0.05})
    epochs = []
    training_data = simulated.training_data(1, 4)
    progress = Progress(lambda tick: epochs.append(tick.message))
    learned = train_network(training_data, recipe, CPU, guide=fit_linear(training_data), progress=progress)
    assert epochs[-1] == f"epoch {learned.chosen['epoch'] + 1} of 10" != "epoch 10 of 10"


def test_afm_holds_features_near_the_previous_version(simulated):
    recipe = named_recipe("published-dft", "dft", SMALL)
    parent = train_network(simulated.training_data(1, 1), recipe, CPU)
    betas = simulated.training[1].read_betas().float()

    def drift(**changes):
        child = train_network(
            simulated.training_data(2, 2), recipe.model_copy(update=changes), CPU, parent
        ).decoder.eval()
        return afm(parent.decoder.eval()(betas)[1], child(betas)[1]).item()

    assert drift(protection_weight=1000.0) < drift(protection="none") / 3


def test_a_sessions_weight_scales_its_loss(simulated):
    recipe = named_recipe("published-dft", "dft", SMALL | {"epochs": 1, "batch_size": 500})
    training_data = simulated.training_data(1, 1)
    losses = [
        train_network(replace(training_data, new=[replace(training_data.new[0], weight=weight)]), recipe, CPU).chosen[
            "loss"
        ]
        for weight in (1.0, 1.5)
    ]
    assert losses[1] == pytest.approx(1.5 * losses[0])


def test_batches_cover_the_new_trials_once_and_mix_in_earlier_ones(simulated):
    data = make_batch_sampler(simulated.training_data(4, 4), replay=0.5, epochs=3)
    batches = list(data.epoch(40))
    assert sorted(torch.cat([rows[:new] for rows, new in batches]).tolist()) == list(range(len(simulated.training[3])))
    assert all(len(rows) == 40 and new <= 20 and (rows[new:] >= data.new).all() for rows, new in batches)
    assert len(make_batch_sampler(simulated.training_data(4, 4), replay=0, epochs=3).betas) == data.new


def test_scores_are_kept_when_the_axes_change(simulated):
    recipe = named_recipe("mlp", "mlp", {"generative_replay": 0})
    parent = train_network(simulated.training_data(1, 2), recipe, CPU, guide=fit_linear(simulated.training_data(1, 2)))
    frozen = recipe.model_copy(update={"learning_rate": 1e-9, "epochs": 1})
    child = train_network(simulated.training_data(3, 4), frozen, CPU, parent, fit_linear(simulated.training_data(3, 4)))
    assert simulated.two_way(child.decoder) > simulated.two_way(parent.decoder) - 0.01
    assert max(child.training.angles) < 0.1


def test_a_loss_that_is_not_finite_stops_with_advice(simulated):
    with refused("loss_not_finite", "lower learning rate", kind=VoxelkeepError):
        train_network(
            simulated.training_data(1, 1), named_recipe("published-dft", "dft", SMALL | {"temperature": 1e-45}), CPU
        )


def test_memory_is_planned_before_the_run():
    gpu = replace(CPU, torch=torch.device("cuda"), memory=1000)
    assert plan_memory(gpu, weights=10, per_trial=1, data=100, batch_size=256).data_on_device
    tight = plan_memory(gpu, weights=100, per_trial=10, data=500, batch_size=256)
    assert (tight.batch_size, tight.data_on_device) == (10, False)
    with refused("model_too_large", "smaller network", kind=VoxelkeepError):
        plan_memory(gpu, weights=200, per_trial=10, data=0, batch_size=256)


@pytest.mark.parametrize("name", ["mlp", "dft"])
def test_bfloat16_scores_like_float32(simulated, name):
    recipe = named_recipe(name, "mlp", {"epochs": 2, "patches": 4})
    reduced = simulated.two_way(run(simulated, recipe, replace(CPU, bfloat16=True)))
    assert reduced == pytest.approx(simulated.two_way(run(simulated, recipe)), abs=0.02)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["mlp", "dft"])
def test_a_gpu_scores_like_the_cpu(simulated, name, monkeypatch):
    monkeypatch.delenv("VOXELKEEP_DEVICE")
    gpu = choose_device()
    recipe = named_recipe(name, "mlp")
    assert gpu.name.startswith("CUDA")
    assert simulated.two_way(run(simulated, recipe, gpu)) == pytest.approx(
        simulated.two_way(run(simulated, recipe)), abs=0.02
    )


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
def test_the_other_methods_learn_on_a_gpu(simulated, changes, monkeypatch):
    monkeypatch.delenv("VOXELKEEP_DEVICE")
    recipe = named_recipe("published-mlp", "mlp", SMALL | {"dropout": 0.1} | changes)
    assert simulated.two_way(run(simulated, recipe, choose_device())) == pytest.approx(
        simulated.two_way(run(simulated, recipe)), abs=0.06
    )


def test_no_trials_give_no_vectors():
    decoder = NetworkDecoder(named_recipe("published-dft", "dft", SMALL), 60, (1, 8), None)
    assert decoder.embed_trials(torch.zeros(0, 60)).shape == (0, 8)
