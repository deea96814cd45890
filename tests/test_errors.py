"""Errors carry a code and their fixes as data, and each client words the fixes in its own terms."""

import ast
import inspect
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import typer
from scipy.spatial.transform import Rotation

import voxelkeep
from tests.support.errors import refused
from voxelkeep import Study, errors
from voxelkeep.errors import Fix, InputError, for_python
from voxelkeep.handover import Columns, Handover
from voxelkeep.io.space import Grid
from voxelkeep.jobs.node import Outcome
from voxelkeep.searches import Search
from voxelkeep_app.cli.main import app, run
from voxelkeep_app.cli.terminal import with_fixes

ENGINE = [
    node
    for path in Path(voxelkeep.__file__).parent.rglob("*.py")
    for node in ast.walk(ast.parse(path.read_text("utf-8")))
]


def first_arguments(*names):
    """Finds the literals with which the engine calls these classes."""
    calls = [node for node in ENGINE if isinstance(node, ast.Call) and ast.unparse(node.func) in names]
    return {call.args[0].value for call in calls if call.args and isinstance(call.args[0], ast.Constant)}


FIXES = [Fix(name) for name in sorted(first_arguments("Fix"))]


def test_codes_are_short_and_in_snake_case():
    codes = first_arguments("InputError", "pairing_error", "VoxelkeepError", "JobFailed")
    assert len(codes) > 100 and [code for code in codes if not re.fullmatch(r"[a-z_]{4,30}", code)] == []


def test_the_engines_text_names_no_flag_or_command():
    docstrings = {node.value for node in ENGINE if isinstance(node, ast.Expr)}
    texts = [str(node.value) for node in ENGINE if isinstance(node, ast.Constant) and node not in docstrings]
    assert [text for text in texts if re.search(r"\(--[a-z]|`voxelkeep ", text)] == []


def test_every_fix_is_a_flag_or_a_command():
    commands = typer.main.get_command(app).commands
    flags = {flag for command in commands.values() for parameter in command.params for flag in parameter.opts}
    assert len(FIXES) > 25
    for fix in FIXES:
        command, flag = re.fullmatch(r" \((?:`voxelkeep (.+)`|(--[a-z-]+).*)\)\.", with_fixes("", [fix])).groups()
        assert command in commands if fix.is_action else flag in flags, fix


def test_every_fix_is_a_parameter_or_a_method():
    methods = dict(inspect.getmembers(Study, callable))
    public = [method for name, method in methods.items() if not name.startswith("_")]
    options = {name for method in public for name in inspect.signature(method).parameters}
    options |= {*Handover.model_fields, *Search.model_fields, "derivatives"}
    for fix in FIXES:
        if fix.is_action:
            assert fix.name in methods
        elif "Columns(" in for_python("", [fix]):
            assert fix.name in Columns.model_fields
        else:
            assert fix.name in options


@pytest.mark.parametrize(
    ("fixes", "in_python", "typed"),
    [
        ([Fix("in_order", True)], "Pass in_order=True.", "--in-order"),
        ([Fix("repetition_time")], "Pass repetition_time.", "--tr"),
        ([Fix("shift_events", -4.0)], "Pass shift_events=-4.0.", "--shift-events -4"),
        ([Fix("ids_from", 0)], "Pass columns=Columns(ids_from=0).", "--ids-from 0"),
        ([Fix("ids_from", 1)], "Pass columns=Columns(ids_from=1).", "--ids-from 1"),
        (
            [Fix("drop", "x (y)", "kind"), Fix("keep")],
            "Pass columns=Columns(drop={'kind': ['x (y)']}) or columns=Columns(keep=...).",
            "--drop 'kind=x (y)' or --keep",
        ),
        ([Fix("verify")], "See Study.verify.", "`voxelkeep verify`"),
    ],
)
def test_each_client_words_the_fixes_and_keeps_the_message(fixes, in_python, typed):
    error = InputError("a_code", "Mend a (b).tsv.", *fixes)
    assert error.message == "Mend a (b).tsv."
    assert str(error) == f"Mend a (b).tsv. {in_python}"
    assert with_fixes(error.message, error.fixes) == f"Mend a (b).tsv ({typed})."


