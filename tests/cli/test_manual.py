import re
import shutil
from pathlib import Path

from voxelkeep_app.cli.main import app

_COMMANDS = (Path(__file__).parents[2] / "docs/commands.md").read_text("utf-8")


def test_the_manual_lists_every_command():
    names = {command.name for command in app.registered_commands} - {"open"}
    assert {name for name in names if f"`{name}" not in _COMMANDS} == set()


def test_the_python_example_runs(lab, tmp_path, monkeypatch):
    few = type(lab)(tmp_path / "few", lab.clip, image_count=40, voxels=12, session_count=1, trials=60)
    monkeypatch.chdir(tmp_path)
    for source, name in ((few.images, "stimuli"), (few.betas(1), "betas.npy"), (few.table(1), "trials.csv")):
        shutil.move(source, name)
    exec(re.search(r"```python\n(.*?)```", _COMMANDS, re.DOTALL)[1], {})
    assert (tmp_path / "session1.pdf").read_bytes().startswith(b"%PDF")
