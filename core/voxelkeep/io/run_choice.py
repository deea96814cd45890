"""Chooses which of a session's time series are fitted, and says what becomes of every run. It opens no series.

A dataset's plan and the import itself both call `choose_runs`, so they cannot disagree.
"""

import filecmp
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from voxelkeep.errors import Fix, InputError
from voxelkeep.handover import SeriesChoice, SeriesOffer
from voxelkeep.io import bids
from voxelkeep.io.bids import RunKey, parse
from voxelkeep.io.files import is_fetched, not_fetched
from voxelkeep.io.fmriprep import is_in_own_space
from voxelkeep.text import counted, some

Fate = Literal["imported", "already there", "skipped", "held"]

_SMALLEST_TABLE_WITH_ROWS = 1000  # bytes. No header is that long.


def fate_in_words(fate: Fate) -> str:
    """Words a fate in a plan, which has not been carried out yet."""
    return "to import" if fate == "imported" else fate


class SeriesFiles(NamedTuple):
    """A session's time series, events and confounds."""

    bold: Sequence[Path]
    trials: Sequence[Path]
    confounds: Sequence[Path]


@dataclass(frozen=True)
class PlannedRun:
    """What becomes of one run, and why."""

    name: str  # such as task-view_run-01
    fate: Fate
    reason: str = ""
    is_incomplete: bool = False  # It was meant to be imported, but some of its files are missing.

    @property
    def fate_in_words(self) -> str:
        return fate_in_words(self.fate)

    def __str__(self) -> str:
        return f"{self.name} is {self.fate}. {self.reason}".strip()


@dataclass(frozen=True)
class ChosenRuns:
    """The files to fit and their space. `runs` is empty unless the files have BIDS names."""

    files: SeriesFiles
    space: str
    runs: list[PlannedRun] = field(default_factory=list)


# The tasks and the space


def _preferred(paths: Sequence[Path], is_better: Callable[[Path], bool]) -> list[Path]:
    return [path for path in paths if is_better(path)] or list(paths)


def _is_whole_signal(path: Path) -> bool:
    named = parse(path).entities
    return "echo" not in named and named.get("part", "mag") == "mag"


def _main_series(bold: Sequence[Path]) -> list[Path]:
    """Leaves out raw and further denoised series, single echoes and phases, if the main output is there."""
    return _preferred(_preferred(bold, lambda path: parse(path).is_preprocessed), _is_whole_signal)


def of_tasks(paths: Sequence[Path], tasks: Sequence[str]) -> list[Path]:
    """Keeps the files of `tasks`, and those that name none."""
    return [path for path in paths if not tasks or parse(path).task in (None, *tasks)]


def tasks_in(paths: Iterable[Path]) -> list[str]:
    return sorted({task for path in paths if (task := parse(path).task)})


def offer(bold: Sequence[Path], events: Sequence[Path]) -> SeriesOffer:
    """Lists the tasks that have both time series and events, the spaces that those are in, and their versions."""
    series = _main_series(bold)
    tasks = tasks_in(series)
    if tasks and events and all(parse(table).task for table in events):
        with_events = tasks_in(events)
        if set(tasks).isdisjoint(with_events):
            raise InputError(
                "task_mismatch",
                f"The time series are for task {some(tasks)}, but the events are for {some(with_events)}.",
            )
        tasks = [task for task in tasks if task in with_events]
    names = [parse(path) for path in of_tasks(series, tasks)]
    versions = {f"{key}-{name.entities.get(key, '')}" for name in names for key in ("acq", "rec")}
    kinds = Counter(version.partition("-")[0] for version in versions)
    differing = [version for version in sorted(versions) if kinds[version.partition("-")[0]] > 1]
    return SeriesOffer(tasks, sorted({name.space for name in names}), differing)


def _refuse_lesser_task(only: str, bold: Sequence[Path]) -> None:
    """Refuses to take the only complete task unasked if another has more runs. It is then probably a localiser."""
    runs = Counter(task for task, _ in {(parse(path).task, parse(path).run_key) for path in bold})
    if larger := sorted(task for task in runs if task and runs[task] > runs[only] and "rest" not in task.casefold()):
        raise InputError(
            "ambiguous_task",
            f"Task {some(larger)} has the most runs, but lacks events or preprocessed time series. Add the missing "
            f"files. If task {only} is the one that shows the images, choose it. The study remembers your choice.",
            Fix("tasks", only),
        )


