"""The GPU's path, on a pretend device. This shows that the code is consistent, and measures no GPU."""

import shutil
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch

from tests.support.lab import Lab, model
from tests.support.pretend_gpu import PretendGpu, run_jobs_on
from tests.support.training_data import CPU, SimulatedData, fit_linear
from voxelkeep import Study
from voxelkeep.learning import EncodingModel, decoders
from voxelkeep.learning.encoding.fitting import bytes_to_fit
from voxelkeep.learning.networks import training
from voxelkeep.learning.projector import DiffusionProjector, Pairs
from voxelkeep.learning.recipes import named_recipe
from voxelkeep.maintenance import doctor, probe
from voxelkeep.store.files import StudyFiles
from voxelkeep.tasks import loading
from voxelkeep.tasks.loading import SessionCache
from voxelkeep.vision.clip import Clip

SMALL = {"epochs": 2, "width": 16, "patches": 4}


@pytest.fixture(scope="module")
def small(tiny_clip, tmp_path_factory):
    return Lab(tmp_path_factory.mktemp("small"), tiny_clip, image_count=100, voxels=24, session_count=3, trials=120)


@pytest.fixture
def fresh(small, tmp_path, monkeypatch):
    """A study of two sessions, none of whose targets is cached."""
    monkeypatch.setenv("VOXELKEEP_CACHE", str(tmp_path / "cache"))
    study = small.study(tmp_path / "study")
    small.add(study, 1, 2)
    return study


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_clip_every_decoder_comparisons_and_search_run_on_it(fresh, small, tmp_path, monkeypatch, kind):
    on_cpu = Study(shutil.copytree(fresh.path, tmp_path / "copy"))
    with monkeypatch.context() as for_now:
        gpu = run_jobs_on(PretendGpu(kind), for_now)
        for_now.setenv("VOXELKEEP_CHECKPOINT_SECONDS", "0")
        fresh.create_model("s1", "dft", "dft", {"epochs": 2})
        assert not [line for line in fresh.update() if line.startswith("Warning")]
        small.add(fresh, 3, subject="s2")
        fresh.update("s2", "linear")
        fresh.retrieve("s1", 1, 1, model="dft")
        fresh.inspect("s1", "dft")
        fresh.jobs.wait(fresh.start_export_embeddings("s1", tmp_path / "embeddings.npz", "mlp"))
        fresh.add_gallery("all", small.images)
        assert fresh.search("s1", gallery="all", classes=["cat", "dog"]).trials
        assert fresh.search("s1", gallery="all", candidates=4).trials
        methods = ["linear", "brain", "lwf", "plop", "rehearsal"]
        compared = fresh.compare("s1", protocol="1,1", methods=methods, seeds=1, changes={"epochs": 1, "width": 16})
    assert gpu.peak > 0 and gpu.device.name in compared.devices

    on_cpu.update(model="linear")
    ours, expected = (model(study, "linear").active for study in (fresh, on_cpu))
    assert ours.brain_to_image.two_way == pytest.approx(expected.brain_to_image.two_way, abs=0.01)
    assert ours.device.startswith("CPU" if kind == "mps" else "Pretend")
    assert model(fresh, "dft").active.device == gpu.device.name


def test_sessions_and_targets_are_read_once_and_then_stay_on_it(fresh, small, monkeypatch):
    small.add(fresh, 3)
    for number in (1, 2, 3):
        fresh.check("s1", number)
    gpu = run_jobs_on(PretendGpu(), monkeypatch)
    read, is_there = [], []
    read_data, learn = SessionCache.read, EncodingModel.learn

    def note_the_files_read(*arguments):
        with patch.object(StudyFiles, "read", autospec=True, side_effect=StudyFiles.read) as reads:
            data = read_data(*arguments)
        read.extend(call.args[1] for call in reads.call_args_list)
        return data

    def note_where_they_are(estimator, step, progress):
        training_data = step.training_data
        is_there.extend(gpu.holds(session.read_betas()) for session in training_data.sessions)
        assert gpu.holds(training_data.targets) and gpu.holds(training_data.validation.betas)
        return learn(estimator, step, progress)

    monkeypatch.setattr(SessionCache, "read", note_the_files_read)
    monkeypatch.setattr(EncodingModel, "learn", note_where_they_are)
    fresh.update()
    assert is_there == [True] * 6
    assert len(read) == len(set(read)) and {path.rpartition(".")[2] for path in read} == {"h5", "npz"}
    assert sum(path.endswith(".h5") for path in read) == 3


def test_data_that_outgrow_their_share_move_to_the_host(fresh, monkeypatch):
    run_jobs_on(PretendGpu(), monkeypatch)
    places, choose = [], loading.DataPlacement.choose

    def with_room_for_one_session(files, data, device, earlier):
        chosen = choose(files, data, device if len(data.sessions) == 1 else replace(device, memory=1), earlier)
        places.append(chosen.device.type)
        return chosen

    monkeypatch.setattr(loading.DataPlacement, "choose", with_room_for_one_session)
    assert not [line for line in fresh.update() if line.startswith("Warning")]
    assert places == ["cuda", "cpu"] and model(fresh, "mlp").active.device == "Pretend cuda"


def test_the_diffusion_projector_runs_on_it():
    with PretendGpu().running() as gpu:
        device = gpu.device.torch
        projector = DiffusionProjector(6, 8).to(device)
        pairs = Pairs(torch.randn(4, 6).to(device), torch.randn(4, 8).to(device))
        assert gpu.holds(projector.sample(pairs.brain)) and projector.sample(pairs.brain.cpu()).shape == (4, 8)


