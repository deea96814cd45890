"""Decides where a job's tasks run: in the worker, or side by side on several GPUs or on Slurm.

A job passes its chains of tasks to `run_chains`. A chain is a function that calls `TaskRunner.run` for each task.
"""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import IO, NamedTuple, Protocol

from voxelkeep.errors import Cancelled, JobFailed
from voxelkeep.jobs.context import JobContext
from voxelkeep.jobs.lease import Preempted
from voxelkeep.jobs.node import Outcome, Task
from voxelkeep.jobs.slurm import Slurm
from voxelkeep.learning.device import cuda_count
from voxelkeep.processes import start_module
from voxelkeep.progress import Progress, Tick
from voxelkeep.tasks.loading import SessionCache
from voxelkeep.tasks.running import run_task
from voxelkeep.tasks.specs import Result, Spec

_POLL_SECONDS = 0.5


class TaskRunner:
    """Runs tasks in the worker's own process. On several GPUs or on Slurm, a chain gets a `_ChainThread` instead."""

    def __init__(self, context: JobContext) -> None:
        self.context = context
        self._cache = SessionCache()

    def run(self, spec: Spec, progress: Progress) -> Result:
        """Runs one task to its end, and returns its result or raises its error."""
        context = self.context
        return run_task(context.store.files, spec, context.device, progress, context.lease.warn, self._cache)


class TaskChain(NamedTuple):
    """Tasks that must run one after another. Different chains may run side by side."""

    size: float  # decides its share of the progress bar
    run: Callable[[TaskRunner, Progress], None]


def run_chains(context: JobContext, chains: Sequence[TaskChain], progress: Progress) -> None:
    """Runs chains on Slurm if the study says so, else on several GPUs if that helps, else in the worker."""
    settings = context.store.settings()
    gpus = visible_gpus()
    if chains and settings.cluster == "slurm":
        _Dispatcher(context, Slurm(context.lease, settings), chains, progress).run()
    elif len(chains) > 1 and len(gpus) > 1:
        with closing(_LocalGpus(gpus)) as nodes:
            _Dispatcher(context, nodes, chains, progress).run()
    else:
        runner = TaskRunner(context)
        parts = progress.split(*(chain.size for chain in chains))
        for chain, part in zip(chains, parts, strict=True):
            chain.run(runner, part)


def visible_gpus() -> list[str]:
    """Lists the GPUs that this process may use, as `CUDA_VISIBLE_DEVICES` names them."""
    count = cuda_count()
    if names := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return names.split(",")[:count]
    return [str(index) for index in range(count)]


class _Nodes(Protocol):
    """Processes outside the worker that run tasks."""

    outlives_worker: bool

    def start(self, tasks: list[Task]) -> None: ...

    def poll(self, task: Task) -> str:
        """Says why a task is not running, or nothing while it is. Raises `JobFailed` once its process has ended."""


class _GpuProcess(NamedTuple):
    gpu: str
    process: "subprocess.Popen[bytes]"
    output: IO[bytes]


class _LocalGpus:
    """Runs each task in a process on this computer, with one process on a GPU at a time."""

    outlives_worker = False

    def __init__(self, gpus: list[str]) -> None:
        self._gpus = gpus
        self._started: dict[Task, _GpuProcess] = {}

    def start(self, tasks: list[Task]) -> None:
        """Does nothing, because `poll` starts each task once a GPU is free."""

    def poll(self, task: Task) -> str:
        if task not in self._started:
            return self._start_on_free_gpu(task)
        gpu, process, output = self._started[task]
        if process.poll() is None:
            return ""
        output.seek(0)
        message = f"The process on GPU {gpu} ended with code {process.returncode}, most likely for lack of memory."
        raise JobFailed("gpu_process_died", message, log=output.read().decode(errors="replace"))

    def _start_on_free_gpu(self, task: Task) -> str:
        busy = {started.gpu for started in self._started.values() if started.process.poll() is None}
        gpu = next((gpu for gpu in self._gpus if gpu not in busy), None)
        if gpu is None:
            return "waiting for a GPU"
        arguments = ("voxelkeep.jobs.node", str(task.files.root), task.folder, str(os.getpid()))
        output = tempfile.TemporaryFile()  # noqa: SIM115 (closed in `close`)
        self._started[task] = _GpuProcess(gpu, start_module(arguments, output, CUDA_VISIBLE_DEVICES=gpu), output)
        return ""

    def close(self) -> None:
        for _, process, output in self._started.values():
            process.kill()
            process.wait()
            output.close()


