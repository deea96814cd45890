"""The rules of the layout that import-linter cannot see, because packages export their names lazily."""

import ast
import importlib
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import voxelkeep
import voxelkeep_app

PACKAGES = [module.name for module in pkgutil.iter_modules(voxelkeep.__path__, "voxelkeep.") if module.ispkg]


def engine_imports_of_the_clients():
    for path in Path(voxelkeep_app.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("voxelkeep."):
                yield from ((node.module, alias.name) for alias in node.names)


@pytest.mark.parametrize("name", PACKAGES)
def test_a_package_says_what_it_is_for_and_has_all_that_it_exports(name):
    package = importlib.import_module(name)
    assert package.__doc__ and package.__all__
    for exported in package.__all__:
        getattr(package, exported)


def test_the_clients_import_only_what_a_package_exports():
    for module, name in engine_imports_of_the_clients():
        assert module.count(".") == 1 and not name.startswith("_"), module
        assert module not in PACKAGES or name in importlib.import_module(module).__all__, f"{module}.{name}"


def test_the_set_up_script_runs_before_anything_is_installed():
    script = Path(__file__).parents[1] / "packaging" / "run.py"
    program = "import runpy, sys; runpy.run_path(sys.argv[1])['missing_packages']()"
    assert subprocess.run([sys.executable, "-I", "-S", "-c", program, script]).returncode == 0


def test_the_system_is_checked_before_qt_is_loaded():
    program = (
        "import sys; from voxelkeep_app import window_checks; from voxelkeep_app.cli.main import run; "
        "window_checks.has_display = lambda: False; sys.exit(run([]) != 1 or 'PySide6' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_neither_the_clients_nor_what_study_calls_import_torch():
    api = ast.parse(Path(voxelkeep.__file__).with_name("api.py").read_text("utf-8"))
    used = {f"voxelkeep.{ast.unparse(node)}" for node in ast.walk(api) if isinstance(node, ast.Attribute)}
    called = [name for name in used if name.rpartition(".")[0] in PACKAGES and "learning" not in name]
    clients = [module.name for module in pkgutil.walk_packages(voxelkeep_app.__path__, "voxelkeep_app.")]
    assert len(called) > 50 and len(clients) > 30
    program = "import pkgutil, sys; [*map(pkgutil.resolve_name, sys.argv[1:])]; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program, *called, *clients]).returncode == 0