def test_it_catches_a_planted_mix_up(fresh, monkeypatch):
    run_jobs_on(PretendGpu(), monkeypatch)
    complete = decoders._complete_images
    monkeypatch.setattr(decoders, "_complete_images", lambda responses: complete(responses + torch.zeros(1)))
    with pytest.raises(Exception, match="on the same device"):
        fresh.update(model="linear")


def test_it_catches_a_planted_overrun():
    with PretendGpu(memory=1000).running() as gpu:
        kept = torch.zeros(200, device=gpu.device.torch)
        with pytest.raises(torch.OutOfMemoryError):
            kept + 1
        del kept
        assert gpu.used == 0


@pytest.mark.parametrize("claimed", [None, 8 * 10**9], ids=["planned", "by surprise"])
def test_what_does_not_fit_goes_on_on_the_cpu_and_says_so(fresh, monkeypatch, claimed):
    run_jobs_on(PretendGpu(memory=1_500_000, claimed=claimed), monkeypatch)
    job = fresh.jobs.wait(fresh.start_update())
    assert job.message.startswith("Done. Warning:") and "CPU" in job.message
    for name in ("linear", "mlp"):
        assert model(fresh, name).active.sessions == [1, 2] and model(fresh, name).active.device.startswith("CPU")


def test_clip_takes_fewer_images_at_once_when_memory_is_short(lab):
    from PIL import Image

    images = [Image.open(lab.images / name) for name in lab.names[:16]]
    expected = Clip(lab.clip, torch.device("cpu")).targets(images)["class"]
    with PretendGpu().running() as gpu:
        clip = Clip(lab.clip, gpu.device.torch)
        clip.targets(images[:3])
        gpu.memory = gpu.peak
        assert torch.allclose(clip.targets(images)["class"], expected, atol=1e-4)


@pytest.mark.usefixtures("full_fits")
def test_the_plan_covers_a_fit_with_receptive_fields():
    training_data = replace(
        SimulatedData(500, sessions=2).training_data(2, 2), targets=torch.randn(300, 50, 60).half(), has_places=True
    )
    with PretendGpu().running() as gpu:
        fit_linear(training_data, gpu.device)
    planned = bytes_to_fit(
        training_data.stimuli, training_data.shown.bincount(), training_data.voxels, named_recipe("linear", "mlp")
    )
    assert gpu.peak <= planned <= 4 * gpu.peak


@pytest.mark.parametrize(("voxels", "target_size"), [(3000, 24), (60, 4000)])
@pytest.mark.usefixtures("full_fits")
def test_the_plans_cover_all_that_is_put_on_the_device(voxels, target_size):
    simulated = SimulatedData(voxels, sessions=2)
    simulated.targets = simulated.targets.repeat(1, 1, target_size // 24 + 1)
    training_data = simulated.training_data(2, 2)
    linear = named_recipe("linear", "mlp")
    with PretendGpu().running() as gpu:
        fit_linear(training_data, gpu.device)
    assert (
        gpu.peak <= bytes_to_fit(training_data.stimuli, training_data.shown.bincount(), voxels, linear) <= 4 * gpu.peak
    )

    for name in ("mlp", "published-mlp"):
        recipe = named_recipe(name, "mlp", SMALL | {"batch_size": 128})

        def train(device, recipe=recipe):
            guide = fit_linear(training_data) if recipe.teacher_recipe else None
            parent = training.train_network(simulated.training_data(1, 1), recipe, CPU, guide=guide)
            guide = fit_linear(training_data) if guide else None
            with device.running():
                training.train_network(training_data, recipe, device.device, parent, guide)

        train(roomy := PretendGpu())
        # Given just too little, the plan must make do with less or decline, and never run out.
        tight = PretendGpu(memory=roomy.peak - 1, claimed=int((roomy.peak - 1) / 0.8))
        try:
            train(tight)
        except Exception as error:
            assert "smaller network" in str(error)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("mlp", {}),
        ("dft", {}),
        ("published-mlp", {"mixco": 1.0, "protection": "lwf"}),
        ("published-mlp", {"loss": "softclip", "protection": "plop"}),
    ],
)
def test_no_step_of_training_waits_for_the_host(name, changes):
    simulated = SimulatedData(sessions=2)
    waits = []
    for batch_size in (64, 16):
        recipe = named_recipe(name, "mlp", SMALL | changes | {"batch_size": batch_size})
        guide = fit_linear(simulated.training_data(2, 2)) if recipe.teacher_recipe else None
        parent = training.train_network(simulated.training_data(1, 1), recipe, CPU, guide=guide)
        with PretendGpu().running() as gpu:
            training.train_network(simulated.training_data(2, 2), recipe, gpu.device, parent, guide)
        waits.append(gpu.waits)
    assert waits[0] == waits[1]


def test_the_doctors_benchmark_compares_each_device_with_the_cpu():
    simulated = probe.SimulatedSessions(voxels=100, images=400)
    on_cpu = probe.try_device(simulated, CPU)
    with PretendGpu().running() as gpu:
        on_gpu = probe.try_device(simulated, gpu.device)
        failed = probe.try_device(simulated, replace(gpu.device, memory=1000))
    wrong = on_gpu._replace(two_ways=on_gpu.two_ways | {"dft": 0.5})
    findings = list(doctor.compare_devices([on_cpu, on_gpu, wrong, failed]))
    assert [finding.is_problem for finding in findings] == [False, False, True, True]
    assert min(on_cpu.two_ways.values()) > 0.7 and "agree with the CPU's" in findings[1].text
