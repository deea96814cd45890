"""`Study` and the library, as a notebook uses them."""

import ast
import doctest
import importlib
import inspect
import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support.errors import refused
from tests.support.lab import exported, fingerprint
from voxelkeep import Study, options
from voxelkeep.experiments import Comparison
from voxelkeep.handover import Columns, Handover, MaskChoice
from voxelkeep.metrics import noise_ceiling
from voxelkeep.searches import Search
from voxelkeep.store import Settings
from voxelkeep.vision import embed_images

_NOTEBOOK = Path(__file__).parents[2] / "docs/example.ipynb"
_PNG = b"\x89PNG"


def run_cell(source, names):
    """Runs a cell, and returns the value of its last line, which a notebook would show."""
    *statements, last = ast.parse(source).body
    exec(compile(ast.Module(statements, []), "cell", "exec"), names)
    return eval(compile(ast.Expression(last.value), "cell", "eval"), names)


def test_the_example_notebook_draws_a_retrieval_without_a_study_and_with_one(tiny_clip, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr("voxelkeep.vision.embed_images", partial(embed_images, clip=tiny_clip))
    monkeypatch.setattr(Study, "create", partial(Study.create, clip=tiny_clip))
    cells = json.loads(_NOTEBOOK.read_text("utf-8"))["cells"]
    names = {}
    shown = [run_cell("".join(cell["source"]), names) for cell in cells if cell["cell_type"] == "code"]

    _, signal, score, figure, sessions, curves, retrieval, shape = shown
    assert signal == "present" and score.two_way.low > 0.5 and score.pool == 30
    assert figure._repr_png_().startswith(_PNG) and retrieval._repr_png_().startswith(_PNG)
    assert sessions["state"].tolist() == ["learned"] and (curves["two_way_low"] > 0.5).all()
    assert retrieval.role == "test" and shape == (360, 30)


@pytest.mark.parametrize(
    "name",
    [
        "glm.SingleTrialGLM",
        "qc.signal_test",
        "metrics.retrieval_accuracy",
        "metrics.noise_ceiling",
        "display.plot_retrieval",
    ],
)
def test_the_example_in_a_docstring_runs(name):
    package, _, member = name.partition(".")
    documented = getattr(importlib.import_module(f"voxelkeep.{package}"), member)
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(documented):
        runner.run(example)
    assert runner.tries and not runner.failures


@pytest.mark.parametrize("form", ["whole", "transposed", "frames", "columns", "runs", "runs and tables"])
def test_arrays_are_imported_as_their_files_are(study, lab, tmp_path, monkeypatch, form):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    betas = lab.sessions[1].betas
    table = pd.read_csv(lab.table(1))
    by_run = [(betas[rows.index], rows) for _, rows in table.groupby("run")]
    given = {
        "whole": (betas, table),
        "transposed": (betas.T, lab.table(1)),
        "frames": (pd.DataFrame(betas), table),
        "columns": (betas, {name: table[name].to_numpy() for name in table}),
        "runs": ([run for run, _ in by_run], table),
        "runs and tables": ([run for run, _ in by_run], [rows for _, rows in by_run]),
    }[form]
    from_arrays = study.add_session("s1", 1, *given)
    other = lab.study(tmp_path / "other")
    from_files = lab.add(other, 1)

    assert from_arrays.quality == from_files.quality and from_arrays.flags == from_files.flags
    for name, expected in exported(other).items():
        np.testing.assert_array_equal(exported(study)[name], expected)
    np.testing.assert_array_equal(study.betas("s1", session=1), exported(other)["betas"])
    assert not list(scratch.iterdir())


def test_a_mask_may_be_an_array_and_wrong_arrays_are_refused(study, lab):
    betas = lab.sessions[1].betas
    before = fingerprint(study.path)
    with refused("invalid_argument", "must be a table"):
        study.add_session("s1", 1, betas, {"image": lab.names, "run": [1]})
    with refused("invalid_argument", "give files instead"):
        study.start_search("s1", betas=betas)
    assert fingerprint(study.path) == before

    study.add_session("s1", 1, betas, lab.table(1), mask=np.arange(lab.voxels) < 50)
    study.set_mask("s1", np.arange(lab.voxels) < 20)
    np.testing.assert_array_equal(study.betas("s1", 1), betas[:, :20])


def test_new_betas_are_scored_on_images_that_no_model_may_learn(learned, lab, tmp_path):
    session = lab.sessions[5]
    names = np.array(lab.names)[session.images]
    learnable = {trial.image for trial in learned.trials("s1") if trial.split != "test"}
    is_unseen = ~np.isin(names, list(learnable))
    before = fingerprint(learned.path)

    score = learned.score("s1", 100 + 7 * session.betas, names)
    assert (score.trials, score.pool) == (is_unseen.sum(), len(set(names[is_unseen])))
    assert score.two_way.low > 0.6 and 0 < score.trials < len(names)
    shuffled = learned.score("s1", np.random.default_rng(0).permutation(session.betas), names)
    assert shuffled.two_way.low < 0.5 < shuffled.two_way.high
    with refused("too_few_trials"):
        learned.score("s1", session.betas[~is_unseen], names[~is_unseen])
    with refused("missing_images", "absent.png"):
        learned.score("s1", session.betas, [*names[1:], "absent.png"])
    assert fingerprint(learned.path) == before

    halves = [tmp_path / "run2.npy", tmp_path / "run1.npy"]  # The order given counts, and not the names.
    for path, half in zip(halves, np.split(session.betas, 2), strict=True):
        np.save(path, half)
    assert learned.score("s1", halves, names) == learned.score("s1", session.betas, names)
    stored = lab.sessions[2]
    stored_names = np.array(lab.names)[stored.images]
    for betas in (learned.betas("s1", 2)[:100], 3 * stored.betas):
        with refused("duplicate_session", "session 2"):
            learned.score("s1", betas, stored_names[: len(betas)])

    assert learned.search("s1", betas=session.betas).trials == learned.search("s1", betas=lab.betas(5)).trials
    learned.configure(columns=[Columns(image="id", ids_from=0)])
    with refused("ambiguous_ids"):
        learned.score("s1", session.betas, session.images + 1)


def test_results_have_a_short_repr_and_a_data_frame(learned, lab):
    status = learned.status()
    subject = status.subject("s1")
    curves = learned.curves("s1")[0]
    inspection = learned.inspect("s1")
    maps = learned.maps.measure("s1")
    comparison = learned.compare("s1", protocol=(2, 2), methods=["linear"], seeds=1)
    retrieval = learned.retrieve("s1", 1, 1, k=7)
    search = learned.search("s1", k=2)
    outlook = learned.outlook.of("s1")
    noise = np.random.default_rng(0).normal(size=(120, 9))
    rows_and_columns = [
        (subject.best.active.record.test["brain_to_image"], 1, "top1_high"),
        (noise_ceiling(noise, np.tile(np.arange(60), 2)), 9, "ncsnr"),
        (status, 4, "state"),
        (subject, 4, "signal"),
        (subject.sessions[0], 1, "used_trials"),
        (subject.best, 8, "top1"),
        (subject.best.active, 2, "two_way_low"),
        (curves, 20, "pool"),
        (curves.accuracy_chart("two_way"), 4, "chance"),
        (retrieval, 7, "probability"),
        (search, 2 * len(search.trials), "is_shown"),
        (comparison, 4, "method"),
        (inspection, lab.voxels, "correlation"),
        (maps, lab.voxels, "ceiling"),
        (maps.figures, 5, "share"),
        (outlook, len(outlook.curve) + len(outlook.forecast.points), "two_way"),
    ]
    for result, rows, column in rows_and_columns:
        frame = result.to_frame()
        assert len(frame) == rows and frame[column].notna().any(), result
        assert len(repr(result)) < 130 and str(result) == repr(result)
    assert retrieval.to_frame()["image"].tolist() == [match.image for match in retrieval.top]
    assert subject.best.to_frame()["top1"].iloc[-2] == subject.best.active.brain_to_image.top1
    assert curves.forgetting_chart()._repr_png_().startswith(_PNG)
    assert sum(bool(axes.images) for axes in retrieval.plot().axes) >= 1 + len(retrieval.top)


@pytest.mark.parametrize(
    ("typed", "request_type", "named"),
    [
        (options.SessionOptions, Handover, {"subject", "number", "betas", "trials"}),
        (options.MaskOptions, MaskChoice, {"mask"}),
        (options.ComparisonOptions, Comparison, {"subject"}),
        (options.SearchOptions, Search, {"subject"}),
        (options.SettingsChanges, Settings, set()),
    ],
)
def test_the_typed_options_are_the_fields_of_their_requests(typed, request_type, named):
    assert typed.__annotations__.keys() == request_type.model_fields.keys() - named


def test_every_option_is_a_named_parameter(study):
    methods = [getattr(study, name) for name in vars(Study) if not name.startswith("_")]
    parameters = [
        each for method in filter(callable, methods) for each in inspect.signature(method).parameters.values()
    ]
    assert all(each.kind is not each.VAR_KEYWORD and each.annotation is not each.empty for each in parameters)
    assert "skip_missing_images" in inspect.signature(study.add_session).parameters
    with refused("invalid_argument", "galery"):
        study.search("s1", galery="photos")