def choose_tasks(
    offered: Sequence[str], bold: Sequence[Path], said: Sequence[str], remembered: Sequence[str]
) -> tuple[str, ...]:
    """Chooses the tasks: as given, else as remembered, else the only one. Otherwise it refuses."""
    if offered and (unknown := [task for task in said if task not in offered]):
        raise InputError(
            "unknown_task",
            f"Task {some(unknown)} has no time series with events. The available tasks are: {some(offered, 20)}.",
        )
    chosen = [task for task in offered if task in (said or remembered)]
    if chosen or not offered:
        return tuple(chosen)
    if remembered:
        raise InputError(
            "new_task",
            f"The study uses task {some(remembered)}, but these time series are for {some(offered, 20)}. If that task "
            "also shows the images, choose it.",
            Fix("tasks"),
        )
    if len(offered) > 1:
        raise InputError(
            "ambiguous_task",
            f"The time series are from several tasks: {some(offered, 20)}. Choose the tasks that show the images. The "
            "study remembers your choice.",
            Fix("tasks"),
        )
    _refuse_lesser_task(offered[0], bold)
    return tuple(offered)


def _spaces_called(offered: Sequence[str], wanted: str | None) -> list[str]:
    if wanted and wanted in offered:
        return [wanted]
    return [space for space in offered if wanted == space.partition(":")[0]]


def refuse_other_space(offered: Sequence[str], subject_space: str | None) -> None:
    """Refuses files of which none can be in the subject's space. A file that names no space may be."""
    if subject_space and not any(space == "native" or bids.is_same_space(space, subject_space) for space in offered):
        raise InputError(
            "other_space",
            f"These files are in the space {some(offered)}, but the subject's earlier sessions are in "
            f"{subject_space}, so their voxels do not correspond. Preprocess this session into {subject_space}.",
        )


def _choose_space(series: Sequence[Path], said: str | None, remembered: str | None, subject_space: str | None) -> str:
    example_of = {parse(path).space: path for path in series}
    offered = sorted(example_of)
    if said:
        if not (named := _spaces_called(offered, said)):
            raise InputError(
                "unknown_space",
                f"No time series is in the space {said}. The available spaces are: {some(offered, 20)}.",
            )
        offered = named
    else:
        offered = [space for space in offered if space == remembered or not is_in_own_space(example_of[space])]
    if not offered:
        raise InputError(
            "runs_in_own_space",
            f"{series[0].name} is in its run's own space, so it is not aligned with other runs or sessions. Run "
            "fMRIPrep with “--output-spaces T1w”, or with a template. If you have aligned the runs yourself, choose "
            "their space.",
            Fix("space", min(example_of)),
        )
    refuse_other_space(offered, subject_space)
    like_subjects = [space for space in offered if subject_space and bids.is_same_space(space, subject_space)]
    offered = like_subjects or offered
    offered = _spaces_called(offered, subject_space) or _spaces_called(offered, remembered) or offered
    if len(offered) > 1:
        raise InputError(
            "ambiguous_space",
            f"The time series are in several spaces: {some(offered, 20)}. Choose one. The study remembers your choice.",
            Fix("space"),
        )
    return offered[0]


def _refuse_several_scans(bold: Sequence[Path]) -> None:
    for entity, noun in (("sub", "subjects"), ("ses", "sessions")):
        named = sorted({parse(path).entities.get(entity, "") for path in bold} - {""})
        if len(named) > 1:
            raise InputError(
                "several_sessions",
                f"The time series are from several {noun}: {some(named)}. Import them as a whole dataset.",
            )


# The runs


def by_run(paths: Iterable[Path]) -> dict[RunKey, list[Path]]:
    """Groups files by their run. The two hemispheres of a surface are one run."""
    runs = defaultdict(list)
    for path in paths:
        runs[parse(path).run_key].append(path)
    return dict(runs)


def have_bids_names(bold: Sequence[Path]) -> bool:
    return all(parse(path).is_valid and parse(path).task for path in bold)


def are_bids_events(tables: Sequence[Path]) -> bool:
    return all(parse(path).is_valid and parse(path).suffix == "events" for path in tables)


def _has_no_rows(table: Path) -> bool:
    if not is_fetched(table) or table.stat().st_size >= _SMALLEST_TABLE_WITH_ROWS:
        return False
    return len(table.read_bytes().strip().splitlines()) < 2


def _are_same_events(first: Path | None, second: Path | None) -> bool:
    if first is None or second is None or first == second or not (is_fetched(first) and is_fetched(second)):
        return True
    return filecmp.cmp(first, second, shallow=False)


