"""Decides which of the inbox's folders and the recorded outputs an erasure deletes, and lists what it leaves."""

import os
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NoReturn

from sqlalchemy import select

from voxelkeep.errors import InputError
from voxelkeep.io.folders import identify, session_folders
from voxelkeep.io.naming import may_name, owner_of
from voxelkeep.maintenance.erasing_rows import Person
from voxelkeep.maintenance.verifying import unlisted_files
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, Store, read_settings
from voxelkeep.store.deleting import require_deletable
from voxelkeep.store.inventory import files_under
from voxelkeep.store.layout import REPORTS, report_stem
from voxelkeep.store.lookup import galleries, inbox_owner
from voxelkeep.store.outputs import present_digest
from voxelkeep.store.tables import InboxRow, OutputRow
from voxelkeep.text import some

_AUTOMATIC_REPORT = rf"{REPORTS}/[^/]+_session-\d+\.(html|pdf)"  # by the inbox, or after an import
_MAX_NAMED = 50  # The command cannot be run again to see the rest.


# The inbox


def _inbox_entries_named_after(inbox: Path, subject: str) -> list[Path]:
    """Lists the subject's outermost files and folders, at any depth, and never behind a link."""
    entries = []
    for parent, folders, names in os.walk(inbox):
        entries += [Path(parent, name) for name in (*folders, *names) if owner_of(name) == subject]
        folders[:] = [name for name in folders if owner_of(name) != subject]
    return entries


def _imported_folders(db: Db, inbox: Path, person: Person) -> tuple[list[Path], list[Path]]:
    """Lists the folders whose imported sessions belong to the person, and those that belong to others."""
    theirs: list[Path] = []
    of_others: list[Path] = []
    for entry in db.scalars(select(InboxRow)):
        owner = inbox_owner(db, entry)
        if owner is not None and (inbox / entry.folder).is_dir():
            (theirs if owner in person.participants else of_others).append(inbox / entry.folder)
    return theirs, of_others


def _refuse_other_subjects_folder(folder: Path) -> NoReturn:
    raise InputError(
        "inbox_has_other_subject",
        f"{folder} belongs to another subject, and would be erased too. Move it elsewhere first.",
    )


def _require_none_of_unclear_owner(inbox: Path, person: Person, accounted_for: list[Path]) -> None:
    """Refuses if a session waits under an id that was changed or reused. It may be theirs, or someone else's."""
    names = {name.casefold() for name in person.unclear_names}
    places = [session.place for session in session_folders(inbox) if session.subject.strip().casefold() in names]
    if unclear := [place for place in places if place not in accounted_for]:
        raise InputError(
            "inbox_owner_unclear",
            f"The inbox has {some(unclear)}, under an id that has been changed or reused, so it may or may not belong "
            f"to {person.name}. Delete what belongs to this subject, and move anything else out of the inbox until "
            "the subject is erased.",
        )


def _require_erasable(entry: Path, subject: str | None) -> None:
    """Refuses an inbox entry that could not be deleted completely, or that holds a session not of `subject`."""
    folders = [] if entry.is_symlink() else [Path(parent) for parent, _, _ in os.walk(entry)]
    for folder in (entry.parent, *folders):
        require_deletable(folder)
    for folder in folders:
        owner, _ = identify(folder) or (None, None)
        if subject is not None and owner is not None and owner.strip().casefold() != subject:
            _refuse_other_subjects_folder(folder)


def _require_no_gallery(db: Db, store: Store, entry: Path) -> None:
    """Refuses an entry of the inbox in which a gallery's images lie."""
    for gallery in galleries(db):
        if gallery.images and store.locate(gallery.images).is_relative_to(entry):
            raise InputError(
                "inbox_has_gallery",
                f"The images of the gallery {gallery.name} are in {entry}, and would be erased too. Remove that "
                "gallery first, and move any images that you want to keep.",
            )


