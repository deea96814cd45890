"""All 40 sessions at NSD's size on a CUDA GPU, and the last step again on the CPU."""

import os

import torch

from tests.benchmarks.measuring import print_row
from tests.benchmarks.simulated import MODELS, nsd_sized
from voxelkeep.tasks.devices import this_device


def main(folder):
    if not torch.cuda.is_available():
        print("There is no CUDA GPU, so nothing was measured.")
        return
    participant = nsd_sized(folder)
    history = [{}]
    print(f"On {this_device().name}\n")
    for number in range(1, 41):
        history.append(participant.update(MODELS, number, number, history[-1], isolated=False))
    os.environ["VOXELKEEP_DEVICE"] = "cpu"
    on_cpu = participant.update(MODELS, 40, 40, history[39], isolated=False)
    del os.environ["VOXELKEEP_DEVICE"]
    print_row("model", "40 sessions", "top-1 on the GPU", "top-1 on the CPU")
    for name, last in history[40].items():
        seconds = sum(step[name].seconds for step in history[1:])
        print_row(name, f"{seconds:.0f} s", f"{last.score.top1.value:.1%}", f"{on_cpu[name].score.top1.value:.1%}")