class _Runs:
    """A session's runs in the chosen tasks and space, from which those that cannot be fitted are taken out."""

    def __init__(self, series: Sequence[Path], tables: Sequence[Path]) -> None:
        self.kept = by_run(series)
        self.skipped: dict[RunKey, PlannedRun] = {}
        self._tables = tables if are_bids_events(tables) else ()
        self._events = {key: bids.events_of(paths[0], self._tables) for key, paths in self.kept.items()}

    def name(self, key: RunKey) -> str:
        return parse(self.kept[key][0]).run_name

    def skip(self, path: Path, reason: str, is_incomplete: bool = False) -> None:
        """Leaves out the run that a file belongs to."""
        name = parse(path)
        self.kept.pop(name.run_key, None)
        self.skipped.setdefault(name.run_key, PlannedRun(name.run_name, "skipped", reason, is_incomplete))

    def _choose_version(self, versions: list[RunKey], prefer: Sequence[str]) -> RunKey:
        """Chooses among the versions of one run: the preferred one, else the scanner's usual reconstruction."""
        versions = [key for key in versions if self._events[key]] or versions
        for entity, _, label in (text.partition("-") for text in prefer):
            versions = [key for key in versions if dict(key).get(entity, "") == bids.comparable(label)] or versions
        versions = [key for key in versions if "rec" not in dict(key)] or versions
        if len(versions) > 1:
            labels = sorted({parse(self.kept[key][0]).entities.get("rec", "") for key in versions})
            raise InputError(
                "ambiguous_version",
                f"{some(map(self.name, versions))} are versions of the same run. Choose one. The study remembers your "
                "choice.",
                *(Fix("prefer", f"rec-{label}") for label in labels),
            )
        return versions[0]

    def skip_other_versions(self, prefer: Sequence[str]) -> None:
        """Keeps one of the series that were made from the same acquisition, and so have the same events."""
        differing = {"rec", *(text.partition("-")[0] for text in prefer)}
        by_acquisition = defaultdict(list)
        for key in self.kept:
            by_acquisition[tuple(pair for pair in key if pair[0] not in differing)].append(key)
        for versions in by_acquisition.values():
            events = [self._events[key] for key in versions]
            if len(versions) > 1 and all(_are_same_events(events[0], other) for other in events):
                chosen = self._choose_version(versions, prefer)
                for key in versions:
                    if key != chosen:
                        self.skip(self.kept[key][0], f"The run is another version of {self.name(chosen)}.")

    def skip_lone_hemispheres(self) -> None:
        most = max(map(len, self.kept.values()))
        for paths in list(self.kept.values()):
            if len(paths) < most and "hemi" in parse(paths[0]).entities:
                self.skip(paths[0], "The run lacks one hemisphere.", is_incomplete=True)

    def skip_incomplete(self, every_series: Sequence[Path], space: str, is_certain: bool, is_folder: bool) -> bool:
        """Leaves out the runs that lack their events or their series.

        It returns False if the names do not say which table goes with which series. Unless it `is_certain` that they
        do, it refuses as many lone series as lone tables, since those may be the same runs under other numbers. Only
        files that were named one by one may count their runs from 0 on one side, and from 1 on the other.
        """
        if not self._tables:
            return False
        unused = [
            table for table in self._tables if not any(set(parse(table).run_key) <= set(key) for key in self._events)
        ]
        unprocessed = [table for table in unused if any(bids.events_of(path, [table]) for path in every_series)]
        lone_tables = [table for table in unused if table not in unprocessed]
        lone_series = [paths[0] for key, paths in self.kept.items() if self._events[key] is None]
        counts_from_zero = any(("run", "0") in parse(path).run_key for path in (*lone_series, *lone_tables))
        is_shifted = counts_from_zero and not is_folder and not is_certain
        if len(lone_series) == len(lone_tables) > 0 and (is_shifted or len(lone_series) == len(self.kept)):
            return False
        if len(lone_series) == len(lone_tables) > 0 and not is_certain:
            raise InputError(
                "run_mismatch",
                f"There are no events for {some(parse(path).run_name for path in lone_series)}, and no time series "
                f"for {some(parse(path).run_name for path in lone_tables)}. The events and the time series may number "
                "their runs differently. Choose to pair the files in the order given, or leave those runs out.",
                Fix("in_order", True),
                Fix("skip_incomplete_runs", True),
            )

        for path in lone_series:
            self.skip(path, "The run has no events.", is_incomplete=True)
        for table in unused:
            if table not in unprocessed:
                self.skip(table, "The run has events, but no time series.", is_incomplete=True)
        for key, (path, *_) in by_run(every_series).items():
            if key not in self._events and bids.events_of(path, self._tables):
                self.skip(
                    path, f"The run has events, but no preprocessed series in the space {space}.", is_incomplete=True
                )
        for key, own in self._events.items():
            if own and key in self.kept and _has_no_rows(own):
                self.skip(self.kept[key][0], "The run's events table has no rows.", is_incomplete=True)
        return True

    def confounds(self, confounds: Sequence[Path], may_skip: bool) -> list[Path]:
        """Picks the kept runs' confounds, if they are named like the series. All runs have them, or none."""
        own = by_run(confounds)
        if own.keys().isdisjoint([*self.kept, *self.skipped]):
            return list(confounds)
        lacking = [key for key in self.kept if key not in own]
        if len(lacking) == len(self.kept):
            return []
        if lacking and not may_skip:
            raise InputError(
                "run_mismatch",
                f"There are no confounds for {some(map(self.name, lacking))}, although the other runs have them. Add "
                "the missing files, or leave incomplete runs out.",
                Fix("skip_incomplete_runs", True),
            )
        for key in lacking:
            self.skip(self.kept[key][0], "The run has no confounds.", is_incomplete=True)
        return [path for key in self.kept for path in own[key]]

    def tables(self) -> list[Path]:
        """Lists the kept runs' events."""
        return list(dict.fromkeys(filter(None, map(self._events.get, self.kept))))


