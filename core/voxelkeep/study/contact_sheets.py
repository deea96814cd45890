"""A contact sheet: many test trials at once, each with the images that a version ranked first, and its export."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from voxelkeep import display
from voxelkeep.display import wording
from voxelkeep.errors import InputError
from voxelkeep.learning.recipes import Mode
from voxelkeep.results import Record, Result
from voxelkeep.store.arrays import KEPT_TOP
from voxelkeep.store.database import Db, Store, read_settings
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.lookup import session_numbers
from voxelkeep.store.outputs import Output, require_suffix
from voxelkeep.store.tables import VersionRow
from voxelkeep.study.curves import read_rankings
from voxelkeep.study.retrieval import Retrieval, stored_ranking, thumbnails
from voxelkeep.text import counted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_TRIALS_IN_A_FIGURE = 60

_MODE_NOTES: dict[Mode, str] = {
    "brain_to_image": "",
    "repeats_averaged": " Each image's repeats were averaged.",
    "image_to_brain": " Trials were ranked for the image, and each is shown by its own image.",
}
_NARROW_STRIP = 4  # Two strips of up to this many images stand side by side.


class SheetRow(NamedTuple):
    """One test trial. Images are given by the ids that `Study.thumbnails` takes."""

    session: int
    trial: int
    image_id: int
    rank: int
    pool: int
    probability: float | None  # of the right answer
    top: list[int]
    top_probabilities: list[float | None]


@dataclass(frozen=True, repr=False)
class ContactSheet(Result):
    """Some or all of a version's test trials. Its data frame has a row for each."""

    subject: str
    participant: int
    model: str
    version: int
    mode: Mode
    simulated: bool
    rows: list[SheetRow]
    test_trials: int  # that the version scored in all

    @property
    def image_ids(self) -> set[int]:
        return {image for row in self.rows for image in (row.image_id, *row.top)}

    @property
    def summary(self) -> str:
        """How many of its trials are hits, and by which version."""
        hits = sum(row.rank == 1 for row in self.rows)
        trials = counted(len(self.rows), "test trial")
        if len(self.rows) < self.test_trials:
            trials = f"these {len(self.rows):,} of {counted(self.test_trials, 'test trial')}"
        return f"{self.model} v{self.version} ranked the right answer first on {hits:,} of {trials}."

    def where(self, is_wanted: Callable[[SheetRow], bool]) -> ContactSheet:
        """Keeps the trials for which `is_wanted` is true."""
        return replace(self, rows=list(filter(is_wanted, self.rows)))

    def sample(self, count: int) -> ContactSheet:
        """Keeps `count` trials, evenly spaced from the best rank to the worst, so that a figure does not flatter."""
        if count < 1:
            raise InputError("invalid_argument", f"A contact sheet needs at least 1 trial, not {count}.")
        best_first = sorted(self.rows, key=lambda row: row.rank)
        places = np.linspace(0, len(best_first) - 1, min(count, len(best_first))).round().astype(int)
        return replace(self, rows=[best_first[place] for place in places])

    def plot(self, thumbnails: dict[int, bytes], width_mm: float) -> Figure:
        """Draws every trial as a strip: the image shown, and then those retrieved."""
        strips = []
        for row in self.rows:
            shown, *retrieved = (thumbnails.get(image) or display.erased_tile() for image in (row.image_id, *row.top))
            hits = [image == row.image_id for image in row.top]
            label = f"Session {row.session}, trial {row.trial}\nShown: rank {row.rank}"
            strips.append(display.retrieval_tiles(shown, retrieved, row.top_probabilities, hits, label))
        if len(strips[0]) <= _NARROW_STRIP:
            strips = [list(chain(*strips[start : start + 2])) for start in range(0, len(strips), 2)]
        title = (
            f"{self.subject}: {len(self.rows):,} of {counted(self.test_trials, 'test trial')}, ranked by {self.model} "
            f"v{self.version} among {self.rows[0].pool} candidates. Blue: the image shown. Green: the same image, "
            f"retrieved.{_MODE_NOTES[self.mode]} {wording.SIMULATED if self.simulated else ''}"
        )
        return display.plot_tiles(strips, title, width_mm)

    def _brief(self) -> str:
        return f"{counted(len(self.rows), 'test trial')} of {self.subject}, by {self.model} v{self.version}"

    def _records(self) -> list[Record]:
        return [{**row._asdict(), "simulated": self.simulated} for row in self.rows]


def contact_sheet(db: Db, files: StudyFiles, version: VersionRow, mode: Mode, k: int) -> ContactSheet:
    """Lists a version's test trials with their `k` best candidates, the latest session first."""
    if not 1 <= k <= KEPT_TOP:
        raise InputError("invalid_argument", f"k must be from 1 to {KEPT_TOP}, not {k}.")
    subject = version.model.subject
    numbers = session_numbers(subject)
    rankings = read_rankings(files, version.rankings_path)
    trials = zip(rankings.session.tolist(), rankings.trial.tolist(), rankings.image.tolist(), strict=True)
    rows = []
    for index, (session_id, trial, image) in enumerate(trials):
        ranking = stored_ranking(rankings, index, mode)
        top = [image_id for image_id in ranking.images[:k] if image_id >= 0]
        chances = [ranking.probabilities[place] if ranking.probabilities else None for place in range(len(top))]
        rows.append(
            SheetRow(numbers[session_id], trial, image, ranking.rank, ranking.pool, ranking.probability, top, chances)
        )
    rows.sort(key=lambda row: (-row.session, row.trial))
    simulated = read_settings(db).simulated
    return ContactSheet(
        subject.name, subject.participant, version.model.name, version.number, mode, simulated, rows, len(rows)
    )


def export_figure(
    store: Store, found: Retrieval | ContactSheet, out: Path, width_mm: float, dpi: int, overwrite: bool
) -> None:
    """Writes a retrieval or a contact sheet as PDF, SVG or PNG, by the ending of `out`."""
    require_suffix(out, ".pdf", ".svg", ".png")
    narrowest, widest = display.FIGURE_WIDTHS_MM
    coarsest, finest = display.FIGURE_DPIS
    if not (narrowest <= width_mm <= widest and coarsest <= dpi <= finest):
        raise InputError(
            "invalid_argument",
            f"A figure can be {narrowest} to {widest} mm wide, at {coarsest} to {finest} dpi. "
            f"{width_mm:g} mm at {dpi} dpi was asked for.",
        )
    if isinstance(found, Retrieval):
        figure = found.plot(width_mm=width_mm)
    elif 1 <= len(found.rows) <= MAX_TRIALS_IN_A_FIGURE:
        with store.read() as db:
            figure = found.plot(thumbnails(db, found.image_ids), width_mm)
    else:
        raise InputError(
            "invalid_argument",
            f"A figure holds 1 to {MAX_TRIALS_IN_A_FIGURE} test trials, but this sheet has {len(found.rows):,}.",
        )
    suffix = out.suffix.casefold()
    output = Output(store, "model", [found.participant], overwrite, images=found.image_ids)
    output.write(out, display.as_file(figure, suffix.removeprefix("."), dpi), suffix)
