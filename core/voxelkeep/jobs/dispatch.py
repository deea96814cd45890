"""Runs lines of tasks: one after another in the worker, or side by side on several GPUs or on Slurm."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, NamedTuple

from voxelkeep.errors import JobFailed
from voxelkeep.jobs.client import start_module
from voxelkeep.jobs.context import JobContext
from voxelkeep.jobs.lease import StepAside
from voxelkeep.jobs.node import Nodes, Task
from voxelkeep.jobs.slurm import Slurm
from voxelkeep.learning.device import cuda_count
from voxelkeep.progress import Progress, Tick
from voxelkeep.tasks.loading import LastRead
from voxelkeep.tasks.running import run_task
from voxelkeep.tasks.specs import Result, Spec

# -- The GPUs of this computer, each with one process at a time.


def visible_gpus() -> list[str]:
    """Lists the GPUs that this process may use, as `CUDA_VISIBLE_DEVICES` names them."""
    count = cuda_count()
    if names := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return names.split(",")[:count]
    return [str(index) for index in range(count)]


class _Started(NamedTuple):
    gpu: str
    process: "subprocess.Popen[bytes]"
    output: IO[bytes]


def _require_running(started: _Started) -> None:
    """Raises `JobFailed`, with the process's output, if it has ended."""
    code = started.process.poll()
    if code is None:
        return
    started.output.seek(0)
    message = f"The process on GPU {started.gpu} ended with code {code}, most likely for lack of memory."
    raise JobFailed("gpu_process_died", message, log=started.output.read().decode(errors="replace"))


class Gpus:
    """Nodes that are processes on this computer, one on each GPU."""

    outlive_the_worker = False

    def __init__(self, gpus: list[str]) -> None:
        self._gpus = gpus
        self._started: dict[Task, _Started] = {}

    def start(self, tasks: list[Task]) -> None:
        """Does nothing: each task starts in `waiting`, once a GPU is free."""

    def waiting(self, task: Task) -> str:
        """Says why a task is not running, as `Nodes.waiting` does, and starts it if a GPU is free."""
        if started := self._started.get(task):
            _require_running(started)
            return ""
        gpu = self._free_gpu()
        if gpu is None:
            return "waiting for a GPU"
        self._start_on(gpu, task)
        return ""

    def _free_gpu(self) -> str | None:
        busy = {started.gpu for started in self._started.values() if started.process.poll() is None}
        return next((gpu for gpu in self._gpus if gpu not in busy), None)

    def _start_on(self, gpu: str, task: Task) -> None:
        arguments = ("voxelkeep.jobs.node", str(task.files.root), task.folder, str(os.getpid()))
        output = tempfile.TemporaryFile()  # noqa: SIM115 (closed in `leave`)
        process = start_module(arguments, output, CUDA_VISIBLE_DEVICES=gpu)
        self._started[task] = _Started(gpu, process, output)

    def leave(self) -> None:
        """Ends every process that was started."""
        for started in self._started.values():
            started.process.kill()
            started.process.wait()
            started.output.close()


# -- Runs lines of tasks: one after another in the worker, or side by side on several GPUs or on Slurm.


_POLL_SECONDS = 0.5

# Yields a spec with its progress. It is sent the result, or has the failure raised in it.
Steps = Generator[tuple[Spec, Progress], Result, None]


@dataclass(frozen=True)
class Lane:
    """Tasks that must run one after another. Different lanes may run side by side."""

    size: float  # decides its share of the progress bar
    steps: Callable[[Progress], Steps]


class _Work(NamedTuple):
    """What a lane asks to have run next."""

    spec: Spec
    progress: Progress


class _Posted(NamedTuple):
    """Work that has been handed to a node."""

    task: Task
    progress: Progress


class _News(NamedTuple):
    """What was last heard of a task that has not ended."""

    progress: Progress
    ticks: list[Tick]


def _first_work(steps: Steps) -> _Work | None:
    first = next(steps, None)
    return _Work(*first) if first else None


def _next_work(steps: Steps, get_result: Callable[[], Result]) -> _Work | None:
    """Hands a lane the result or the failure of its last task. Returns its next work, or None at its end."""
    try:
        try:
            result = get_result()
        except Exception as error:
            return _Work(*steps.throw(error))
        return _Work(*steps.send(result))
    except StopIteration:
        return None