class _ChainThread(TaskRunner):
    """Runs one chain in a thread, so that `run` can block while a node works on the task.

    The thread runs only while the dispatcher waits for it in `start` or `resume`. Two chains therefore never use the
    database, CLIP or the device at the same time.
    """

    def __init__(self, context: JobContext, chain: TaskChain, progress: Progress) -> None:
        super().__init__(context)
        self.task: Task | None = None  # that the chain is waiting for
        self.task_progress = progress
        self._thread = threading.Thread(target=self._run_chain, args=(chain, progress), name="chain", daemon=True)
        self._to_chain = SimpleQueue[Outcome | Exception]()
        self._to_dispatcher = SimpleQueue[BaseException | None]()

    def run(self, spec: Spec, progress: Progress) -> Result:
        lease = self.context.lease
        self.task = Task.create(lease.store.files, lease.job, spec)
        self.task_progress = progress
        self._to_dispatcher.put(None)
        outcome = self._to_chain.get()
        self.task = None
        if isinstance(outcome, Exception):
            raise outcome
        for warning in outcome.warnings:
            lease.warn(warning)
        return outcome.unwrap()

    def _run_chain(self, chain: TaskChain, progress: Progress) -> None:
        try:
            chain.run(self, progress)
        except BaseException as error:
            self._to_dispatcher.put(error)
        else:
            self._to_dispatcher.put(None)

    def _wait(self) -> None:
        """Waits until the chain has reached its next task or its end. An error that ended it is raised here."""
        if error := self._to_dispatcher.get():
            raise error

    def start(self) -> None:
        self._thread.start()
        self._wait()

    def resume(self, outcome: Outcome | Exception) -> None:
        self._to_chain.put(outcome)
        self._wait()


class _Dispatcher:
    """Keeps one task of each chain running on the nodes, and sums the chains' progress."""

    def __init__(self, context: JobContext, nodes: _Nodes, chains: Sequence[TaskChain], progress: Progress) -> None:
        self._lease = context.lease
        self._nodes = nodes
        self._progress = progress
        self._sizes = [chain.size for chain in chains]
        self._done = [0.0] * len(chains)  # in the units of the sizes
        self._threads = [
            _ChainThread(context, chain, Progress(partial(self._report, index))) for index, chain in enumerate(chains)
        ]

    def run(self) -> None:
        """Runs every chain to its end. If the nodes go on without the worker, a more urgent job preempts this one."""
        try:
            for thread in self._threads:
                thread.start()
            self._start_tasks(self._threads)
            while self._open_tasks():
                if self._nodes.outlives_worker and self._lease.is_preempted():
                    raise Preempted
                outcomes = self._poll()
                if not outcomes:
                    time.sleep(_POLL_SECONDS)
                for thread, outcome in outcomes.items():
                    thread.resume(outcome)
                self._start_tasks(list(outcomes))
        finally:
            for thread in self._open_tasks():  # This ends the threads. Their tasks on Slurm go on.
                with suppress(Cancelled):
                    thread.resume(Cancelled())

    def _open_tasks(self) -> dict[_ChainThread, Task]:
        return {thread: thread.task for thread in self._threads if thread.task}

    def _start_tasks(self, threads: Sequence[_ChainThread]) -> None:
        """Starts the threads' tasks together, except those that were finished for an earlier worker of this job."""
        self._nodes.start([thread.task for thread in threads if thread.task and thread.task.outcome() is None])

    def _poll(self) -> dict[_ChainThread, Outcome | JobFailed]:
        """Returns the outcomes of the tasks that have ended, and reports the progress of the others."""
        outcomes: dict[_ChainThread, Outcome | JobFailed] = {}
        reports: list[tuple[Progress, list[Tick]]] = []  # Waiting tasks come first, so that a running one is shown.
        for thread, task in self._open_tasks().items():
            try:
                if outcome := task.outcome():
                    outcomes[thread] = outcome
                elif reason := self._nodes.poll(task):
                    reports.insert(0, (thread.task_progress, [Tick(reason, 0)]))
                else:
                    reports.append((thread.task_progress, task.ticks() or [Tick("starting", 0)]))
            except JobFailed as failure:
                outcomes[thread] = task.outcome() or failure  # The node may have finished since its files were read.

        for number, (progress, ticks) in enumerate(reports, 1):
            # A job shows one training curve, so only the last task reports all its epochs.
            for tick in ticks if number == len(reports) else ticks[-1:]:
                progress.relay(tick)
        return outcomes

    def _report(self, chain: int, tick: Tick) -> None:
        """Turns the progress of one chain, given by its index, into that of the whole job."""
        self._done[chain] = max(self._done[chain], tick.fraction * self._sizes[chain])
        others = len(self._open_tasks()) - 1
        message = f"{tick.message} (and {others} more)" if others > 0 else tick.message
        self._progress.relay(replace(tick, message=message, fraction=sum(self._done) / sum(self._sizes)))
