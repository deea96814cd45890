import csv

import numpy as np
import pytest

from tests.support.errors import refused
from tests.support.lab import fingerprint
from voxelkeep.errors import Cancelled, JobFailed
from voxelkeep.experiments.methods import PAPER_METHODS
from voxelkeep.experiments.results import forgetting_chart
from voxelkeep.jobs import queue
from voxelkeep.learning import continual_network
from voxelkeep.learning.networks import training
from voxelkeep.progress import Progress
from voxelkeep.store.database import Store
from voxelkeep.worker import run_job, work
from voxelkeep_app.cli.main import run

QUICK = {"width": 32, "epochs": 2, "batch_size": 64, "learning_rate": 0.01, "patches": 4}


def last(method):
    return method.steps[-1].single["brain_to_image"]


def all_scores(step):
    """Two models that differ can tie in one score by chance, but hardly in every score and interval."""
    return repr(step.single)


@pytest.fixture
def trainings(monkeypatch):
    """The number of earlier and of new sessions in each training."""
    calls = []
    train = training.train_network

    def counting(training_data, *arguments):
        fit = train(training_data, *arguments)
        calls.append((len(training_data.earlier), len(training_data.new)))
        return fit

    monkeypatch.setattr(continual_network, "train_network", counting)
    return calls


def test_the_command_writes_its_tables_and_report_and_touches_no_model(learned, tmp_path, capsys):
    before = fingerprint(learned.path / "subjects")
    status = learned.status()
    command = f"compare {learned.path} --subject s1 --protocol 2,1 --method none brain --method linear --seeds 2"
    changes = [part for pair in QUICK.items() for part in ("--set", "{}={}".format(*pair))]
    assert run([*command.split(), *changes, "--out", str(tmp_path / "out")]) == 0
    assert "“linear” did better than “none”" in capsys.readouterr().out
    assert (fingerprint(learned.path / "subjects"), learned.status()) == (before, status)

    with (tmp_path / "out/results.csv").open() as stream:
        rows = {(r["method"], r["seed"], r["step"], r["direction"]): r for r in csv.DictReader(stream)}
    assert len(rows) == 3 * 2 * 3 * 2
    first_seed, second_seed = (rows["brain", seed, "3", "brain_to_image"] for seed in "01")
    assert any(first_seed[score] != second_seed[score] for score in ("top1", "top5", "two_way"))
    active = status.subjects[0].models[0].active
    for direction in ("brain_to_image", "image_to_brain"):
        assert float(rows["linear", "0", "3", direction]["two_way"]) == pytest.approx(
            getattr(active, direction).two_way
        )
    assert {"table.csv", "differences.csv", "report.html", "report.pdf"} < set(fingerprint(tmp_path / "out"))
    assert not list(learned.path.rglob("*.tensors"))
    number = str(learned.comparisons("s1")[0].id)
    assert run(["comparisons", str(learned.path), "--subject", "s1", "--export", number, str(tmp_path / "again")]) == 0
    assert (tmp_path / "again/results.csv").read_bytes() == (tmp_path / "out/results.csv").read_bytes()


def test_a_method_that_fails_is_named_and_the_others_are_kept(learned, trainings):
    options = {"protocol": "2,2", "seeds": 1, "changes": QUICK}
    with refused("loss_not_finite", kind=JobFailed):
        learned.compare("s1", methods=["brain temperature=1e-45", "none"], **options)
    assert learned.jobs.recent(1)[0].results[0].startswith("brain temperature=1e-45, seed 0 stopped.")
    learned.compare("s1", methods=["none"], **options)
    assert trainings == [(0, 2), (2, 2)]