def _run_here(context: JobContext, lanes: Sequence[Lane], progress: Progress) -> None:
    """Runs one lane after another, in the worker itself."""
    parts = progress.split(*(lane.size for lane in lanes))
    last_read = LastRead()
    files = context.store.files
    for lane, part in zip(lanes, parts, strict=True):
        steps = lane.steps(part)
        work = _first_work(steps)
        while work:
            run = partial(run_task, files, work.spec, context.device, work.progress, context.lease.warn, last_read)
            work = _next_work(steps, run)


def _result_or_raise(task: Task, failure: JobFailed) -> Result:
    """Gives a task's result if it has one after all.

    A node may have finished between the look at its files and the look at its state.
    """
    if outcome := task.outcome():
        return outcome.unwrap()
    raise failure


def _relay(news: list[_News]) -> None:
    """Passes on each task's latest tick. Only the last task's are all passed on, since a job shows one curve."""
    if not news:
        return
    *others, last = news
    for progress, ticks in others:
        progress.relay(ticks[-1])
    for tick in last.ticks:
        last.progress.relay(tick)


class _SideBySide:
    """Keeps one task of each lane out on the nodes. A lane is known by its index."""

    def __init__(self, context: JobContext, nodes: Nodes, lanes: Sequence[Lane], progress: Progress) -> None:
        self._lease = context.lease
        self._nodes = nodes
        self._progress = progress
        total = sum(lane.size for lane in lanes)
        self._shares = [lane.size / total for lane in lanes]
        self._fractions = [0.0] * len(lanes)
        self._steps: list[Steps] = []
        for index, lane in enumerate(lanes):
            lane_progress = Progress(partial(self._hear, index))
            self._steps.append(lane.steps(lane_progress))
        self._posted: dict[int, _Posted] = {}

    def _hear(self, lane: int, tick: Tick) -> None:
        """Turns one lane's progress into the whole job's."""
        self._fractions[lane] = max(self._fractions[lane], tick.fraction)
        done = sum(share * fraction for share, fraction in zip(self._shares, self._fractions, strict=True))
        message = tick.message
        if len(self._posted) > 1:
            message += f" (and {len(self._posted) - 1} more)"
        self._progress.relay(replace(tick, message=message, fraction=done))

    def _post(self, work_by_lane: dict[int, _Work | None]) -> None:
        """Hands work to the nodes, unless an earlier worker of this job has had it done."""
        tasks = []
        for lane, work in work_by_lane.items():
            if work:
                task = Task.post(self._lease.store.files, self._lease.job, work.spec)
                self._posted[lane] = _Posted(task, work.progress)
                tasks.append(task)
        self._nodes.start([task for task in tasks if task.outcome() is None])

    def _look(self) -> dict[int, Callable[[], Result]]:
        """Looks at every task, and passes on the progress of those that have not ended.

        Returns, for each lane whose task has ended, a function that gives the result or raises the failure.
        """
        ended: dict[int, Callable[[], Result]] = {}
        news: list[_News] = []  # Waiting tasks come first, so that a running one has the last word.
        for lane, (task, progress) in sorted(self._posted.items()):
            try:
                if outcome := task.outcome():
                    ended[lane] = outcome.unwrap
                    for warning in outcome.warnings:
                        self._lease.warn(warning)
                elif reason := self._nodes.waiting(task):
                    news.insert(0, _News(progress, [Tick(reason, 0)]))
                else:
                    news.append(_News(progress, task.ticks() or [Tick("starting", 0)]))
            except JobFailed as failure:
                ended[lane] = partial(_result_or_raise, task, failure)
        _relay(news)
        return ended

    def run(self) -> None:
        """Runs every lane to its end. Where the nodes go on without the worker, it lets other jobs by."""
        self._post({lane: _first_work(steps) for lane, steps in enumerate(self._steps)})
        while self._posted:
            if self._nodes.outlive_the_worker and self._lease.should_step_aside():
                raise StepAside
            ended = self._look()
            if not ended:
                time.sleep(_POLL_SECONDS)
            for lane in ended:
                del self._posted[lane]
            self._post({lane: _next_work(self._steps[lane], get_result) for lane, get_result in ended.items()})


def run_lanes(context: JobContext, lanes: Sequence[Lane], progress: Progress) -> None:
    """Runs lanes on Slurm if the study says so, else on several GPUs if that helps, else in the worker."""
    settings = context.store.settings()
    gpus = visible_gpus()
    nodes: Nodes
    if lanes and settings.cluster == "slurm":
        nodes = Slurm(context.lease, settings)
    elif len(lanes) > 1 and len(gpus) > 1:
        nodes = Gpus(gpus)
    else:
        _run_here(context, lanes, progress)
        return
    try:
        _SideBySide(context, nodes, lanes, progress).run()
    finally:
        nodes.leave()