@pytest.mark.parametrize(
    "error",
    [
        InputError("a_code", "A message.", Fix("ids_from", 0)),
        errors.WouldOverwrite([Path("a")], "is yours"),
        errors.NotFitted("A message."),
        errors.Cancelled(),
        errors.JobFailed("a_code", "A message.", Fix("verify"), log="A log."),
        errors.DamagedDatabase("A problem."),
    ],
    ids=lambda error: type(error).__name__,
)
def test_errors_can_be_pickled(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), copy.args, vars(copy)) == (type(error), error.args, vars(error))


def test_an_error_crosses_from_a_node_with_its_code_and_fixes():
    sent = Outcome(code="a_code", message="A message.", fixes=[Fix("in_order", True)], refused=True)
    with refused("a_code", fix=Fix("in_order", True)):
        Outcome.model_validate_json(sent.model_dump_json()).unwrap()


def test_a_job_keeps_the_code_and_fixes_of_its_refusal_until_it_is_retried(study, lab, capsys):
    lab.add(study, 1, 3)
    job = study.start_add(lab.handover(2).model_copy(update={"number": 1}))
    with refused("session_exists", fix=Fix("replace", True)):
        study.jobs.wait(job)
    assert run(["jobs", str(study.path)]) == 0 and "(--replace)" in capsys.readouterr().out
    study.remove_session("s1", 1)
    study.jobs.retry(job)
    done = study.jobs.wait(job)
    assert (done.code, done.fixes) == ("", ())


def test_an_erased_id_does_not_stay_in_the_fixes_of_anothers_job(study, lab, tmp_path):
    study.add_session("p07", 1, lab.betas(2), lab.table(2))
    header, *rows = lab.table(1).read_text().splitlines()
    lines = [f"{header},partner", *(f"{row},p07" for row in rows), f"{rows[-1]},nobody"]
    (table := tmp_path / "t.csv").write_text("\n".join(lines))
    job = study.start_add(lab.handover(1).model_copy(update={"trials": (table,)}))
    with refused("trial_count_mismatch", fix=Fix("keep", "p07", "partner")):
        study.jobs.wait(job)
    study.remove_subject("p07")
    assert "p07" not in study.jobs.get(job).model_dump_json()


def test_a_note_names_its_flag_only_on_the_command_line(study, lab, tmp_path, capsys):
    header, *rows = lab.table(1).read_text().splitlines()
    (table := tmp_path / "t.csv").write_text("\n".join([f"{header},date", *(f"{row},01/02/2026" for row in rows)]))
    files = ["--betas", str(lab.betas(1)), "--trials", str(table)]
    assert run(["add", str(study.path), "--subject", "s1", "--session", "1", *files]) == 0
    assert "YYYY-MM-DD (--date)." in capsys.readouterr().out
    assert any(note.endswith("YYYY-MM-DD.") for note in study.session("s1", 1).imported.notes)


def test_grids_that_differ_only_in_orientation_or_obliquity_are_described_differently():
    tilts = [Rotation.from_euler(axis, degrees, degrees=True) for axis in "xyz" for degrees in (-10, 0.5, 10, 90)]
    descriptions = []
    for rotation in (np.eye(3), np.diag([-1, 1, 1]), *(tilt.as_matrix() for tilt in tilts)):
        affine = np.eye(4)
        affine[:3, :3] = 2 * rotation
        descriptions.append(str(Grid((5, 6, 7), affine)))
    assert len(set(descriptions)) == len(descriptions)
    assert descriptions[0] == "a grid of 5 x 6 x 7 (voxels of 2 x 2 x 2 mm, the first at 0, 0, 0; orientation RAS)"
