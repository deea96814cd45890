"""A year of sessions at NSD's size on a CUDA GPU, and its last step again on the CPU."""

import os
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

from tests.benchmarks.measuring import apart, print_row
from tests.benchmarks.simulated import MODELS, TRIALS, nsd_sized
from tests.support.lab import write_tiny_clip
from voxelkeep.learning.device import choose_device, cpu
from voxelkeep.tasks.loading import SessionCache
from voxelkeep.tasks.warming import warm_up
from voxelkeep.vision.clip import Clip

_SESSIONS = 40


def _step_by_step(participant):
    """Learns a session a step, as one job does. Gives each step's versions."""
    session_cache = SessionCache()
    steps = []
    for number in range(1, _SESSIONS + 1):
        parents = steps[-1] if steps else None
        steps.append(participant.update(MODELS, number, number, parents, isolated=False, session_cache=session_cache))
    return steps


def _print_times(what, *steps):
    seconds = [sum(step[name].seconds for step in steps) for name in MODELS]
    scores = [steps[-1][name].score.top1.value for name in MODELS]
    print_row(what, *(f"{each:.1f} s" for each in seconds), " / ".join(f"{each:.1%}" for each in scores))


def _print_clips_times():
    """Embeds a session's pictures with a network of ViT-B/32's shape. Its weights are random, which takes as long."""
    random = np.random.default_rng(0)
    batch = [Image.fromarray(random.integers(256, size=(425, 425, 3), dtype=np.uint8)) for _ in range(30)]
    with tempfile.TemporaryDirectory() as scratch:
        source = write_tiny_clip(Path(scratch) / "clip", image_size=224, layers=12, width=768, patch_size=32)
        for device, bfloat16 in ((choose_device(), False), (cpu(), False), (cpu(), cpu().bfloat16)):
            clip = Clip(source, device.torch, bfloat16)
            clip.targets(batch)
            started = time.perf_counter()
            for _ in range(TRIALS // len(batch)):
                clip.targets(batch)
            precision = "bfloat16" if bfloat16 else "float32"
            print(f"CLIP, {TRIALS} images on {device.name}, in {precision}: {time.perf_counter() - started:.1f} s")


def _after_warming_up(participant, parents):
    warm_up(opens_device=True)
    return participant.update(MODELS, _SESSIONS, _SESSIONS, parents, isolated=False)


def main(folder):
    if not torch.cuda.is_available():
        print("There is no CUDA GPU, so nothing was measured.")
        return
    participant = nsd_sized(folder)
    print(f"On {choose_device().name}, with torch {torch.__version__} and the {cpu().name}\n")
    print_row("what", *MODELS, "top-1")

    steps = _step_by_step(participant)
    _print_times("40 sessions, a step each", *steps)
    print(f"Peak on the GPU: {torch.cuda.max_memory_allocated() / 1e9:.1f} GB")
    _print_times("40 sessions together", participant.update(MODELS, 1, _SESSIONS, isolated=False))
    _print_times("session 40, in a new process", participant.update(MODELS, _SESSIONS, _SESSIONS, steps[-2]))
    with patch.dict(os.environ, VOXELKEEP_DEVICE="cpu"):
        _print_times("the same on the CPU", participant.update(MODELS, _SESSIONS, _SESSIONS, steps[-2]))
    warm, _ = apart(_after_warming_up, participant, steps[-2])
    _print_times("session 40, in a warm worker", warm)
    _print_clips_times()