def inbox_entries(db: Db, store: Store, person: Person) -> list[str]:
    """Lists the person's files and folders in the inbox. It refuses if any would stay, and be imported again."""
    name = person.name
    settings = read_settings(db)
    inbox = store.locate(settings.inbox)
    subject = name.casefold()
    if not store.watches_inbox(db):
        return []
    is_inside = store.holds(settings.inbox)
    if not (is_inside or inbox.is_dir()):
        raise InputError(
            "inbox_unreachable",
            f"The inbox {inbox} cannot be reached, so it may still hold sessions of {name}. Connect its drive, or "
            "choose another inbox in the study's settings.",
        )

    imported, of_others = _imported_folders(db, inbox, person)
    named = [session.place for session in session_folders(inbox) if session.subject.strip().casefold() == subject]
    sessions = [place for place in named if place not in of_others]
    renamed = [place for place in imported if place not in named]
    _require_none_of_unclear_owner(inbox, person, accounted_for=[*imported, *of_others])
    if not is_inside:
        entries = []
    elif inbox == store.root or store.locate(settings.images).is_relative_to(inbox) or name not in person.names:
        # Such an inbox holds much else of the lab's, and a folder under a shared id may hold someone else's files.
        entries = [place for place in sessions if store.holds(str(place))]
    else:
        entries = _inbox_entries_named_after(inbox, subject)

    named_entries = list(entries)
    entries += [place for place in renamed if is_inside and store.holds(str(place))]

    if left := [place for place in (*sessions, *renamed) if not any(map(place.is_relative_to, entries))]:
        raise InputError(
            "inbox_not_cleared",
            f"The inbox still has {some(left)}, which would be imported again. These files are outside the study, or "
            "behind a link, so delete or move them yourself first.",
        )
    for entry in entries:
        _require_erasable(entry, subject if entry in named_entries else None)
        _require_no_gallery(db, store, entry)
        for folder in of_others:
            if folder.is_relative_to(entry):
                _refuse_other_subjects_folder(folder)
    return [entry.relative_to(store.root).as_posix() for entry in entries]


# Reports and exports


@dataclass(frozen=True)
class ErasureScope:
    """Whom and what an erasure concerns, by their ids."""

    participants: Collection[int]  # who are erased
    borrowers: Collection[int]  # whose models lose versions
    holders: Collection[int]  # under whom one of the erased sessions was once misfiled
    mentioners: Collection[int]  # whose notes, reasons or flags have the erased id in them
    test_images: Collection[int]  # that are erased. Only test images turn up among another subject's retrievals

    def holds_their_data(self, output: OutputRow) -> bool:
        """A report on the whole study also names those who have no row, such as someone whom the inbox refused."""
        return output.kind == "study report" or any(each in self.participants for each in output.participants)

    def may_name_them(self, output: OutputRow) -> bool:
        return output.kind == "report" and any(each in self.mentioners for each in output.participants)

    def is_derived_from_them(self, output: OutputRow) -> bool:
        """Says whether another subject's output may derive from their data. Comparisons use no transfer learning."""
        affected = {*self.holders, *(self.borrowers if output.kind in ("report", "model") else ())}
        return not affected.isdisjoint(output.participants)

    def may_show_their_images(self, output: OutputRow) -> bool:
        is_report = output.kind == "report" and output.path.casefold().endswith((".html", ".pdf"))
        is_figure = output.kind == "model" and output.images
        if not (is_report or is_figure):
            return False
        return any(output.images is None or image in output.images for image in self.test_images)


