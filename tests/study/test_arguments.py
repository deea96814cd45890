"""Whatever is passed to `Study`, the call works or is refused, and the study stays sound."""

import inspect
import random
import shutil
from datetime import date
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest

from tests.support.errors import refused
from tests.support.lab import model, states
from voxelkeep import Study
from voxelkeep.errors import InputError

_WRONG = [
    None,
    True,
    -1,
    0,
    2**70,
    1.5,
    float("nan"),
    "",
    " ",
    "no such thing",
    "a\0b",
    "\udc80",
    "x" * 5000,
    b"bytes",
    [],
    [[1]],
    [None],
    {"a": 1},
    np.zeros((2, 2)),
    np.array([True, False]),
    object(),
]
_METHODS = [
    name
    for name, member in vars(Study).items()
    if not name.startswith("_") and not isinstance(member, property | cached_property)
]
_CALLS = 8


@pytest.fixture
def lab(small_lab):
    return small_lab


def _ways_to_write(value):
    """Lists the ways in which a script would naturally pass a value."""
    if isinstance(value, bool):
        return [value, np.bool_(value), int(value)]
    if isinstance(value, int):
        return [value, np.int64(value), np.uint8(value), str(value), float(value)]
    if isinstance(value, Path):
        return [value, str(value), np.str_(value), f"~/{value.name}" if value.parent == Path.home() else value]
    if isinstance(value, str):
        return [value, np.str_(value)]
    if isinstance(value, date):
        return [value, value.isoformat(), np.datetime64(value)]
    if isinstance(value, list):
        as_set = [set(value)] if len(set(value)) == len(value) else []
        return [value, tuple(value), np.array(value), iter(value), *as_set]
    return [value]


def _compared(study):
    return {"job": study.jobs.wait(study.start_compare("s1", protocol="2,2", methods=["linear"], seeds=1)).id}


def _prepare(name, study, lab, home):
    """Makes the study ready for a method, and gives the arguments that are particular to it."""
    quick = {"protocol": "2,2", "methods": ["linear"], "seeds": 1}
    new_session = {"number": 5, "betas": lab.betas(5), "trials": lab.table(5)}
    np.save(home / "mask.npy", np.arange(lab.voxels) > 3)
    np.save(home / "tokens.npy", np.eye(32)[:3])

    def decided():
        study.exclude("s1", 2)
        return {"decision": study.decisions()[-1].id}

    def with_gallery():
        study.add_gallery("more", embeddings=home / "tokens.npy")
        return {"name": "more"}

    def with_idle_model():
        study.create_model("s1", "more", "linear")
        return {}

    def backed_up():
        study.backup(home / "backup.zip")
        return {"archive": home / "backup.zip"}

    def with_excluded_run():
        study.exclude("s1", 2, runs=[1], trials=[100])
        return {"runs": [1], "trials": [100]}

    def with_dataset():
        (folder := home / "dataset/sub-s2/ses-1").mkdir(parents=True)
        shutil.copy(lab.betas(5), folder / "betas.npy")
        shutil.copy(lab.table(5), folder / "trials.csv")
        return {"folder": home / "dataset", "subjects": ["s2"]}

    gallery = {"images": None, "embeddings": home / "tokens.npy", "names": None}
    particular = {
        "create": lambda: {"images": lab.images, "test_images": lab.test_list, "clip": lab.clip},
        "configure": lambda: {"borrow": False, "encoder": "dft"},
        "add_session": lambda: new_session | {"notes": "Fine.", "skip_missing_images": True},
        "start_add_dataset": with_dataset,
        "preview_dataset": with_dataset,
        "exclude": lambda: {"runs": [1], "trials": [100]},
        "include": with_excluded_run,
        "undo": decided,
        "create_model": lambda: {"recipe": "mlp", "changes": {"width": 8}},
        "remove_model": with_idle_model,
        "thumbnails": lambda: {"images": [1, 2]},
        "score": lambda: {"images": [lab.names[image] for image in lab.sessions[5].images]},
        "export": lambda: {"out": home / "out.npz"},
        "export_weights": lambda: {"out": home / "out.safetensors"},
        "start_export_embeddings": lambda: {"out": home / "out.npz"},
        "export_voxel_map": lambda: {"found": study.inspect("s1"), "out": home / "out.npy"},
        "explain": lambda: {"found": study.retrieve("s1", 2, 3)},
        "export_figure": lambda: {"found": study.retrieve("s1", 2, 3), "out": home / "out.svg"},
        "start_compare": lambda: quick,
        "compare": lambda: quick | {"out": home / "out"},
        "comparison": lambda: _compared(study),
        "export_comparison": lambda: _compared(study),
        "start_export_comparison": lambda: _compared(study),
        "start_add_gallery": lambda: gallery,
        "add_gallery": lambda: gallery,
        "remove_gallery": with_gallery,
        "start_search": lambda: {"k": 3},
        "search": lambda: {"k": 3, "out": home / "out.csv"},
        "export_search": lambda: {"found": study.search("s1"), "out": home / "out.csv"},
        "export_chart": lambda: {"chart": study.inspect("s1").similarity, "out": home / "out.svg"},
        "backup": lambda: {"out": home / "out.zip"},
        "restore": backed_up,
        "save_weights": lambda: {"clip": "ViT-B/32"},
    }
    return particular.get(name, dict)()


