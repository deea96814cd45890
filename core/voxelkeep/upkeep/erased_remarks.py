"""Tells the operator what may remain of a removed subject."""

from pathlib import PurePosixPath

from voxelkeep.intake.files import some
from voxelkeep.intake.subject_names import may_name
from voxelkeep.store import lookup
from voxelkeep.store.database import Store
from voxelkeep.store.inventory import files_under
from voxelkeep.store.places import REPORTS, report_stem
from voxelkeep.upkeep.erased_reports import MOST_NAMED, Outputs
from voxelkeep.upkeep.unlisted import unlisted_files


def _points_to(path: str, subject: str) -> bool:
    """Says whether a path may name the subject, or begins like their reports."""
    return may_name(path, subject) or path.startswith(f"{REPORTS}/{report_stem(subject)}")


def _named_after(store: Store, name: str, own_folders: list[str]) -> set[str]:
    """Finds the outermost files and folders whose path points to the subject."""
    with store.read() as db:
        others = [subject.name for subject in lookup.subjects(db)]
    # `sub-a_pilot` has `sub-a` in it, and is another subject's all the same.
    longer_names = [other for other in others if may_name(f"sub-{other}", name)]

    outermost = set()
    for file in files_under(store.files, "."):
        relative = PurePosixPath(file.relative_to(store.root).as_posix())
        if any(_points_to(str(relative), other) for other in longer_names):
            continue
        for level in (*reversed(relative.parents), relative):
            path = str(level)
            if path in own_folders or _points_to(path, name):
                outermost.add(path)
                break
    return outermost


def remarks_on_what_is_left(store: Store, names: list[str], own_folders: list[str], outputs: Outputs) -> list[str]:
    """Says which files were left that may be the subject's. `own_folders` are those that Voxelkeep had given them."""
    left = {path for name in names for path in _named_after(store, name, own_folders)}
    left.update(relative for relative in outputs.perhaps_theirs if store.locate(relative).exists())
    remarks = []
    if left:
        named = some(sorted(left), MOST_NAMED)
        remarks.append(f"Left for you to look at, since they may be theirs: {named}.")
    if unrecorded := unlisted_files(store).own:
        remarks.append(f"Also left, since the database does not say whose they are: {some(unrecorded)}.")
    return remarks
