"""Runs lines of tasks: one after another in the worker, or side by side on several GPUs or on Slurm."""

import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from voxelkeep.compute.context import JobContext
from voxelkeep.compute.gpus import Gpus, visible_gpus
from voxelkeep.compute.posting import Nodes, Task
from voxelkeep.compute.slurm import Slurm
from voxelkeep.errors import JobFailed
from voxelkeep.jobs.lease import StepAside
from voxelkeep.progress import Progress, Tick
from voxelkeep.tasks.running import run_task
from voxelkeep.tasks.specs import Result, Spec

_POLL_SECONDS = 0.5

# Yields a spec with its progress. It is sent the result, or has the failure raised in it.
Steps = Generator[tuple[Spec, Progress], Result, None]


@dataclass(frozen=True)
class Lane:
    size: float
    steps: Callable[[Progress], Steps]


def _advance(steps: Steps, result: Callable[[], Result]) -> tuple[Spec, Progress] | None:
    try:
        try:
            found = result()
        except Exception as error:
            return steps.throw(error)
        return steps.send(found)
    except StopIteration:
        return None


def _run_here(context: JobContext, lanes: Sequence[Lane], progress: Progress) -> None:
    total, done = sum(lane.size for lane in lanes), 0.0
    for lane in lanes:
        steps = lane.steps(progress.part(done / total, (done + lane.size) / total))
        work, done = next(steps, None), done + lane.size
        while work:
            work = _advance(steps, partial(run_task, context.store.files, work[0], context.device, work[1]))


class _SideBySide:
    def __init__(self, context: JobContext, nodes: Nodes, lanes: Sequence[Lane], progress: Progress) -> None:
        self._lease, self._nodes, self._progress = context.lease, nodes, progress
        self._shares = [lane.size / sum(each.size for each in lanes) for lane in lanes]
        self._fractions = [0.0] * len(lanes)
        self._steps = [lane.steps(Progress(partial(self._hear, index))) for index, lane in enumerate(lanes)]
        self._out: dict[int, tuple[Task, Progress]] = {}

    def _hear(self, lane: int, tick: Tick) -> None:
        self._fractions[lane] = max(self._fractions[lane], tick.fraction)
        done = sum(share * fraction for share, fraction in zip(self._shares, self._fractions, strict=True))
        others = f" (and {len(self._out) - 1} more)" * (len(self._out) > 1)
        self._progress.relay(replace(tick, message=tick.message + others, fraction=done))

    def _post(self, works: dict[int, tuple[Spec, Progress] | None]) -> None:
        posted = {
            lane: (Task.post(self._lease.store.files, self._lease.job, work[0]), work[1])
            for lane, work in works.items()
            if work
        }
        self._out |= posted
        self._nodes.start([task for task, _ in posted.values() if task.outcome() is None])

    def _look(self) -> dict[int, Callable[[], Result]]:
        """How the tasks that have ended did. The first one that runs has the last word on progress."""
        ended: dict[int, Callable[[], Result]] = {}
        heard: list[tuple[Progress, list[Tick]]] = []
        for lane, (task, progress) in sorted(self._out.items()):
            try:
                if outcome := task.outcome():
                    ended[lane] = outcome.unwrap
                elif why := self._nodes.waiting(task):
                    heard.insert(0, (progress, [Tick(why, 0)]))
                else:
                    heard.append((progress, task.ticks() or [Tick("starting", 0)]))
            except JobFailed as failure:
                ended[lane] = partial(_result_or, task, failure)
        for place, (progress, ticks) in enumerate(heard, 1):
            for tick in ticks if place == len(heard) else ticks[-1:]:
                progress.relay(tick)
        return ended

    def run(self) -> None:
        self._post({lane: next(steps, None) for lane, steps in enumerate(self._steps)})
        while self._out:
            if self._nodes.outlive_the_worker and self._lease.should_step_aside():
                raise StepAside
            if not (ended := self._look()):
                time.sleep(_POLL_SECONDS)
            for lane in ended:
                del self._out[lane]
            self._post({lane: _advance(self._steps[lane], result) for lane, result in ended.items()})


def _result_or(task: Task, failure: JobFailed) -> Result:
    """A node may have finished between the look at its files and the look at its state."""
    if outcome := task.outcome():
        return outcome.unwrap()
    raise failure


def run_lanes(context: JobContext, lanes: Sequence[Lane], progress: Progress) -> None:
    settings, gpus = context.store.settings(), visible_gpus(context.device)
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