def _natural_arguments(name, study, lab, home):
    usual = {
        "path": home / "new",
        "subject": "s1",
        "number": 2,
        "session": 2,
        "trial": 3,
        "k": 3,
        "model": "linear",
        "version": 3,
        "mode": "brain_to_image",
        "name": "more",
        "reason": "A reason.",
        "notes": "A note.",
        "day": date(2026, 3, 1),
        "to": "s9",
        "to_subject": "s2",
        "to_session": 7,
        "handover": lab.handover(5),
        "mask": home / "mask.npy",
        "betas": lab.betas(5),
        "listing": lab.test_list,
        "out": home / "out.html",
        "folder": home / "out",
        "suffix": ".html",
        "keep": 1,
        "study": study,
        **dict.fromkeys(("overwrite", "together", "again", "then_update", "wait"), True),
    }
    parameters = inspect.signature(inspect.unwrap(getattr(study, name))).parameters  # without the options
    return {key: value for key, value in usual.items() if key in parameters} | _prepare(name, study, lab, home)


def _call(study, name, arguments):
    """Returns the refusal, if there is one. Either way, it waits for the jobs and checks the study."""
    refusal = None
    try:
        getattr(study, name)(**arguments)
    except InputError as error:
        refusal = error
    study.jobs.drain(lambda job: None)
    assert [job.message for job in study.jobs.recent() if job.state == "failed"] == []
    assert Study(study.path).verify() == []
    assert study.status()
    return refusal


@pytest.mark.parametrize("name", _METHODS)
def test_every_method_works_or_refuses_and_the_study_stays_sound(name, learned, lab, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("USERPROFILE", str(home))
    monkeypatch.chdir(home)
    monkeypatch.setattr("voxelkeep.maintenance.doctor.fetch", lambda name, file: lab.clip / file)
    monkeypatch.setattr("voxelkeep.simulation.queue_demo", lambda db: None)  # It would take a minute.
    monkeypatch.setattr("platformdirs.user_data_dir", lambda name: str(home))
    monkeypatch.setattr("voxelkeep.maintenance.run_benchmark", list)
    chance = random.Random(name)
    natural = _natural_arguments(name, learned, lab, home)

    def written_somehow():
        return {key: chance.choice(_ways_to_write(value)) for key, value in natural.items()}

    refusal = _call(learned, name, written_somehow())
    # This lab has no volumes and no shifted table, and its test images are fixed by now.
    assert refusal is None or name in ("regions", "draw_mask", "fix", "set_test_images")

    names = sorted({*natural, *inspect.signature(getattr(learned, name)).parameters, "unknown"})
    for _ in range(_CALLS):
        _call(learned, name, written_somehow() | {chance.choice(names): chance.choice(_WRONG)})


def test_a_numpy_number_is_stored_as_a_number(learned):
    learned.activate("s1", "linear", np.int64(1))
    assert model(Study(learned.path), "linear").active_version == 1
    assert learned.backup(learned.path.parent / "backup.zip").is_whole


@pytest.mark.parametrize("nothing", [{"trials": []}, {"runs": np.array([], int)}, {"trials": iter(()), "runs": []}])
def test_an_empty_list_excludes_nothing(learned, nothing):
    before = learned.status()
    learned.exclude("s1", 2, "no outliers were found", **nothing)
    assert learned.status() == before


def test_an_empty_list_brings_nothing_back_and_compares_nothing(learned):
    learned.exclude("s1", 2)
    learned.include("s1", 2, trials=[])
    assert states(learned)[1] == "excluded"
    with refused("empty_selection", "`methods`"):
        learned.compare("s1", methods=[])


def test_one_number_stands_for_a_list_and_a_mask_over_trials_is_refused(learned):
    used = learned.session("s1", 2).used_trials
    learned.exclude("s1", "2", None, trials=7)
    assert learned.session("s1", 2).used_trials == used - 1
    with refused("invalid_argument", "True or False"):
        learned.exclude("s1", 2, trials=np.arange(used) > 100)


@pytest.mark.parametrize("reason", ["no data", "extreme betas"])
def test_the_words_of_a_reason_make_no_difference(study, lab, reason):
    lab.add(study, 1, 2)
    used = study.session("s1", 1).used_trials
    for number in (1, 2):
        study.exclude("s1", number, reason, trials=[1, 2])
    assert study.move("s1", 2, to_subject="s2").used_trials == used - 2
    study.include("s1", 1, trials=[1, 2])
    assert study.session("s1", 1).used_trials == used


def test_values_from_a_table_are_read_as_they_were_meant(study, lab):
    lab.add(study, 1, subject=np.float64(7))
    study.set_date(7, np.float64(1), np.datetime64("2026-03-01", "ns"))
    assert study.session("7", 1).scan_date == date(2026, 3, 1)
    with refused("invalid_argument", "expected text"):
        study.exclude("7", 1, 2)


def test_a_setting_can_be_emptied(study):
    study.configure(tasks=["memory"])
    study.configure(tasks=[])
    assert not study.settings.tasks


def test_a_place_that_cannot_be_written_is_refused(study, lab, tmp_path):
    with refused("folder_not_writable"):
        Study.create(lab.betas(1) / "study", lab.images, clip=lab.clip)
    with refused("write_failed", "too long"):
        study.report_study(tmp_path / f"{'x' * 250}.html")
