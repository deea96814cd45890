"""Runs a measurement in a process of its own, so that its peak memory is its own."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

import numpy as np

from tests.support.lab import start_worker_thread
from voxelkeep.jobs.launcher import Launcher
from voxelkeep.processes import WORKER_ENVIRONMENT


def _with_peak(function, *arguments):
    result = function(*arguments)
    # Unlike getrusage, this starts from zero in a new process.
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return result, int(peak.split()[1]) * 1024 / 1e9


def apart(function, *arguments):
    """The function's result, and the process's peak memory in GB. The process is started as a worker is."""
    with (
        patch.dict(os.environ, WORKER_ENVIRONMENT),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        return pool.submit(_with_peak, function, *arguments).result()


def worker_in_this_process():
    """A context in which jobs run in a thread, so that hundreds of small ones load torch once."""
    return patch.object(Launcher, "_start", start_worker_thread)


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def calibration_error(confidences, hits):
    """The expected calibration error of first places: the mean gap between confidence and hits, in ten equal bins."""
    bins = np.minimum(10 * np.asarray(confidences), 9).astype(int)
    return abs(np.bincount(bins, np.subtract(confidences, hits))).sum() / len(bins)
