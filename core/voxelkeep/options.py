"""The keyword options that several of `Study`'s methods share, so that editors and notebooks can list and check them.

Each option's default and limits are with the request that it fills: `Handover`, `Settings`, `Comparison` or `Search`.
"""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, Literal, TypedDict

from voxelkeep.arguments import ArraysLike, Names, Numbers, PathLike, PathsLike
from voxelkeep.handover import Columns, TrCorrection


class MaskOptions(TypedDict, total=False):
    """Which of a mask's voxels to take."""

    labels: Names | None
    threshold: float | str | None
    resample_mask: bool


class BetasOptions(TypedDict, total=False):
    """Where the betas are in a file, if that cannot be recognised."""

    array: str | None
    layout: str | None


class MaskImageOptions(MaskOptions, BetasOptions, total=False):
    """How to read a mask, and the betas that it is drawn over."""


class SessionOptions(MaskOptions, BetasOptions, total=False):
    """How to read a session."""

    session_label: str | None
    bold: PathsLike
    mask: ArraysLike
    auto_mask: str | None
    confounds: PathsLike
    in_order: bool
    tasks: Names | None
    space: str | None
    prefer: Names | None
    skip_incomplete_runs: bool
    trim_events: bool
    repetition_time: float | None
    shift_events: float
    columns: Columns | Mapping[str, Any] | None
    scan_date: date | str | None
    notes: str
    skip_missing_images: bool
    replace: bool
    exclusions: str | None


class DatasetOptions(SessionOptions, total=False):
    """How to read every session of a dataset."""

    derivatives: PathLike | None


class ComparisonOptions(TypedDict, total=False):
    """What to compare."""

    experiment: str
    protocol: tuple[int, int] | str | None
    methods: Names | None
    seeds: int
    recipe: str | None
    changes: dict[str, Any]
    published_size: bool
    atlas: PathsLike
    labels: Names | None


class SearchOptions(BetasOptions, total=False):
    """What to search, and with which trials."""

    gallery: str | None
    model: str | None
    version: int | None
    session: int | None
    betas: ArraysLike
    trials: Numbers | None
    k: int
    candidates: int | None
    projector: bool
    classes: Names
    true_classes: PathLike | None
    class_column: str | None
    likeness: bool
    networks: Names


class SettingsOptions(TypedDict, total=False):
    """A study's settings."""

    encoder: str
    recipe: str
    clip: PathLike
    borrow: bool
    planned_sessions: int | None
    simulated: bool
    columns: Sequence[Columns]
    tasks: Names | None
    space: str | None
    prefer: Names
    skip_incomplete_runs: bool
    trim_events: bool
    repetition_times: Sequence[TrCorrection]
    auto_mask: str | None
    inbox: PathLike
    inbox_updates: bool
    inbox_reports: bool
    inbox_skips_missing_images: bool
    cluster: Literal["none", "slurm"]
    slurm_partition: str
    slurm_account: str
    slurm_gpus: int
    slurm_cpus: int
    slurm_memory_gb: int
    slurm_minutes: int


class SettingsChanges(SettingsOptions, total=False):
    """A study's settings, and where its stimuli are now."""

    images: PathLike
    test_images_listed: bool
    skipped_missing_images: bool
