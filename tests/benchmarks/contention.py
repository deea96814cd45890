"""The CPU time of an update on a quiet computer, and while other programs keep every core busy."""

import os
import resource
import subprocess
import sys

from tests.benchmarks.measuring import print_row
from tests.benchmarks.simulated import NSD_VOXELS, Participant


def _update(participant):
    """Gives the seconds and the CPU seconds of a default update, in a process like a worker's."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    measured = participant.measure_session(2, ("linear", "mlp"))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return sum(each.seconds for each in measured.values()), cpu_seconds


def main(folder):
    participant = Participant(folder, NSD_VOXELS, 2, 1000)
    quiet = _update(participant)
    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(os.cpu_count())]
    try:
        busy = _update(participant)
    finally:
        for process in others:
            process.kill()
    print_row("computer", "time", "CPU time")
    print_row("quiet", *(f"{seconds:.1f} s" for seconds in quiet))
    print_row("busy", *(f"{seconds:.1f} s" for seconds in busy))
    print(f"\nThe ratio of the CPU times is {busy[1] / quiet[1]:.2f}.")
