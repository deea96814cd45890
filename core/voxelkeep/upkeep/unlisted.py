"""The files in the study's own folders that its database does not name. They are left alone, and only listed."""

from dataclasses import dataclass

from voxelkeep import wording
from voxelkeep.intake.files import some
from voxelkeep.store.database import Store
from voxelkeep.store.inventory import files_under, stored_paths
from voxelkeep.store.ownership import has_recorded_name, is_own
from voxelkeep.store.places import OWN_FOLDERS


@dataclass(frozen=True)
class Unlisted:
    """The files that no row names, by who wrote them. Paths are relative to the study."""

    own: list[str]  # Voxelkeep wrote these, perhaps for a newer database
    foreign: list[str]

    @property
    def remarks(self) -> list[str]:
        remarks = []
        if self.own:
            remarks.append(
                f"Voxelkeep wrote {wording.counted(len(self.own), 'file')} that this database does not list: "
                f"{some(self.own)}. They are kept, since the database may be older than they are."
            )
        if self.foreign:
            remarks.append(
                f"Its folders also hold {wording.counted(len(self.foreign), 'other file')}: {some(self.foreign)}. "
                "Voxelkeep leaves such files alone, and backs up only the pictures that the study uses."
            )
        return remarks


def unlisted_files(store: Store) -> Unlisted:
    """Finds the files that no row names, apart from caches and those that are about to be recorded."""
    files = store.files
    paths = [path for folder in OWN_FOLDERS for path in files_under(files, folder)]
    # Read after the folders and in this order, so that a file that a job records meanwhile is not missed.
    in_progress = set(files.markers.found("unrecorded"))
    with store.read() as db:
        named = stored_paths(db)

    present = {path.relative_to(files.root).as_posix() for path in paths}
    unlisted = Unlisted(own=[], foreign=[])
    for relative in sorted(present - named - in_progress):
        if not is_own(files.root, relative):
            unlisted.foreign.append(relative)
        elif has_recorded_name(relative):
            unlisted.own.append(relative)
    return unlisted
