"""A study in one archive, and back."""

import shutil
import tempfile
import uuid
import zipfile
from collections.abc import Iterable
from pathlib import Path

from sqlalchemy import update

from voxelkeep.errors import DamagedStudy, InputError
from voxelkeep.intake.files import reading
from voxelkeep.intake.stimuli import is_image_name
from voxelkeep.progress import Progress
from voxelkeep.states import OPEN_STATES
from voxelkeep.store.database import DATABASE, Store, read_settings
from voxelkeep.store.files import PARTIAL, make_shared_folder
from voxelkeep.store.inventory import files_under, stored_files
from voxelkeep.store.lookup import galleries
from voxelkeep.store.outputs import output_file
from voxelkeep.store.places import REPORTS
from voxelkeep.store.tables import JobRow


def _loose_files(store: Store, places: Iterable[str]) -> set[Path]:
    """Those of the stimuli, galleries, weights and reports that lie in the study."""
    found: set[Path] = set()
    for place in filter(store.holds, places):
        paths = [store.locate(place), *files_under(store.files, place)]
        found.update(
            path
            for path in paths
            if path.is_file() and not path.is_symlink() and (place != "." or is_image_name(path.name))
        )
    return found


def write_backup(store: Store, out: Path, progress: Progress) -> None:
    """Files never change, so a snapshot of the database and the files that it names are the study at one moment."""
    if out.resolve().is_relative_to(store.root):
        raise InputError("A backup inside the study would be lost with it. Choose another folder.")
    with tempfile.TemporaryDirectory() as scratch, output_file(out, ".zip") as temporary:
        store.snapshot(Path(scratch, DATABASE))
        with Store(Path(scratch)).write() as db:
            db.execute(update(JobRow).where(JobRow.state.in_(OPEN_STATES)).values(state="cancelled", worker=None))
            files, settings = stored_files(db), read_settings(db)
            places = [settings.images, settings.clip, REPORTS, *(row.images for row in galleries(db) if row.images)]
        with zipfile.ZipFile(temporary, "w", strict_timestamps=False) as archive:
            archive.write(Path(scratch, DATABASE), DATABASE, zipfile.ZIP_DEFLATED)
            for index, file in enumerate(files):
                progress(f"Saving {file.what}", index / len(files))
                archive.write(store.files.checked(file.path), file.path)
            for path in sorted(_loose_files(store, places)):
                archive.write(path, path.relative_to(store.root))


def restore_backup(archive_path: Path, root: Path, progress: Progress) -> None:
    if root.exists() and (root.is_file() or any(root.iterdir())):
        raise InputError(f"{root} is not empty. Restore into a new folder, so that nothing is overwritten.")
    with reading(archive_path):
        archive = zipfile.ZipFile(archive_path)
    draft = root.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        if DATABASE not in (names := archive.namelist()):
            raise InputError(f"{archive_path.name} is not a backup of a study.")
        make_shared_folder(draft)
        files = Store(draft).files
        for index, member in enumerate(archive.infolist()):
            progress("Restoring", index / len(names))
            if not member.is_dir():
                with files.replacing(member.filename) as temporary, temporary.open("wb") as stream:
                    shutil.copyfileobj(archive.open(member), stream)
        store = Store.open(draft)
        with store.read() as db:
            for file in stored_files(db):
                files.checked(file.path)
        if store.holds(inbox := store.settings().inbox):
            files.make_folder(inbox)
        if root.exists():
            root.rmdir()
        draft.rename(root)
    except (zipfile.BadZipFile, DamagedStudy) as error:
        raise InputError(f"{archive_path.name} is damaged: {getattr(error, 'problem', error)}") from error
    finally:
        archive.close()
        shutil.rmtree(draft, ignore_errors=True)
