"""Turns a handover's folders and choices into the very files that are read, and finds a new subject's mask."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from voxelkeep.errors import Fix, InputError
from voxelkeep.handover import Choices, Handover, SeriesOffer
from voxelkeep.io import bids
from voxelkeep.io.file_roles import betas_in, sort_files, visible_files
from voxelkeep.io.files import list_files
from voxelkeep.io.fmriprep import brain_mask_of, parcellation_of
from voxelkeep.io.masks import VISUAL_CORTEX
from voxelkeep.io.run_choice import SeriesFiles, choose_runs, have_bids_names, offer, refuse_other_space

_ROLE_NAMES = {"bold": "time series", "trials": "trial tables or events", "confounds": "confounds"}


class ChosenFiles(NamedTuple):
    """A handover with only the chosen files and with the study's choices filled in, and what the operator is told."""

    handover: Handover
    space: str | None  # as the files name it
    notes: list[str]
    omissions: list[str]  # the incomplete runs that were left out


def beta_files(given: Sequence[Path]) -> list[Path]:
    """Lists the files of betas. A folder stands for the betas in it."""
    paths = [file for path in given for file in (betas_in(path) if path.is_dir() else [path])]
    if not paths:
        raise InputError("no_betas", f"There are no betas in {given[0]}.")
    return paths


def _inherited_events(folder: Path, bold: list[Path]) -> list[Path]:
    """Lists the events that the series inherit from above a folder of a BIDS dataset."""
    above = bids.folders_down_to(folder)[:-1]
    tables = [place / name for place in above for name in list_files(place) if bids.is_events_name(name)]
    inherited = (bids.events_of(path, tables) for path in bold if have_bids_names([path]))
    return list(dict.fromkeys(filter(None, inherited)))


def _listed(handover: Handover) -> SeriesFiles:
    """Puts in each folder's place the files of that role in it. A folder of time series brings its confounds."""
    files: dict[str, list[Path]] = {role: [] for role in _ROLE_NAMES}
    for role, paths in files.items():
        for given in getattr(handover, role):
            found = list(getattr(sort_files(visible_files(given, "**/*")), role)) if given.is_dir() else [given]
            if role == "trials" and given.is_dir():
                found += _inherited_events(given, files["bold"])
            if not found:
                raise InputError("empty_folder", f"There are no {_ROLE_NAMES[role]} in {given}.")
            paths += found
    if not handover.confounds:
        for folder in filter(Path.is_dir, handover.bold):
            files["confounds"] += sort_files(visible_files(folder, "**/*")).confounds
    return SeriesFiles(**files)


def offer_of(handover: Handover) -> SeriesOffer:
    """Lists the tasks, the spaces and the versions among a handover's time series."""
    files = _listed(handover)
    return offer(files.bold, files.trials)


def _named_space(paths: Sequence[Path]) -> str | None:
    spaces = {bids.parse(path).space for path in paths if "_space-" in path.name} - {"native"}
    return spaces.pop() if len(spaces) == 1 else None


def _with_mask(handover: Handover, remembered: Choices) -> tuple[Handover, list[str]]:
    """Gives a new subject's handover the visual cortex if that is asked for, or else fMRIPrep's brain mask."""
    wanted = handover.auto_mask or (remembered.auto_mask if handover.bold and not handover.mask else None)
    handover = handover.model_copy(update={"auto_mask": wanted})
    first_series = min(handover.bold, default=None)
    if wanted == "visual":
        parcellation = handover.mask or (parcellation_of(first_series) if first_series else ())
        if not parcellation:
            raise InputError(
                "no_parcellation",
                "FreeSurfer's parcellation was not found in the space of these files. Give aparc+aseg, or the two "
                "aparc.annot files, as the mask, or use the voxels that respond to the images.",
                Fix("mask"),
                Fix("auto_mask", "responsive"),
            )
        is_volume = parcellation[0].suffix != ".annot"
        update = {"mask": parcellation, "labels": (VISUAL_CORTEX,), "resample_mask": is_volume}
        return handover.model_copy(update=update), [f"The mask is the visual cortex in {parcellation[0].name}."]
    if handover.mask or first_series is None or not (brain_mask := brain_mask_of(first_series)):
        return handover, []
    notes = [] if wanted else [f"No mask was given, so the whole brain is used, from {brain_mask.name}."]
    return handover.model_copy(update={"mask": (brain_mask,)}), notes


def choose_files(handover: Handover, remembered: Choices, subject_space: str | None, is_new: bool) -> ChosenFiles:
    """Narrows a handover to the files that are read. `subject_space` is that of a subject who is not new."""
    files = _listed(handover)
    is_folder = any(map(Path.is_dir, handover.bold))
    notes = []
    omissions = []
    if handover.bold and not handover.in_order:
        chosen = choose_runs(files, handover.series_choice, remembered.series_choice, subject_space, is_folder)
        if len(chosen.files.bold) < len(files.bold):
            taken = len(chosen.files.bold)
            notes.append(f"Of {len(files.bold)} time series, {taken} in the space {chosen.space} were used.")
        notes += [str(run) for run in chosen.runs if run.fate == "skipped" and not run.is_incomplete]
        omissions = [str(run) for run in chosen.runs if run.is_incomplete]
        files = chosen.files
    space = _named_space(list(files.bold) or beta_files(handover.betas))
    refuse_other_space([space or "native"], subject_space)

    update: dict[str, object] = {role: tuple(paths) for role, paths in files._asdict().items()}
    if handover.bold:
        update["skip_incomplete_runs"] = is_folder or handover.skip_incomplete_runs or remembered.skip_incomplete_runs
        update["trim_events"] = handover.trim_events or remembered.trim_events
    handover = handover.model_copy(update=update)
    if not is_new:
        # A mask that came with `auto_mask` is where the voxels were chosen from, and not the subject's.
        unneeded = {"mask": (), "labels": ()} if handover.auto_mask else {}
        return ChosenFiles(handover.model_copy(update={"auto_mask": None, **unneeded}), space, notes, omissions)
    handover, on_mask = _with_mask(handover, remembered)
    return ChosenFiles(handover, space, notes + on_mask, omissions)
