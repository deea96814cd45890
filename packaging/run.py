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


def missing_packages() -> list[str]:
    def has_font(character: str) -> bool:
        return bool(shutil.which("fc-list") and subprocess.check_output(["fc-list", f":charset={ord(character):x}"]))

    fonts = [package for character, package in FONTS.items() if not has_font(character)]
    known = runpy.run_path(str(ROOT / "app/voxelkeep_app/system_libraries.py"))
    libraries: list[str] = known["missing_packages"](known["ALWAYS"] | known["FOR_X11"])
    return libraries + (["fontconfig", *fonts] if fonts else [])


def install_system_packages() -> None:
    if sys.platform != "linux" or not (missing := missing_packages()):
        return
    install = ["apt-get", "install", "--yes", "--no-install-recommends", *missing]
    if os.geteuid() == 0 and shutil.which("apt-get"):
        subprocess.run(["apt-get", "update"], check=True)
        subprocess.run(install, check=True)
    else:
        print(f"The window needs system packages. On Debian or Ubuntu:\n  sudo {' '.join(install)}", file=sys.stderr)


def install_python_packages() -> None:
    stamp, wanted = ENVIRONMENT / "installed", hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing into {ENVIRONMENT}. With PyTorch, this takes a few minutes once.", file=sys.stderr)
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
        subprocess.run(
            [SCRIPTS / "python", "-m", "pip", "install", "--quiet", "--editable", ".[test]"], cwd=ROOT, check=True
        )
        stamp.write_text(wanted)


def main(arguments: list[str]) -> int:
    install_system_packages()
    install_python_packages()
    if arguments[:1] == ["test"]:
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # The tests' tensors are small, so two processes do more.
        commands = [["pytest", "--numprocesses=2", "--dist=worksteal", *arguments[1:]]]
    elif arguments == ["lint"]:
        commands = [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]]
    else:
        return subprocess.call([SCRIPTS / "voxelkeep", *arguments])
    return max(abs(subprocess.call([SCRIPTS / tool, *rest], cwd=ROOT)) for tool, *rest in commands)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("Voxelkeep needs Python 3.11 or later.")
    try:
        sys.exit(main(sys.argv[1:]))
    except subprocess.CalledProcessError as error:
        sys.exit(f"Setting up failed: {error}")
