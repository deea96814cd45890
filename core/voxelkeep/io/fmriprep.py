"""What fMRIPrep and FreeSurfer write beside a time series: transforms, the brain mask and the parcellation."""

import os
import re
from pathlib import Path

from voxelkeep.io import bids
from voxelkeep.io.files import list_files

_OWN_SPACES = ("boldref", "func", "run", "sbref")
# Only fMRIPrep writes these. Another pipeline's series without a space may well be aligned with each other.
_FMRIPREP_FILES = re.compile(r"_from-(boldref|scanner|orig)_to-|_desc-confounds_")
_FREESURFER_FOLDERS = ("sourcedata/freesurfer", "../freesurfer", "freesurfer")


def is_in_own_space(series: Path) -> bool:
    """Says whether fMRIPrep left a series in its run's own space, in which it is aligned with no other run."""
    name = bids.parse(series)
    if "space" in name.entities:
        return name.entities["space"] in _OWN_SPACES
    return name.is_preprocessed and any(map(_FMRIPREP_FILES.search, list_files(series.parent)))


def _companion(series: Path, ending: str) -> Path | None:
    """Finds the volume that has a series' run and space, and another description. It may not have been fetched."""
    stem, is_volume, _ = bids.current_name(series.name).partition("_desc-preproc_bold.nii")
    names = [name for name in list_files(series.parent) if bids.current_name(name).startswith(f"{stem}_{ending}.nii")]
    return series.with_name(names[0]) if is_volume and names else None


def brain_mask_of(series: Path) -> Path | None:
    return _companion(series, "desc-brain_mask")


def _anatomical_parcellations(series: Path, root: Path) -> list[Path]:
    """Lists fMRIPrep's copies of aparc+aseg in a series' space, those of its own session first."""
    name = bids.parse(series)
    _, subject_folder, *_ = bids.folders_of_run(root, series)
    folders = [series.parent.with_name("anat"), subject_folder / "anat", *sorted(subject_folder.glob("ses-*/anat"))]
    found = [folder / each for folder in folders for each in list_files(folder) if "_desc-aparcaseg_dseg.nii" in each]
    # An anatomical file in the space T1w does not name it.
    return [path for path in found if bids.is_same_space(bids.parse(path).space.replace("native", "T1w"), name.space)]


def _freesurfer_parcellations(series: Path, root: Path) -> list[tuple[Path, ...]]:
    """Lists where FreeSurfer would keep its parcellation in a series' space."""
    named = bids.parse(series).entities
    space = named.get("space", "")
    found: list[tuple[Path, ...]] = []
    for folder in _FREESURFER_FOLDERS:
        subjects = Path(os.path.normpath(root / folder))
        own = subjects / f"sub-{named.get('sub')}"
        if space == "T1w":
            found.append((own / "mri" / "aparc+aseg.mgz",))
        elif space == "fsnative" or space.startswith("fsaverage"):
            labels = (own if space == "fsnative" else subjects / space) / "label"
            found.append((labels / "lh.aparc.annot", labels / "rh.aparc.annot"))
    return found


def parcellation_of(series: Path) -> tuple[Path, ...]:
    """Finds the subject's Desikan-Killiany parcellation in a series' space: one volume, or a file a hemisphere."""
    if beside := _companion(series, "desc-aparcaseg_dseg"):
        return (beside,)
    root = bids.dataset_root(series.parent)
    if root is None or "sub" not in bids.parse(series).entities:
        return ()
    candidates = [(path,) for path in _anatomical_parcellations(series, root)]
    every = [*candidates, *_freesurfer_parcellations(series, root)]
    return next((paths for paths in every if all(map(os.path.lexists, paths))), ())