@dataclass(frozen=True)
class SortedOutputs:
    """What an erasure does with the outputs. Paths are as the record has them."""

    to_erase: dict[str, str] = field(default_factory=dict)  # with their hashes. All lie in `reports/`
    on_everyone: list[str] = field(default_factory=list)  # erased: reports on the whole study
    derived_from_them: list[str] = field(default_factory=list)  # erased: on models that used their data
    naming_them: list[str] = field(default_factory=list)  # erased: on others whose notes name them
    showing_their_images: list[str] = field(default_factory=list)  # erased: the inbox's reports on others
    on_others: list[str] = field(default_factory=list)  # kept, though they may show the erased images
    perhaps_theirs: list[str] = field(default_factory=list)  # kept: edited, saved elsewhere, or of an unknown subject

    def remarks(self) -> list[str]:
        """Says which were erased besides the participant's own, and which may still show their images."""
        lists = {
            "Also erased, since they may show those versions": self.derived_from_them,
            "Also erased, since a report on the whole study names every subject": self.on_everyone,
            "Also erased, since a note in them may name this subject": self.naming_them,
            "Also erased, since they showed those images": self.showing_their_images,
            "These reports on other subjects may show those images": self.on_others,
        }
        return [f"{opening}: {some(paths, _MAX_NAMED)}." for opening, paths in lists.items() if paths]


def _unchanged_in_reports(store: Store, rows: Collection[OutputRow]) -> dict[str, list[OutputRow]]:
    """Returns each file in `reports/` that is as Voxelkeep wrote it, with its records.

    A copied or renamed file has no record under its path, so it gets every record that has its hash.
    """
    by_digest = defaultdict(list)
    for row in rows:
        by_digest[row.digest].append(row)
    found = {}
    for path in sorted(files_under(store.files, REPORTS)):
        relative = path.relative_to(store.root).as_posix()
        alike = [] if path.is_symlink() else by_digest[present_digest(path) or "unreadable"]
        if records := [row for row in alike if row.path == relative] or alike:
            found[relative] = records
    return found


def sort_outputs(db: Db, store: Store, scope: ErasureScope) -> SortedOutputs:
    """Decides which outputs to erase and which to mention. Only unedited files in `reports/` are erased."""
    rows = db.scalars(select(OutputRow).order_by(OutputRow.path)).all()
    unchanged = _unchanged_in_reports(store, rows)
    outputs = SortedOutputs()
    for path, records in unchanged.items():
        if all(map(scope.holds_their_data, records)):
            if any(record.kind == "study report" for record in records):
                outputs.on_everyone.append(path)
        elif all(map(scope.is_derived_from_them, records)):
            outputs.derived_from_them.append(path)
        elif all(map(scope.may_name_them, records)):
            outputs.naming_them.append(path)
        elif re.fullmatch(_AUTOMATIC_REPORT, path) and all(map(scope.may_show_their_images, records)):
            outputs.showing_their_images.append(path)
        else:
            continue
        outputs.to_erase[path] = records[0].digest

    for row in rows:
        is_replaced = row.path in unchanged and row not in unchanged[row.path]
        if row.path in outputs.to_erase or is_replaced or not store.locate(row.path).exists():
            continue
        if (
            scope.holds_their_data(row)
            or scope.is_derived_from_them(row)
            or scope.may_name_them(row)
            or not row.participants
        ):
            outputs.perhaps_theirs.append(row.path)
        elif scope.may_show_their_images(row) and row.path not in outputs.on_others:
            outputs.on_others.append(row.path)
    return outputs


# What is left for the operator


def _points_to(path: str, subject: str) -> bool:
    """Says whether a path may name the subject, or begins like their reports."""
    return may_name(path, subject) or path.startswith(f"{REPORTS}/{report_stem(subject)}")


def _paths_named_after(store: Store, name: str, own_folders: list[str]) -> set[str]:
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


def remarks_on_what_is_left(
    store: Store, names: list[str], own_folders: list[str], outputs: SortedOutputs
) -> list[str]:
    """Says which files were left that may be the subject's. `own_folders` are those that Voxelkeep had given them."""
    left = {path for name in names for path in _paths_named_after(store, name, own_folders)}
    left.update(relative for relative in outputs.perhaps_theirs if store.locate(relative).exists())
    remarks = []
    if left:
        remarks.append(
            "Check these files, which were not erased but may belong to this subject: "
            f"{some(sorted(left), _MAX_NAMED)}."
        )
    if unrecorded := unlisted_files(store).own:
        remarks.append(
            "These files were not erased, since the database does not record which subject they belong to: "
            f"{some(unrecorded)}."
        )
    return remarks