def _refuse_incomplete(incomplete: Sequence[PlannedRun], may_skip: bool) -> InputError:
    findings = some((f"{run.name} ({run.reason[0].lower()}{run.reason[1:-1]})" for run in incomplete), 8)
    if may_skip:
        return InputError("missing_events", f"No run has both a time series and events: {findings}.")
    return InputError(
        "run_mismatch",
        f"{counted(len(incomplete), 'run')} cannot be fitted: {findings}. Add the missing files, or leave "
        "incomplete runs out.",
        Fix("skip_incomplete_runs", True),
    )


def _plan_runs(
    files: SeriesFiles, chosen: ChosenRuns, choice: SeriesChoice, is_certain: bool, is_folder: bool
) -> ChosenRuns:
    """Narrows the files of the chosen tasks and space to the complete runs, and gives every run a fate."""
    runs = _Runs(chosen.files.bold, chosen.files.trials)
    runs.skip_other_versions(choice.prefer)
    runs.skip_lone_hemispheres()
    has_own_tables = runs.skip_incomplete(of_tasks(files.bold, choice.tasks), chosen.space, is_certain, is_folder)
    confounds = runs.confounds(chosen.files.confounds, choice.skip_incomplete_runs)
    may_skip = is_folder or choice.skip_incomplete_runs
    incomplete = [run for run in runs.skipped.values() if run.is_incomplete]
    if incomplete and not (may_skip and runs.kept):
        raise _refuse_incomplete(incomplete, may_skip)

    with_events = tasks_in(files.trials)
    for key, (path, *_) in by_run(files.bold).items():
        task = parse(path).task
        if key in runs.kept or task is None:
            continue
        if task in choice.tasks:
            runs.skip(path, f"The run has no preprocessed series in the space {chosen.space}.")
        else:
            runs.skip(path, f"Task {task} {'was not chosen' if task in with_events else 'has no events'}.")

    bold = [path for path in chosen.files.bold if parse(path).run_key in runs.kept]
    narrowed = SeriesFiles(bold, runs.tables() if has_own_tables else chosen.files.trials, confounds)
    imported = [PlannedRun(runs.name(key), "imported") for key in runs.kept]
    return ChosenRuns(narrowed, chosen.space, [*imported, *runs.skipped.values()])


def choose_runs(
    files: SeriesFiles, said: SeriesChoice, remembered: SeriesChoice, subject_space: str | None, is_folder: bool
) -> ChosenRuns:
    """Chooses the tasks, the space and the runs to fit. It refuses if that takes a choice, or a file is not fetched.

    A folder (`is_folder`) may hold incomplete runs, which are left out. Among files that were named one by one, such a
    run is more likely a mistake, so leaving it out takes a choice.
    """
    tasks = choose_tasks(offer(files.bold, files.trials).tasks, files.bold, said.tasks, remembered.tasks)
    series = of_tasks(_main_series(files.bold), tasks)
    space = _choose_space(series, said.space, remembered.space, subject_space)
    series = [path for path in series if parse(path).space == space]
    series = _preferred(series, lambda path: not path.name.endswith(".gii"))  # A CIFTI file has the surfaces too.
    _refuse_several_scans(series)
    if len({parse(path).entities.get("echo") for path in series} - {None}) > 1:
        message = f"{series[0].name} is one of several echoes. Combine them first, as fMRIPrep and tedana do."
        raise InputError("single_echoes", message)

    chosen = ChosenRuns(SeriesFiles(series, of_tasks(files.trials, tasks), of_tasks(files.confounds, tasks)), space)
    if have_bids_names(series):
        skips = said.skip_incomplete_runs or remembered.skip_incomplete_runs
        choice = SeriesChoice(tasks, space, said.prefer or remembered.prefer, skips)
        chosen = _plan_runs(files, chosen, choice, said.skip_incomplete_runs, is_folder)
    if missing := [path for paths in chosen.files for path in paths if not is_fetched(path)]:
        raise not_fetched(missing)
    return chosen
