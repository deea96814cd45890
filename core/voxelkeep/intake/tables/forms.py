"""The ways in which a table's rows may pair with betas. Pipelines differ in which rows they fit a beta for."""

from collections import Counter
from dataclasses import dataclass
from itertools import combinations, product
from typing import NamedTuple

from voxelkeep.handover import Columns
from voxelkeep.intake.tables.sheet import Sheet
from voxelkeep.intake.tables.trial_rows import Trial, shown_label


class AllSessions(NamedTuple):
    """A file of betas that covers every session in the table: its length, and this session's rows in it."""

    betas: int
    session_rows: list[int]


@dataclass(frozen=True)
class Form:
    """One way in which the table's rows may pair with betas."""

    trials: list[Trial]
    note: str = ""  # for the operator, if this form is taken
    of_all: AllSessions | None = None

    @property
    def betas(self) -> int:
        """How many trials the files of betas must hold."""
        return self.of_all.betas if self.of_all else len(self.trials)


def _optional_forms(shown: list[Trial], opening: str) -> list[Form]:
    """Lists a form for each choice among the kinds of trial that may have no betas, the fullest first."""
    counts = Counter(trial.optional for trial in shown if trial.optional)
    forms = []
    for size in range(len(counts) + 1):
        for without in combinations(counts, size):
            sentences = [opening]
            for kind, count in counts.items():
                fate = "have no betas, and were dropped" if kind in without else "are counted as trials"
                sentences.append(f"The table's {count:,} {kind} {fate}.")
            forms.append(Form([trial for trial in shown if trial.optional not in without], " ".join(sentences).strip()))
    return forms


def _fate(count: int, what: str, have_betas: bool) -> str:
    """Words what became of some rows that are no trials, if there are any."""
    if not count:
        return ""
    if have_betas:
        return f"{count:,} {what} have betas. They are kept as trials without an image."
    return f"{count:,} {what} were dropped."


def forms_of_one_session(trials: list[Trial]) -> list[Form]:
    """Lists the forms for betas of this session alone. Rest rows, and those not chosen, may have betas or not."""
    unchosen = sum(trial.is_dropped for trial in trials)
    rest = sum(not trial.label for trial in trials) - unchosen
    forms = []
    for with_rest, with_unchosen in product(sorted({False, rest > 0}), sorted({False, unchosen > 0})):
        fates = [_fate(rest, "rest or blank rows", with_rest), _fate(unchosen, "rows not chosen", with_unchosen)]
        note = " ".join(fates).strip()
        kept = [trial for trial in trials if trial.label or (with_unchosen if trial.is_dropped else with_rest)]
        fullest, *others = _optional_forms(kept, note)
        forms.append(fullest)
        if not with_rest and not with_unchosen:
            forms += others
    return forms


def forms_of_all_sessions(sheet: Sheet, columns: Columns, places: list[int], trials: list[Trial]) -> list[Form]:
    """Lists the forms for betas that cover the whole table, without and with its rest rows.

    `places` says which of the sheet's rows are this session's, and `trials` is what they hold.
    """
    note = "The betas cover all the table's sessions; this session's were taken."
    shown_places = [place for place, row in enumerate(sheet.rows) if shown_label(row, columns)]
    session_places = set(places)
    session_rows = [beta for beta, place in enumerate(shown_places) if place in session_places]
    shown = [trial for trial in trials if trial.label]
    return [
        Form(shown, note, AllSessions(betas=len(shown_places), session_rows=session_rows)),
        Form(trials, note, AllSessions(betas=len(sheet.rows), session_rows=places)),
    ]