def test_methods_share_a_first_step_and_differ_where_they_should(learned, trainings):
    found = learned.compare("s1", protocol="2,2", methods=list(PAPER_METHODS), seeds=1, changes=QUICK)
    firsts = {method.label: all_scores(method.steps[0]) for method in found.arms}
    # DCL's weights alone may change no rank in a first step, so these groups can tie with each other.
    for group in (
        ["none", "l2", "lwf", "plop", "joint"],
        ["rehearsal", "dcl-l2", "brain"],
        ["activation-l2", "activation-afm"],
    ):
        assert len({firsts[label] for label in group}) == 1
    assert len({firsts[label] for label in ("none", "mindeye", "mixco-dcl", "lite-mind")}) == 4
    assert (trainings.count((0, 2)), trainings.count((0, 4)), trainings.count((2, 2))) == (6, 1, len(found.arms) - 1)
    assert len({all_scores(method.steps[-1]) for method in found.arms}) == len(found.arms)


def test_backward_transfer_and_differences_agree_with_the_studys_own_scores(learned):
    found = learned.compare("s1", protocol="1,1", methods=["linear", "linear axes=2"], seeds=1)
    assert found.arms[0].backward_transfer == learned.curves("s1")[0].forgetting["brain_to_image"].backward_transfer
    change = found.difference("linear axes=2", "linear").two_way
    assert change.high < 0
    assert change.value == pytest.approx(last(found.arms[1]).two_way.value - last(found.arms[0]).two_way.value)


def test_a_stopped_comparison_goes_on_to_the_same_result(learned, trainings, no_worker):
    def compared(stop_at):
        def listen(tick):
            if stop_at in tick.message:
                raise Cancelled

        run_job(lease, Progress(listen))
        return [last(method) for method in learned.comparison(lease.job).arms]

    learned.start_compare("s1", protocol="1,1", methods=["brain"], seeds=1, changes=QUICK)
    lease = queue.claim(Store.open(learned.path))
    with pytest.raises(Cancelled):
        compared("step 4")
    resumed = compared("never")
    assert trainings == [(0, 1), (1, 1), (2, 1), (3, 1)]
    for path in learned.path.glob("cache/*/replays/*.npz"):
        path.unlink()
    assert compared("never") == resumed and len(trainings) == 8


def test_cached_steps_serve_only_the_release_that_trained_them(learned, trainings, monkeypatch):
    request = {"protocol": "2,2", "methods": ["brain width=8 epochs=1"], "seeds": 1}
    for _ in range(2):
        learned.compare("s1", **request)
    assert len(trainings) == 2
    monkeypatch.setattr("voxelkeep.tasks.comparison.installed_version", lambda name: "9.0")
    learned.compare("s1", **request)
    assert len(trainings) == 4


def test_an_update_preempts_a_comparison(learned, lab, trainings, no_worker, monkeypatch):
    train = continual_network.train_network
    updates = []

    def arriving(*arguments):
        if len(trainings) == 1 and not updates:
            lab.add(learned, 5)
            updates.append(learned.start_update(model="linear"))
            while True:
                arguments[5]("training", 0)
        return train(*arguments)

    monkeypatch.setattr(continual_network, "train_network", arriving)
    job = learned.start_compare("s1", protocol="2,2", methods=["none"], seeds=1, changes=QUICK)
    work(Store.open(learned.path))
    assert learned.jobs.get(updates[0]).finished < learned.jobs.get(job).finished
    assert [step.sessions for step in learned.comparison(job).arms[0].steps] == [[1, 2], [3, 4]]
    assert trainings == [(0, 2), (2, 2)]


def test_windows_start_afresh_and_are_scored_on_their_own_sessions(learned, trainings):
    found = learned.compare("s1", experiment="windows", protocol="2,2", methods=["none"], seeds=1, changes=QUICK)
    counts = [session.quality.test_trials for session in learned.status().subjects[0].sessions]
    assert [step.single["brain_to_image"].trials for step in found.arms[0].steps] == [sum(counts[:2]), sum(counts[2:])]
    assert trainings == [(0, 2), (0, 2)] and found.arms[0].outcome["brain_to_image"].trials == sum(counts)


