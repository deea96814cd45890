"""Sets up a fresh clone, then runs something in it. Needs only Python 3.11 or later.

python packaging/run.py demo     any voxelkeep command
python packaging/run.py test     the tests; further arguments go to pytest
python packaging/run.py lint     ruff, mypy and import-linter
"""

import hashlib
import os
import runpy
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
SCRIPTS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")

# By a character that each has. The window and the PDF draw with the system's fonts.
FONTS = {"A": "fonts-dejavu-core", "中": "fonts-droid-fallback"}


def _has_font(character: str) -> bool:
    if not shutil.which("fc-list"):
        return False
    fonts = subprocess.check_output(["fc-list", f":charset={ord(character):x}"])
    return bool(fonts)


def missing_packages() -> list[str]:
    """Lists the Debian packages of the libraries and fonts that this computer lacks."""
    fonts = [package for character, package in FONTS.items() if not _has_font(character)]

    # It is run by its path, since Voxelkeep may not be installed yet.
    system_libraries = runpy.run_path(str(ROOT / "app/voxelkeep_app/system_libraries.py"))
    libraries = system_libraries["ALWAYS"] | system_libraries["FOR_X11"]
    packages: list[str] = system_libraries["missing_packages"](libraries)
    if fonts:
        packages += ["fontconfig", *fonts]
    return packages


def install_system_packages() -> None:
    """Installs what the window needs on Linux. Without root or apt-get, it prints the command instead."""
    if sys.platform != "linux":
        return
    missing = missing_packages()
    if not missing:
        return

    install = ["apt-get", "install", "--yes", "--no-install-recommends", *missing]
    if os.geteuid() == 0 and shutil.which("apt-get"):
        subprocess.run(["apt-get", "update"], check=True)
        subprocess.run(install, check=True)
    else:
        print(f"The window needs system packages. On Debian or Ubuntu:\n  sudo {' '.join(install)}", file=sys.stderr)


def install_python_packages() -> None:
    """Installs Voxelkeep and its test tools into .venv, unless that was done for the present pyproject.toml."""
    stamp = ENVIRONMENT / "installed"
    project_hash = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == project_hash:
        return

    print(f"Installing into {ENVIRONMENT}. With PyTorch, this takes a few minutes once.", file=sys.stderr)
    venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    subprocess.run(
        [SCRIPTS / "python", "-m", "pip", "install", "--quiet", "--editable", ".[test]"], cwd=ROOT, check=True
    )
    stamp.write_text(project_hash)


def run_tools(commands: list[list[str]]) -> int:
    """Runs every command from .venv, even after one fails. Returns the worst exit code."""
    worst = 0
    for tool, *arguments in commands:
        code = subprocess.call([SCRIPTS / tool, *arguments], cwd=ROOT)
        worst = max(worst, abs(code))  # A tool that a signal ended has a negative code.
    return worst


def main(arguments: list[str]) -> int:
    """Installs what is missing, then runs the tests, the linters or a voxelkeep command. Returns the exit code."""
    install_system_packages()
    install_python_packages()
    if arguments[:1] == ["test"]:
        # The tests run their jobs in threads, which gain from a worker's settings.
        settings = runpy.run_path(str(ROOT / "core/voxelkeep/processes.py"))["WORKER_ENVIRONMENT"]
        settings["OMP_NUM_THREADS"] = "1"  # Their tensors are small, so processes do more than threads.
        os.environ.update(settings | dict(os.environ))
        compile_once = ["python", "-m", "compileall", "-q", "core", "app"]  # The tests start many processes.
        return run_tools([compile_once, ["pytest", "--numprocesses=3", "--dist=worksteal", *arguments[1:]]])
    if arguments == ["lint"]:
        return run_tools([["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]])
    return subprocess.call([SCRIPTS / "voxelkeep", *arguments])


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("Voxelkeep needs Python 3.11 or later.")
    try:
        sys.exit(main(sys.argv[1:]))
    except subprocess.CalledProcessError as error:
        sys.exit(f"Setting up failed: {error}")
