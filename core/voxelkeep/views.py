"""What the clients ask of a study beside its public interface: previews, and answers that never wait for a job."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal

from voxelkeep import io, maintenance, searches, study
from voxelkeep.api import Study
from voxelkeep.handover import Handover
from voxelkeep.learning.recipes import Mode
from voxelkeep.store import lookup
from voxelkeep.store.layout import DATABASE

Dropped = Literal["study", "backup", "dataset", "images", "session"]


def recognise(paths: Sequence[Path]) -> Dropped:
    """Says what the files and folders that were dropped on the window are."""
    if (paths[0] / DATABASE).is_file():
        return "study"
    return "backup" if paths[0].suffix.casefold() == ".zip" else io.recognise(paths)


class Views:
    """The clients' questions to one study. They are no part of the released interface, and may change."""

    def __init__(self, opened: Study) -> None:
        self._store = opened._store
        self._jobs = opened.jobs

    def preview(self, handover: Handover) -> study.Preview:
        """Reads a session as far as its first trials, and stores nothing. A refusal becomes the preview's problem."""
        return study.preview_session(self._store, handover)

    def handover(self, subject: str, number: int) -> Handover | None:
        """Returns the files and options from which a session was imported, without its mask, if those are recorded."""
        with self._store.read() as db:
            return study.recorded_handover(self._store, lookup.get_session(db, subject, number))

    def preview_undo(self, decision: int | None = None) -> study.Undone:
        """Returns what `Study.undo` would, and changes nothing."""
        return study.preview_undo(self._store, decision)

    def preview_fix(self, subject: str, number: int) -> study.FixPreview:
        """Shows how `Study.fix` would pair the first trials that it changes, and changes nothing."""
        return study.preview_fix(self._store, subject, number)

    def try_retrieve(
        self,
        subject: str,
        session: int,
        trial: int,
        k: int = 5,
        model: str | None = None,
        version: int | None = None,
        mode: Mode = "brain_to_image",
    ) -> study.Retrieval | int:
        """Returns what `Study.retrieve` would if that is at hand, or else the id of the job that computes it."""
        return study.try_retrieve(self._store, self._jobs, subject, session, trial, k, model, version, mode)

    def try_inspect(self, subject: str, model: str | None = None, version: int | None = None) -> study.Inspection | int:
        """Returns what `Study.inspect` would if that is at hand, or else the id of the job that computes it."""
        return study.try_inspect(self._store, self._jobs, subject, model, version)

    def latest_search(self, subject: str) -> searches.SearchResult | None:
        """Returns the result of the subject's latest search, if it is still cached."""
        with self._store.read() as db:
            return searches.read_search(db, self._store.files, subject, None)

    def gallery_thumbnails(self, gallery: str | None, names: Collection[str]) -> dict[str, bytes]:
        """Returns a JPEG for each name that has one, from the gallery or else from the study's own images."""
        return searches.gallery_thumbnails(self._store, gallery, names)

    def describe_findings(self, damage: Sequence[maintenance.Damage]) -> list[str]:
        """Words the damage that `Study.verify` found, with remarks on files that are not Voxelkeep's."""
        return maintenance.describe_findings(self._store, damage)