def test_depth_adds_parameters_and_operations(learned, tmp_path):
    found = learned.compare(
        "s1", tmp_path, experiment="depth", seeds=1, changes=QUICK | {"epochs": 1, "batch_size": 512}
    )
    assert [method.label.partition(", ")[2] for method in found.arms] == [f"depth {n}" for n in (0, 1, 6, 12, 18)] + [
        "pyramid"
    ]
    width, patches = 17, 4  # The tiny CLIP's tokens.
    assert found.arms[1].parameters - found.arms[0].parameters == 8 * width**2 + 9 * width + 2 * width * 3
    assert found.arms[1].flops - found.arms[0].flops == 2 * patches * 8 * width**2


@pytest.mark.usefixtures("full_lab")
def test_targets_data_and_regions_are_varied(learned, tmp_path):
    def compare(experiment, **options):
        return learned.compare("s1", experiment=experiment, methods=["linear"], seeds=1, **options).arms

    assert len({all_scores(method.steps[-1]) for method in compare("target")}) == 4
    every, half = compare("data")
    assert last(every).trials == last(half).trials and last(every).two_way.value > last(half).two_way.value
    np.save(tmp_path / "atlas.npy", np.repeat([1, 2, 3], [4, 16, 100]))
    regions = compare("region", atlas=[tmp_path / "atlas.npy"], labels=["1", "1+2"])
    assert [method.voxels for method in regions] == [120, 4, 20]
    assert last(regions[0]).two_way.value > last(regions[2]).two_way.value > last(regions[1]).two_way.value
    assert regions[0].steps[0].averaged["image_to_brain"].top1.value > last(regions[0]).top1.value


@pytest.mark.parametrize(
    ("options", "code", "facts"),
    [
        ({"protocol": "20,5"}, "protocol_too_long", "takes 20 sessions, and the subject has 4"),
        ({"protocol": "two"}, "invalid_protocol", ""),
        ({"protocol": "2,0"}, "invalid_argument", "greater than 0"),
        ({"protocol": "2,1", "methods": ["ewc"]}, "unknown_method", "no method 'ewc'. Choose from: none, l2"),
        ({"protocol": "2,1", "methods": ["brain speed=2"]}, "invalid_setting", "speed"),
        ({"experiment": "region"}, "atlas_needed", ""),
        ({"experiment": "depth", "methods": ["linear"]}, "needs_dft_encoder", ""),
    ],
)
def test_a_wrong_request_is_refused_before_anything_is_queued(learned, options, code, facts):
    jobs = learned.jobs.recent()
    with refused(code, facts):
        learned.start_compare("s1", **options)
    assert learned.jobs.recent() == jobs


@pytest.mark.parametrize("recipe", ["default", "published"])
def test_the_ablation_turns_dcl_and_afm_on_and_off_and_overlays_their_forgetting(learned, tmp_path, recipe):
    command = f"compare {learned.path} --subject s1 --experiment ablation --recipe {recipe} --seeds 1 --set epochs=2"
    assert run([*command.split(), "--out", str(tmp_path / "out")]) == 0
    result = learned.comparison(learned.comparisons("s1")[0].id)
    assert {method.label: (method.recipe.weighting, method.recipe.protection) for method in result.arms} == {
        "neither": ("none", "none"),
        "dcl": ("responses", "none"),
        "afm": ("none", "afm"),
        "both": ("responses", "afm"),
    }
    assert {method.recipe.guide for method in result.arms} == {"teacher" if recipe == "default" else "none"}
    for method, series in zip(result.arms, forgetting_chart(result).series, strict=True):
        assert [point.x for point in series.points] == [2, 3, 4]
        assert series.points[-1].y == method.backward_transfer.value
    assert "Forgetting curves" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("recipe", ["default", "published"])
def test_the_encoders_are_compared_with_all_else_equal(learned, recipe):
    result = learned.compare("s1", experiment="encoders", recipe=recipe, seeds=1, changes={"epochs": 1})
    mlp, dft, _ = result.arms
    assert (
        [method.recipe.encoder for method in result.arms]
        == [method.label for method in result.arms]
        == ["mlp", "dft", "linear"]
    )
    assert {name for name, _ in set(mlp.recipe) ^ set(dft.recipe)} <= {"encoder", "patches"}
    assert mlp.recipe.epochs == 1 and mlp.parameters != dft.parameters
