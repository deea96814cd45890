"""BIDS names and the inheritance principle. bids2table parses the names, and the BIDS schema says what they mean.

Inheritance is worked out here. bids2table's own passes over a malformed sidecar in silence, and remembers a folder's
files for the life of the process, so a window that stays open would miss new ones.
"""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from voxelkeep.io.files import list_files

DESCRIPTION = "dataset_description.json"
_FOLDERS_UP_TO_A_DATASET = 4  # func, ses-, sub-, and the dataset's own
_PARTS_OF_ONE_RUN = ("echo", "part", "chunk")
_SPACE_MODIFIERS = ("cohort", "res", "den")
_TIME_SERIES = re.compile(r"(^|_)bold\.(nii|nii\.gz|dtseries\.nii|func\.gii|gii)$", re.IGNORECASE)
# The names that fMRIPrep gave its outputs before version 1.2, and those that it gives them now.
_OLDER_NAMES = {
    r"_bold(_space-[^_]+)?_variant-([^_]+)_preproc\.": r"\1_desc-\2_bold.",
    r"_bold(_space-[^_]+)?_preproc\.": r"\1_desc-preproc_bold.",
    r"_bold(_space-[^_]+)?_brainmask\.": r"\1_desc-brain_mask.",
    r"_bold(_space-[^_]+)?_label-aparcaseg_roi\.": r"\1_desc-aparcaseg_dseg.",
    r"_bold(_space-[^_.]+)\.([LR])\.func\.gii$": r"_hemi-\2\1_bold.func.gii",
    r"(_hemi-[LR])\.func\.gii$": r"\1_bold.func.gii",  # until version 20.1
    r"_bold_confounds\.": r"_desc-confounds_timeseries.",
}

RunKey = tuple[tuple[str, str], ...]  # the entities that tell one run from the others, with comparable values


@cache
def _schema_facts() -> tuple[tuple[str, ...], frozenset[str]]:
    from bidsschematools.schema import load_schema

    schema = load_schema()
    of_bold = schema.rules.files.raw.func.func.entities
    names = [schema.objects.entities[entity].name for entity in schema.rules.entities if entity in of_bold]
    return tuple(name for name in names if name not in _PARTS_OF_ONE_RUN), frozenset(schema.objects.datatypes)


def run_entities() -> tuple[str, ...]:
    """Lists the entities that identify a functional run, in the order of a file's name."""
    return _schema_facts()[0]


def datatypes() -> frozenset[str]:
    """Lists the names of the folders in which BIDS keeps each kind of data, such as func and anat."""
    return _schema_facts()[1]


def comparable(label: str) -> str:
    """Reduces a label to what identifies it. fMRIPrep has written run-01 as run-1."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", label.casefold())


def current_name(name: str) -> str:
    """Gives the name that a file would have in today's fMRIPrep."""
    if "_bold_" in name or ("_task-" in name and name.endswith(".func.gii")):
        for older, current in _OLDER_NAMES.items():
            name = re.sub(older, current, name)
    return name


class BidsName(NamedTuple):
    """The parts of a file's name."""

    entities: dict[str, str]
    suffix: str
    is_valid: bool  # It consists of entities and a suffix, and of nothing else.
    run_key: RunKey

    @property
    def task(self) -> str | None:
        return self.entities.get("task")

    @property
    def run_name(self) -> str:
        """Names the run within its session, as in task-view_run-01."""
        return "_".join(f"{key}-{self.entities[key]}" for key, _ in self.run_key if key not in ("sub", "ses"))

    @property
    def space(self) -> str:
        """Names the space as fMRIPrep's option does, such as MNI152NLin2009cAsym:res-2. Without one it is "native"."""
        modifiers = [f"{key}-{self.entities[key]}" for key in _SPACE_MODIFIERS if key in self.entities]
        return ":".join([self.entities.get("space", "native"), *modifiers])

    @property
    def is_preprocessed(self) -> bool:
        """Whether it is named as fMRIPrep's main output. Its surfaces have a space and no description."""
        description = self.entities.get("desc")
        return description == "preproc" or (description is None and "space" in self.entities)


