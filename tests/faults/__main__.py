import argparse
import multiprocessing
import os
import random
import shutil
import sqlite3
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import torch
import torch._dynamo  # AdamW would import it anew in every child.

import voxelkeep.jobs.handlers.updating
import voxelkeep.report.writing  # noqa: F401
from tests.faults.injecting import Saboteur
from tests.lab import Lab, fingerprint, write_tiny_clip
from tests.store.future_format import future_format
from voxelkeep import Study
from voxelkeep.errors import InputError, explain_failure
from voxelkeep.jobs.launcher import Launcher
from voxelkeep.jobs.worker import work
from voxelkeep.store import database

FORK = multiprocessing.get_context("fork")


def add(lab, path):
    try:
        lab.add(Study(path), 3)
    except InputError as error:  # It was interrupted after its commit.
        assert "already has a session 3" in str(error)


def update(lab, path):
    Study(path).update()


def report(lab, path):
    Study(path).report("s1", 1, path.parent / "out/report.html")


def migration(lab, path):
    vars(database).update(lab.future)
    Study(path)


OPERATIONS = (add, update, report, migration)


def outcome(path):
    """Everything that an undisturbed run and a recovered one must share."""
    study = Study(path)
    assert study.verify() == []
    study.jobs.wait(study.start_update("s1", "linear"))  # Any next update clears leftovers.
    timings = {"models": {"__all__": {"versions": {"__all__": {"created"}}}}}
    files = {name: digest for name, digest in fingerprint(path).items() if name.startswith(("subjects", "targets"))}
    assert not list(path.rglob("*.partial*"))
    with closing(sqlite3.connect(path / database.DATABASE)) as connection:
        schema = connection.execute("SELECT name, sql FROM sqlite_master ORDER BY name").fetchall()
    tables = {name: digest for name, digest in fingerprint(path.parent / "out").items() if name.endswith(".csv")}
    page = [page.read_text().count("<img") for page in path.parent.glob("out/*.html")]
    return study.status().model_dump(exclude={"subjects": {"__all__": timings}}), files, schema, tables, page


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
    (saboteur := Saboteur(fault, at)).install()
    started = time.monotonic()
    try:
        operation(lab, path)
    except Exception as error:
        assert fault == "full" and "disk is full" in explain_failure(error), error
    return saboteur.steps, time.monotonic() - started


def recovered(operation, lab, path):
    if operation is migration:
        vars(database).update(lab.future)
    assert Study(path).verify() == []
    operation(lab, path)
    return outcome(path)


def trial(lab, operation, fault, at):
    with tempfile.TemporaryDirectory() as folder:
        path = shutil.copytree(lab.root / "template", Path(folder, "study"))
        step, delay = (sys.maxsize, at) if fault == "random kill" else (at, None)
        measured = in_child(partial(interrupted, operation, lab, path, fault, step), delay)
        if delay and measured:  # It ended before the kill, so that one does not count.
            return trial(lab, operation, fault, delay * 0.7)
        return measured, in_child(partial(recovered, operation, lab, path))


def prepare(root):
    lab = Lab(root, write_tiny_clip(root / "clip"), image_count=60, voxels=12, session_count=3, trials=36)
    lab.future = future_format(root / "migrations")
    warm = lab.study(root / "warm")  # Fills the user's cache, so that no child has to load CLIP.
    lab.add(warm, 1, 2, 3)
    warm.update()
    study = lab.study(root / "template")
    lab.add(study, 1)
    study.update()
    lab.add(study, 2)
    return lab


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults")
    parser.add_argument("--sample", type=int, help="try only this many of the faults, for each operation")
    sample, chance = parser.parse_args().sample, random.Random(0)
    torch.set_num_threads(1)
    Launcher._start = lambda launcher: work(launcher._store)  # The fault then hits the worker too.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(2, FORK) as pool:
        os.environ.update(VOXELKEEP_CACHE=f"{folder}/cache", VOXELKEEP_DEVICE="cpu")
        lab = in_child(partial(prepare, Path(folder)))
        for operation in OPERATIONS:
            (steps, seconds), expected = trial(lab, operation, "kill", sys.maxsize)
            cases = [(fault, at) for fault in ("kill", "full") for at in range(1, steps + 1)]
            cases += [("random kill", chance.uniform(0, seconds)) for _ in range(50)]
            cases = chance.sample(cases, sample) if sample else cases
            killed = 0
            for case, (measured, found) in zip(
                cases, pool.map(partial(trial, lab, operation), *zip(*cases, strict=True)), strict=True
            ):
                assert found == expected, f"{operation.__name__} differs after {case}"
                killed += case[0] == "random kill" and measured is None
            print(
                f"{operation.__name__}: {steps} write steps; recovered from {len(cases)} faults ({killed} "
                "random kills landed)",
                flush=True,
            )


if __name__ == "__main__":
    main()
