"""Kills each operation, and fills the disk under it, at every step that writes: `python -m tests.faults`."""

import argparse
import gc
import multiprocessing
import os
import pkgutil
import random
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path

import torch
from sqlalchemy.orm import configure_mappers

import voxelkeep
from tests.faults import deciding, routine, upkeep
from tests.faults.injecting import Saboteur
from tests.support.brief_fits import fits
from tests.support.lab import Lab, write_tiny_clip
from voxelkeep.errors import explain_failure
from voxelkeep.jobs.launcher import Launcher
from voxelkeep.worker import work

FORK = multiprocessing.get_context("fork")
GROUP_OF = {operation: group for group in (routine, upkeep, deciding) for operation in group.OPERATIONS}


def in_child(function, kill_after=None):
    """The function's result, or None if the process was killed."""
    receiver, sender = FORK.Pipe(duplex=False)
    child = FORK.Process(target=lambda: sender.send(function()))
    child.start()
    sender.close()
    if not receiver.poll(kill_after):
        child.kill()
    try:
        result = receiver.recv()
    except EOFError:
        result = None
    child.join()
    assert child.exitcode in (0, -9), f"exit code {child.exitcode}"
    return result


def interrupted(operation, lab, path, fault, at):
    GROUP_OF[operation].enter(path)
    (saboteur := Saboteur(fault, at)).install()
    started = time.monotonic()
    try:
        operation(lab, path)
    except Exception as error:
        failure = explain_failure(error)
        if failure.code == "erasure_unfinished":  # It goes on to give its cause.
            cause = explain_failure(failure.__cause__)
            assert cause.message in failure.message
            failure = cause
        assert fault == "full" and failure.code == "disk_full", error
    return saboteur.steps, time.monotonic() - started


def recovered(operation, lab, path):
    """The state that the next command finds, and the outcome of doing the operation again."""
    group = GROUP_OF[operation]
    group.enter(path)
    return group.state(lab, path), group.recover(operation, lab, path)


def trial(lab, operation, fault, at):
    with tempfile.TemporaryDirectory() as folder:
        path = GROUP_OF[operation].lay_out(lab, Path(folder))
        step, delay = (sys.maxsize, at) if fault == "random kill" else (at, None)
        measured = fault and in_child(partial(interrupted, operation, lab, path, fault, step), delay)
        if delay and measured:  # It ended before the kill, so that one does not count.
            return trial(lab, operation, fault, delay * 0.7)
        return measured, *in_child(partial(recovered, operation, lab, path))


def prepare(root):
    lab = Lab(root, write_tiny_clip(root / "clip"), image_count=60, voxels=12, session_count=3, trials=36)
    routine.prepare(lab)
    deciding.prepare(lab)
    upkeep.prepare(lab)
    return lab


def try_faults(pool, lab, operation, sample):
    """Returns the number of faults that were tried."""
    _, old_state, _ = trial(lab, operation, None, None)
    (steps, seconds), new_state, expected = trial(lab, operation, "kill", sys.maxsize)
    assert old_state is None or old_state != new_state
    chance = random.Random(0)
    cases = [(fault, at) for fault in ("kill", "full") for at in range(1, steps + 1)]
    cases += [("random kill", chance.uniform(0, seconds)) for _ in range(50)]
    cases = chance.sample(cases, sample) if sample else cases
    killed = 0
    results = pool.map(partial(trial, lab, operation), *zip(*cases, strict=True))
    for case, (measured, state, outcome) in zip(cases, results, strict=True):
        assert state in (old_state, new_state), f"{operation.__name__} left a mixture after {case}"
        assert outcome == expected, f"{operation.__name__} differs after {case}"
        killed += case[0] == "random kill" and measured is None
    print(
        f"{operation.__name__}: {steps} write steps; recovered from {len(cases)} faults ({killed} random kills landed)",
        flush=True,
    )
    return len(cases)


def load_once():
    """Spares every child the imports."""
    modules = [module.name for module in pkgutil.walk_packages(voxelkeep.__path__, "voxelkeep.")]
    for name in ("h5py", "torch._dynamo", "alembic.command", *modules):
        if not name.endswith(("__main__", ".env")):
            import_module(name)
    configure_mappers()
    gc.freeze()


def main():
    operations = {operation.__name__: operation for operation in GROUP_OF}
    parser = argparse.ArgumentParser(prog="python -m tests.faults")
    parser.add_argument("--sample", type=int, help="try only this many of the faults, for each operation")
    parser.add_argument("--only", nargs="+", choices=operations, default=operations, help="try only these operations")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    load_once()
    Launcher._start = lambda launcher: work(launcher._store)  # The fault then hits the worker too.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(2, FORK) as pool, fits(brief=True):
        os.environ.update(VOXELKEEP_CACHE=f"{folder}/cache", VOXELKEEP_DEVICE="cpu")
        lab = in_child(partial(prepare, Path(folder)))
        total = sum(try_faults(pool, lab, operations[name], arguments.sample) for name in arguments.only)
    print(f"{total} faults in all")


if __name__ == "__main__":
    main()