@lru_cache(maxsize=2**17)
def parse_name(name: str) -> BidsName:
    from bids2table import parse_bids_entities  # It loads Arrow, which most sessions of betas do not need.

    name = current_name(name)
    entities = parse_bids_entities(name)
    suffix = entities.pop("suffix", "")
    entities.pop("ext", None)
    run_key = tuple((key, comparable(entities[key])) for key in run_entities() if key in entities)
    return BidsName(entities, suffix, is_valid=name.count("_") == len(entities), run_key=run_key)


def parse(path: Path) -> BidsName:
    return parse_name(path.name)


def has_series_name(name: str) -> bool:
    """Says whether a name ends as that of a BIDS time series does."""
    return bool(_TIME_SERIES.search(current_name(name)))


def is_events_name(name: str) -> bool:
    return name == "events.tsv" or name.endswith("_events.tsv")


def is_same_space(first: str, second: str) -> bool:
    """Compares two spaces' templates and cohorts. Their resolutions are told apart by the data's geometry."""
    templates = {re.sub(r":(res|den)-[^:]+|(?<=fsaverage)\d", "", space).casefold() for space in (first, second)}
    return len(templates) == 1


# The inheritance principle


def dataset_root(folder: Path) -> Path | None:
    """Finds the top of the BIDS dataset that a folder of files is in, if it is in one."""
    nearby = (folder, *folder.parents[: _FOLDERS_UP_TO_A_DATASET - 1])
    return next((place for place in nearby if os.path.lexists(place / DESCRIPTION)), None)


def folders_down_to(folder: Path) -> list[Path]:
    """Lists the folders whose files a file in `folder` inherits, from its dataset's top down to `folder`."""
    root = dataset_root(folder) or folder
    return [place for place in (*reversed(folder.parents), folder) if place.is_relative_to(root)]


def folders_of_run(root: Path, series: Path) -> list[Path]:
    """Lists the folders from which a series' run inherits in another dataset, such as the raw one, from the top."""
    named = parse(series).entities
    folders = [root]
    for step in (*(f"{key}-{named[key]}" for key in ("sub", "ses") if key in named), "func"):
        folders.append(folders[-1] / step)
    return folders


def applicable(candidates: Iterable[Path], path: Path) -> list[Path]:
    """Picks the files that apply to the run of `path`, and orders them from the most general to the most specific."""
    own = set(parse(path).run_key)
    fitting = [each for each in candidates if (name := parse(each)).is_valid and own.issuperset(name.run_key)]
    return sorted(fitting, key=lambda each: (len(each.parts), len(parse(each).entities)))


def events_of(series: Path, tables: Sequence[Path]) -> Path | None:
    """Finds a series' own events, or else those that it inherits. Only the nearest table counts."""
    of_magnitude = [each for each in applicable(tables, series) if parse(each).entities.get("part", "mag") == "mag"]
    return next(reversed(of_magnitude), None)


def _sidecars_in(folders: Iterable[Path]) -> list[Path]:
    return [folder / name for folder in folders for name in list_files(folder) if name.endswith("bold.json")]


def sidecars_of(series: Path) -> list[Path]:
    """Lists the JSON files that describe a time series in its own dataset, the most general first."""
    own = parse(series).entities.items()
    candidates = applicable(_sidecars_in(folders_down_to(series.parent)), series)
    sidecars = [each for each in candidates if all(pair in own for pair in _derived_entities(each))]
    namesake = series.with_name(series.name.removesuffix(".gz")).with_suffix(".json")
    return [*sidecars, namesake] if os.path.lexists(namesake) and namesake not in sidecars else sidecars


def _derived_entities(path: Path) -> list[tuple[str, str]]:
    """Lists the entities that tell one run's files apart, such as the space."""
    return [(key, value) for key, value in parse(path).entities.items() if key not in run_entities()]


def raw_sidecars_of(series: Path, events: Path) -> list[Path]:
    """Lists the JSON files of the raw run behind a preprocessed series. They are in the dataset of its `events`."""
    root = dataset_root(events.parent)
    folders = folders_of_run(root, series) if root else [events.parent]
    return [each for each in applicable(_sidecars_in(folders), series) if not parse(each).is_preprocessed]
