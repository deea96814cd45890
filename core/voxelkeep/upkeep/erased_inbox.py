"""Finds what is a subject's in the inbox."""

import os
from pathlib import Path
from typing import NoReturn

from sqlalchemy import select

from voxelkeep.errors import InputError
from voxelkeep.intake.files import some
from voxelkeep.intake.folders import identify, session_folders
from voxelkeep.intake.subject_names import owner_of
from voxelkeep.store.database import Db, Store, read_settings
from voxelkeep.store.deleting import require_deletable
from voxelkeep.store.lookup import galleries, inbox_owner
from voxelkeep.store.tables import InboxRow
from voxelkeep.upkeep.erased_person import Person


def _named_after(inbox: Path, subject: str) -> list[Path]:
    """Lists the subject's outermost files and folders, at any depth, and never behind a link."""
    entries = []
    for parent, folders, names in os.walk(inbox):
        entries += [Path(parent, name) for name in (*folders, *names) if owner_of(name) == subject]
        folders[:] = [name for name in folders if owner_of(name) != subject]
    return entries


def _imported_folders(db: Db, inbox: Path, person: Person) -> tuple[list[Path], list[Path]]:
    """Lists the folders whose sessions are the person's now, and those that are others', whatever their names say."""
    theirs: list[Path] = []
    of_others: list[Path] = []
    for entry in db.scalars(select(InboxRow)):
        owner = inbox_owner(db, entry)
        if owner is not None and (inbox / entry.folder).is_dir():
            (theirs if owner in person.participants else of_others).append(inbox / entry.folder)
    return theirs, of_others


def _refuse_as_anothers(folder: Path) -> NoReturn:
    raise InputError(f"{folder} is another subject's, and would be erased too. Move it elsewhere first.")


def _require_none_of_unclear_owner(inbox: Path, person: Person, accounted_for: list[Path]) -> None:
    """Refuses if a session waits under an id that was changed or reused. It may be theirs, or someone else's."""
    names = {name.casefold() for name in person.unclear_names}
    places = [session.place for session in session_folders(inbox) if session.subject.strip().casefold() in names]
    if unclear := [place for place in places if place not in accounted_for]:
        raise InputError(
            f"The inbox has {some(unclear)}, under an id that has been changed or reused, so it may or may not be "
            f"{person.name}'s. Delete what is theirs, and move anyone else's away until they are erased."
        )


def _require_erasable(entry: Path, subject: str | None) -> None:
    """Refuses an entry of the inbox that could not be deleted whole, or that holds another than `subject`'s session."""
    folders = [] if entry.is_symlink() else [Path(parent) for parent, _, _ in os.walk(entry)]
    for folder in (entry.parent, *folders):
        require_deletable(folder)
    for folder in folders:
        session = identify(folder)
        if session is None or subject is None:
            continue
        owner, _ = session
        if owner.strip().casefold() != subject:
            _refuse_as_anothers(folder)


def _require_no_gallery(db: Db, store: Store, entry: Path) -> None:
    """Refuses an entry of the inbox in which a gallery's pictures lie."""
    for gallery in galleries(db):
        if gallery.images and store.locate(gallery.images).is_relative_to(entry):
            raise InputError(
                f"The pictures of the gallery {gallery.name} lie in {entry}, and would be erased too. Remove that "
                "gallery first, and move any pictures that you want to keep."
            )


def _require_none_left(sessions: list[Path], entries: list[Path]) -> None:
    """Refuses if a session's folder lies in none of the entries that are to be erased."""
    left = [place for place in sessions if not any(place.is_relative_to(entry) for entry in entries)]
    if left:
        raise InputError(
            f"The inbox still has {some(left)}, which would be imported again. It lies outside the study, or "
            "behind a link, so delete or move those yourself first."
        )


def inbox_entries(db: Db, store: Store, person: Person) -> list[str]:
    """Lists what is the subject's in the inbox. It refuses if any of that would stay, and be imported again."""
    name = person.name
    settings = read_settings(db)
    inbox = store.locate(settings.inbox)
    subject = name.casefold()
    if not store.watches_inbox(db):
        return []
    is_inside = store.holds(settings.inbox)
    if not (is_inside or inbox.is_dir()):
        raise InputError(
            f"The inbox {inbox} cannot be reached, so it may still hold sessions of {name}. Connect its drive, or "
            "choose another inbox in the study's settings."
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
        entries = _named_after(inbox, subject)

    named_entries = list(entries)
    entries += [place for place in renamed if is_inside and store.holds(str(place))]

    _require_none_left([*sessions, *renamed], entries)
    for entry in entries:
        _require_erasable(entry, subject if entry in named_entries else None)
        _require_no_gallery(db, store, entry)
        for folder in of_others:
            if folder.is_relative_to(entry):
                _refuse_as_anothers(folder)
    return [entry.relative_to(store.root).as_posix() for entry in entries]
