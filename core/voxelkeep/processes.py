"""How Voxelkeep starts its processes and threads, and whether they may use a GPU."""

import os
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MAX_THREADS = 8

# A variable that the user has set keeps its value.
WORKER_ENVIRONMENT = {
    # glibc reuses freed blocks of up to 256 MB and asks for huge pages, because page faults slow an update down.
    "MALLOC_MMAP_THRESHOLD_": str(2**28),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    # Otherwise each thread that has read a file keeps freed blocks that no other thread can reuse.
    "MALLOC_ARENA_MAX": "1",
    # An idle thread soon sleeps. By default it spins, and on a shared computer it takes the core from its partner.
    "GOMP_SPINCOUNT": "2000",
    "KMP_BLOCKTIME": "0",
    "OPENBLAS_THREAD_TIMEOUT": "16",
}


def why_kept_off_the_gpu() -> str:
    """Says why this process may not use a GPU, or returns "" if it may. Slurm does not always hide other jobs' GPUs."""
    if os.environ.get("VOXELKEEP_DEVICE") == "cpu":
        return "VOXELKEEP_DEVICE is cpu"
    if "SLURM_JOB_ID" in os.environ and not any(map(os.environ.get, ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"))):
        return "this Slurm job was given no GPU"
    return ""


def hide_forbidden_gpus() -> None:
    """Hides the GPUs from torch if this process may not use them. It must come before torch looks for any."""
    if why_kept_off_the_gpu():
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def start_module(
    arguments: Sequence[str], output: IO[bytes], stdin: int = subprocess.DEVNULL, **environment: str
) -> "subprocess.Popen[bytes]":
    """Starts a Python module in a detached process, so that it outlives the window or terminal."""
    return subprocess.Popen(
        # -P keeps the current folder, which may be someone else's study, off the import path.
        [sys.executable, "-P", "-m", *arguments],
        stdin=stdin,
        stdout=output,
        stderr=output,
        env={**WORKER_ENVIRONMENT, **os.environ, **environment},
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


def computed_ahead(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """Maps `function` over `items` in threads, while the caller works on earlier results.

    Unlike `Executor.map`, it stays only a few items ahead, so that large results do not pile up in memory.
    """
    threads = min(os.cpu_count() or 1, _MAX_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[_Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
