"""The ways in which a table's rows may pair with betas. Pipelines differ in which rows they fit a beta for."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from voxelkeep.handover import Columns
from voxelkeep.intake.tables.sheet import Sheet
from voxelkeep.intake.tables.trial_rows import Trial, is_rest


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


def forms_of_one_session(trials: list[Trial]) -> list[Form]:
    """Lists the forms for betas of this session alone: of all images shown, of all but optional ones, of all rows."""
    shown = [trial for trial in trials if trial.label]
    rest_rows = len(trials) - len(shown)
    rest_note = f"{rest_rows:,} rest or blank rows were dropped." if rest_rows else ""

    optional_counts = Counter(trial.optional for trial in shown if trial.optional)
    if optional_counts:
        optional = " and ".join(f"{count:,} {kind}" for kind, count in optional_counts.items())
        required = [trial for trial in shown if not trial.optional]
        forms = [
            Form(shown, f"{rest_note} The table's {optional} are counted as trials.".strip()),
            Form(required, f"{rest_note} The table's {optional} have no betas, and were dropped.".strip()),
        ]
    else:
        forms = [Form(shown, rest_note)]

    if rest_rows:
        note = f"{rest_rows:,} rest or blank rows have betas. They are kept as trials without an image."
        forms.append(Form(trials, note))
    return forms


def forms_of_all_sessions(sheet: Sheet, columns: Columns, places: list[int], trials: list[Trial]) -> list[Form]:
    """Lists the forms for betas that cover the whole table, without and with its rest rows.

    `places` says which of the sheet's rows are this session's, and `trials` is what they hold.
    """
    note = "The betas cover all the table's sessions; this session's were taken."
    shown_places = [place for place, row in enumerate(sheet.rows) if not is_rest(row, row.text(columns.image))]
    session_places = set(places)
    session_rows = [beta for beta, place in enumerate(shown_places) if place in session_places]
    shown = [trial for trial in trials if trial.label]
    return [
        Form(shown, note, AllSessions(betas=len(shown_places), session_rows=session_rows)),
        Form(trials, note, AllSessions(betas=len(sheet.rows), session_rows=places)),
    ]
