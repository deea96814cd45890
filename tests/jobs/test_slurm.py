import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.errors import refused

_HERE = Path(__file__).parent


def test_against_a_real_slurm(tmp_path):
    if not all(map(shutil.which, ("slurmctld", "munged", "ip"))) or os.geteuid() != 0:
        pytest.skip("needs root, Slurm, MUNGE and iproute2")
    if subprocess.run(["unshare", "--net", "--pid", "--fork", "--mount-proc", "true"]).returncode:
        pytest.skip("needs private namespaces")
    inside = [sys.executable, "-m", "pytest", "-x", "--tb=short", f"--basetemp={tmp_path}/in", _HERE / "on_slurm.py"]
    done = subprocess.run(["bash", _HERE / "with_slurm.sh", *inside], capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", ["gpu\nrm -rf ~", "gpu --wrap=x", "gpu\n", "$(x)"])
def test_a_studys_settings_cannot_put_commands_in_a_batch_script(study, name):
    with refused("invalid_argument", "slurm_partition"):
        study.configure(slurm_partition=name)


def test_without_slurm_the_update_says_so_and_the_study_is_as_it_was(learned, lab, monkeypatch):
    lab.add(learned, 5)
    learned.configure(cluster="slurm")
    monkeypatch.setenv("PATH", "")
    with refused("slurm_unavailable", "cluster to none"):
        learned.update()
    assert learned.status().subjects[0].pending == [5]
