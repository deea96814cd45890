"""Sorts the recorded reports and exports by what the erasure of a participant does with them."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from sqlalchemy import select

from voxelkeep.intake.files import some
from voxelkeep.store.database import Db, Store
from voxelkeep.store.inventory import files_under
from voxelkeep.store.outputs import present_digest
from voxelkeep.store.places import REPORTS
from voxelkeep.store.tables import OutputRow
from voxelkeep.upkeep.erased_person import Person, without_names

_INBOX_REPORT = rf"{REPORTS}/[^/]+_session-\d+\.html"
MOST_NAMED = 50  # The command cannot be run again to see the rest.


@dataclass(frozen=True)
class Reach:
    """Whom and what an erasure concerns, by their ids."""

    participants: Collection[int]  # who are erased
    borrowers: Collection[int]  # whose models lose versions
    holders: Collection[int]  # who once had one of the erased sessions
    mentioners: Collection[int]  # whose notes, reasons or flags have the erased id in them
    test_images: Collection[int]  # that are erased. Only test images turn up among another subject's retrievals

    def holds_their_data(self, output: OutputRow) -> bool:
        """A report on the whole study also names those who have no row, such as someone whom the inbox refused."""
        return output.kind == "study report" or any(each in self.participants for each in output.participants)

    def may_name_them(self, output: OutputRow) -> bool:
        return output.kind == "report" and any(each in self.mentioners for each in output.participants)

    def rests_on_them(self, output: OutputRow) -> bool:
        """Says whether another subject's output may show what was learned from them. Comparisons never borrow."""
        affected = {*self.holders, *(self.borrowers if output.kind in ("report", "model") else ())}
        return not affected.isdisjoint(output.participants)

    def may_show_their_images(self, output: OutputRow) -> bool:
        if output.kind != "report" or not output.path.casefold().endswith((".html", ".pdf")):
            return False
        return any(output.images is None or image in output.images for image in self.test_images)


@dataclass(frozen=True)
class Outputs:
    """What an erasure does with the outputs. Paths are as the record has them."""

    to_erase: dict[str, str] = field(default_factory=dict)  # with their hashes. All lie in `reports/`
    on_everyone: list[str] = field(default_factory=list)  # those of them that hold others' data too
    resting_on_them: list[str] = field(default_factory=list)  # those of them on other subjects' models
    naming_them: list[str] = field(default_factory=list)  # those of them on others, whose notes name them
    showing_their_images: list[str] = field(default_factory=list)  # those of them that the inbox wrote on others
    on_others: list[str] = field(default_factory=list)  # left, though they may show their images
    perhaps_theirs: list[str] = field(default_factory=list)  # left: edited, saved elsewhere, or of nobody known

    def remarks(self) -> list[str]:
        """Says which were erased besides the participant's own, and which may still show their images."""
        lists = {
            "Also erased, since they may show those versions": self.resting_on_them,
            "Also erased, since a report on the whole study names everyone": self.on_everyone,
            "Also erased, since a note in them may name this subject": self.naming_them,
            "Also erased, since they showed those pictures": self.showing_their_images,
            "These reports on others may show those pictures": self.on_others,
        }
        return [f"{opening}: {some(paths, MOST_NAMED)}." for opening, paths in lists.items() if paths]


def _unchanged_in_reports(store: Store, rows: Collection[OutputRow]) -> dict[str, list[OutputRow]]:
    """Gives each file in `reports/` that is as Voxelkeep wrote it, with its record.

    A copy or a renamed file has no record under its path, so it gets every record of its content.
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


def sort_outputs(db: Db, store: Store, reach: Reach) -> Outputs:
    """Sorts the outputs. Only files in `reports/` that nobody has edited are erased."""
    rows = db.scalars(select(OutputRow).order_by(OutputRow.path)).all()
    unchanged = _unchanged_in_reports(store, rows)
    outputs = Outputs()
    for path, records in unchanged.items():
        if all(map(reach.holds_their_data, records)):
            if any(record.kind == "study report" for record in records):
                outputs.on_everyone.append(path)
        elif all(map(reach.rests_on_them, records)):
            outputs.resting_on_them.append(path)
        elif all(map(reach.may_name_them, records)):
            outputs.naming_them.append(path)
        elif re.fullmatch(_INBOX_REPORT, path) and all(map(reach.may_show_their_images, records)):
            outputs.showing_their_images.append(path)
        else:
            continue
        outputs.to_erase[path] = records[0].digest

    for row in rows:
        is_replaced = row.path in unchanged and row not in unchanged[row.path]
        if row.path in outputs.to_erase or is_replaced or not store.locate(row.path).exists():
            continue
        if reach.holds_their_data(row) or reach.rests_on_them(row) or reach.may_name_them(row) or not row.participants:
            outputs.perhaps_theirs.append(row.path)
        elif reach.may_show_their_images(row) and row.path not in outputs.on_others:
            outputs.on_others.append(row.path)
    return outputs


def forget_outputs(db: Db, person: Person) -> None:
    """Deletes the records of a person's own outputs, whose paths may name them, and takes them out of the others."""
    for row in db.scalars(select(OutputRow)).all():
        others = [participant for participant in row.participants if participant not in person.participants]
        if (row.participants and not others) or without_names(row.path, person) != row.path:
            db.delete(row)
        else:
            row.participants = others
