"""Dialogs that import one session or a whole dataset. Each shows a preview before anything is stored."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import QSignalBlocker, QTimer
from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QCheckBox, QLineEdit, QSpinBox, QTabWidget, QWidget

from voxelkeep import Study, inbox, io, study
from voxelkeep.arguments import validated
from voxelkeep.display import wording
from voxelkeep.errors import InputError
from voxelkeep.handover import MAX_SESSIONS, Handover
from voxelkeep.text import comma_separated, with_label
from voxelkeep.views import Views
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.dialogs.dialog import Form, RequestDialog, SubjectField
from voxelkeep_app.gui.dialogs.reading_options import AUTO_MASKS, ColumnMapper, RowChooser, SeriesOptions, VoxelOptions
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.widgets.basics import (
    STRETCH,
    Choice,
    as_widget,
    button,
    column,
    label,
    named,
    row,
    scrolling,
    show_text,
)
from voxelkeep_app.gui.widgets.images import CaptionedImage, ImageGrid
from voxelkeep_app.gui.widgets.paths import PathField, dropped_paths
from voxelkeep_app.gui.widgets.table import TableView

_NO_FOLDER = "Choose a BIDS dataset with fMRIPrep's output, an NSD tree, or a folder of sub-<id>/ses-<label> folders."
_EXCLUSION_CHOICES = [
    ("Keep them if they fit the new files", None),
    ("Keep: exclude the same run and trial numbers", "keep"),
    ("Drop: exclude nothing", "drop"),
]
_KINDS_OF_DATA = [("Time series", "bold"), ("Betas", "betas")]
_NO_FILES = (
    "Drop the session's folder here, or choose its data and its trial table. The first trials then appear, beside "
    "their images."
)


class _ImportDialog(RequestDialog):
    """A form that previews its files once the typing pauses, and can be confirmed only after a good preview."""

    def __init__(self, parent: QWidget, title: str, verb: str, opened: Study) -> None:
        super().__init__(parent, title, verb)
        self._study = opened
        self._preview_timer = QTimer(self, singleShot=True, interval=250)
        self._preview_timer.timeout.connect(self._preview)
        self.skip_missing = QCheckBox("Skip trials whose image is not found")
        self.skip_missing.setChecked(opened.settings.skipped_missing_images)
        self.series = SeriesOptions()
        self.tabs = QTabWidget()
        self.allow(False)

    def _offer_tab(self, text: str, page: QWidget, *fix_names: str) -> None:
        """Offers a button that leads to the tab on which these fixes are made."""
        self.offer_fix(text, lambda: self.tabs.setCurrentWidget(page), *fix_names)

    def _offer_series_fixes(self) -> None:
        self.offer_fix("Leave those runs out", self.series.skip_incomplete.click, "skip_incomplete_runs")
        self.offer_fix("Leave those trials out", self.series.trim_events.click, "trim_events")
        names = ("tasks", "space", "prefer", "repetition_time", "shift_events")
        self._offer_tab("Open Task and timing", self.series, *names)

    def _changed(self, *_: object) -> None:
        self.allow(False)
        self._preview_timer.start()

    def _preview(self) -> None:
        raise NotImplementedError


class AddSessionDialog(_ImportDialog):
    """A form for one session's files, with a preview of its first trials."""

    def __init__(self, parent: QWidget, live: LiveStudy, replacing: int | None, files: Sequence[Path]) -> None:
        super().__init__(parent, "Import session", "Import, update and report", live.study)
        self._live = live
        self._is_import_only = False
        self._is_kind_chosen = False
        self._found: dict[str, list[Path]] = {}  # by field: what was filled in to go with the data
        self._proposed: list[Path] = []  # the data that were filled in without being asked for
        self._status = live.status
        self._replacing = replacing
        self._is_number_chosen = False  # True once the operator or the files' names have given the number.
        self._previewer = Background(self, self._show_problem)
        self._sorter = Background(self, self._show_problem)
        self._complete_soon = QTimer(self, singleShot=True, interval=200)
        self._complete_soon.timeout.connect(self._complete)

        self._build_fields(live)
        self._build_preview_tabs()
        self._lay_out()
        self._connect_signals()
        self._offer_fixes()
        self.setAcceptDrops(True)
        self.succeeded.connect(lambda started: live.follow_import(*started))

        self._suggest_number()
        self.kind.select(self._usual_kind())
        self._show_kind()
        if replacing:
            self._replace(replacing)
            subject = self.subject.currentText()
            self._sorter.run(lambda: Views(self._study).handover(subject, replacing), self._fill_in_earlier)
        elif files:
            self.take_files(files)
        else:
            self._propose()

    def _build_fields(self, live: LiveStudy) -> None:
        self.subject = SubjectField(live.status, live.subject.id if live.subject else "")
        self.number = named(QSpinBox(minimum=1, maximum=MAX_SESSIONS), "Session")
        self.date = named(QLineEdit(placeholderText="YYYY-MM-DD"), "Scan date")
        self.kind = Choice("Preprocessed time series, or betas made elsewhere", self._show_kind, _KINDS_OF_DATA)
        self.fields = {
            "data": PathField("Data", "files or a folder", "The session's folder, or its files"),
            "trials": PathField("Trial table", "files or a folder", "The events or a table: one file, or one per run"),
            "mask": PathField("Mask", "files", "For volumes, with a subject's first session"),
            "confounds": PathField("Confounds", "files", "Optional: fMRIPrep's, one file per run"),
        }
        self.in_order = QCheckBox("Pair the files in the order given, whatever their names")

        self.exclusions = Choice("Earlier exclusions", self._changed, _EXCLUSION_CHOICES, max_width=420)
        self._excluded = label(role="muted", wrap=False)
        self._exclusions_row = row(self.exclusions, self._excluded, STRETCH)

    def _build_preview_tabs(self) -> None:
        self.summary = label(_NO_FILES)
        self.consequence = label(role="muted")
        self.consequence.hide()
        self.question = label(role="problem")
        self.renumber_button = button("", self._renumber)
        self._question_row = as_widget(row((self.question, 1), self.renumber_button))
        self._question_row.hide()
        self._named_number: int | None = None
        self.import_only_button = button("Import only", self._import_only)
        self.reading_notes = label(role="muted")
        self.images = ImageGrid(8, 150)
        self.columns = ColumnMapper()
        self.rows = RowChooser()
        self.voxels = VoxelOptions()
        notes = scrolling(column(self.reading_notes, STRETCH))
        self.tabs.addTab(as_widget(column(self.summary, (self.images, 2), (notes, 1)), 8), "First trials")
        self.tabs.addTab(self.columns, "Columns")
        self.tabs.addTab(self.rows, "Rows")
        self.tabs.addTab(self.voxels, "Mask and axes")
        self.tabs.addTab(self.series, "Task and timing")

    def _lay_out(self) -> None:
        subject_row = row(
            (self.subject, 2), label("Session", wrap=False), self.number, label("Scanned", wrap=False), (self.date, 1)
        )
        self.form.addRow("Subject", subject_row)
        self.form.addRow(self.subject.question)
        self.form.addRow(self.kind, self.fields["data"])
        for name in ("trials", "mask", "confounds"):
            self.form.addRow(self.fields[name].name, self.fields[name])
        self.notes = self.form.add("Notes", QLineEdit())
        self.form.addRow("", row(self.skip_missing, self.in_order, STRETCH))
        self.form.addRow("Earlier exclusions", self._exclusions_row)
        self.form.setRowVisible(self._exclusions_row, False)
        parts = (self.form, self._question_row, (self.tabs, 1), self.consequence)
        self.set_content(*parts, width=860, other_buttons=[self.import_only_button])
        self.resize(940, 620)

    def _connect_signals(self) -> None:
        self.subject.currentTextChanged.connect(self._suggest_number)
        self.subject.currentTextChanged.connect(self._propose)
        self.fields["trials"].changed.connect(self.columns.forget)
        self.fields["trials"].changed.connect(self.rows.forget)
        self.fields["data"].changed.connect(self.series.forget)
        self.fields["data"].chosen.connect(self._complete_soon.start)
        for name in ("trials", "confounds"):  # What the user has chosen stays, even if it was also found.
            self.fields[name].chosen.connect(lambda name=name: self._found.pop(name, None))
        self.kind.activated.connect(self._kind_chosen)
        self.fields["mask"].changed.connect(self.voxels.forget)

        self.subject.currentTextChanged.connect(self._changed)
        self.subject.answered.connect(self._changed)
        self.number.valueChanged.connect(self._number_chosen)
        self.date.textChanged.connect(self._changed)
        self.skip_missing.toggled.connect(self._changed)
        self.in_order.toggled.connect(self._changed)
        for options in (self.rows, self.columns, self.voxels, self.series):
            options.changed.connect(self._changed)
        for field in self.fields.values():
            field.changed.connect(self._changed)

    def _offer_fixes(self) -> None:
        self.offer_fix("Replace it", lambda: self._replace(self.number.value()), "replace")
        self.offer_fix("Skip those trials", self.skip_missing.click, "skip_missing_images")
        self.offer_fix("Pair them in the order given", self.in_order.click, "in_order")
        self.offer_fix("Resample the mask", self._resample, "resample_mask")
        self.offer_fix("Import them as time series", lambda: self.kind.select("bold"), "bold")
        self.offer_fix("Choose", self.exclusions.showPopup, "exclusions")
        self._offer_tab("Choose the columns", self.columns, "columns", "image", "onset", "trigger", "ids_from")
        self._offer_tab("Choose the rows", self.rows, "keep", "drop")
        self._offer_tab("Open Mask and axes", self.voxels, "auto_mask", "threshold", "array", "layout")
        self._offer_series_fixes()

    def _replace(self, number: int) -> None:
        """Turns the form into one that replaces a session, and says which sessions will be trained on again."""
        self._replacing = number
        self.number.setValue(number)
        self.subject.setEnabled(False)
        self.number.setEnabled(False)
        self.setWindowTitle(f"Replace session {number}")
        self.ok_button.setText("Replace")
        self.import_only_button.hide()
        if subject := self._status.subject(self.subject.currentText().strip()) if self._status else None:
            show_text(self.consequence, wording.to_be_learned({subject.id: subject.learned_since([number])}))
        self._changed()

    def _resample(self) -> None:
        self.voxels.resample.setChecked(True)
        self.tabs.setCurrentWidget(self.voxels)

    def _kind_chosen(self) -> None:
        self._is_kind_chosen = True

    def _renumber(self) -> None:
        if self._named_number:
            self.number.setValue(self._named_number)

    def _import_only(self) -> None:
        self._is_import_only = True
        self.ok_button.click()
        self._is_import_only = False

    def _show_files(self, files: Mapping[str, Any]) -> None:
        """Fills in every file, from the fields of a handover."""
        self.fields["data"].set_paths(files.get("bold") or files.get("betas") or ())
        for name in ("trials", "confounds"):
            self.fields[name].set_paths(files.get(name, ()))
        if self.fields["data"].paths:
            self.kind.select("bold" if files["bold"] else "betas")
            self.skip_missing.setChecked(files["skip_missing_images"])
        self.voxels.array.setText(files.get("array") or "")
        self.voxels.axes.select(files.get("layout"))

    def _propose(self) -> None:
        """Fills in the subject's next session if its files were found, unless the user has chosen any."""
        if self._replacing or self.fields["data"].paths != self._proposed:
            return
        proposal = self._live.proposals.get(self.subject.currentText())
        if proposal and proposal.number == self.number.value():
            self._show_files(proposal.fields)
        elif self._proposed:
            self._show_files({})
        else:
            return
        self._proposed = self.fields["data"].paths
        self._found = {name: self.fields[name].paths for name in ("trials", "confounds")}

    def _drop_found_files(self) -> None:
        """Empties the fields that were filled in to go with the data, since those are being replaced."""
        for name, paths in self._found.items():
            if self.fields[name].paths == paths:
                self.fields[name].set_paths([])
        self._found = {}

    def _complete(self) -> None:
        """Tells betas from time series in the data that the user chose, and finds the other files in a folder."""
        paths = self.fields["data"].paths
        self._drop_found_files()
        self._sorter.run(lambda: io.guess_handover(paths) if io.holds_one_session(paths) else {}, self._fill_in_rest)

    def _fill_in_rest(self, guess: dict[str, Any]) -> None:
        if guess.get("kind") and not self._is_kind_chosen:
            self.kind.select(guess["kind"])
        is_new = not self._sessions_of(self.subject.currentText())
        for name in ("trials", "confounds", "mask") if is_new else ("trials", "confounds"):
            field = self.fields[name]
            if not field.paths:
                field.set_paths(guess.get(name, ()))
                self._found[name] = field.paths

    def _fill_in_earlier(self, handover: Handover | None) -> None:
        """Fills in the files that the session came from, because usually only one of them was wrong."""
        if handover is None or any(field.paths for field in self.fields.values()):
            return
        self._show_files(dict(handover))
        self.in_order.setChecked(handover.in_order)
        self.series.repetition_time.setValue(handover.repetition_time or 0)
        self.series.shift.setValue(handover.shift_events)
        self.series.trim_events.setChecked(handover.trim_events)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(bool(dropped_paths(event)))

    def dropEvent(self, event: QDropEvent) -> None:
        self.take_files(dropped_paths(event))

    def take_files(self, paths: Sequence[Path]) -> None:
        """Guesses in the background which of the files is which, and fills in the form."""
        self._sorter.run(lambda: io.guess_handover(paths), self._fill_in)

    def _fill_in(self, guess: dict[str, Any]) -> None:
        """Fills in the dropped files. The other fields are kept, unless the files are a whole session."""
        found = [kind for _, kind in _KINDS_OF_DATA if guess[kind]]
        if found:
            self.kind.select(found[0] if len(found) == 1 else self._usual_kind())
        guess["data"] = guess[self.kind.value]
        if guess["data"]:
            self._drop_found_files()
        is_whole = guess["data"] and guess["trials"]
        for name, field in self.fields.items():
            if guess[name] or (is_whole and name != "mask"):
                field.set_paths(guess[name])
        if not self._replacing:
            self.subject.setCurrentText(guess.get("subject", self.subject.currentText()))
            self._is_number_chosen |= "number" in guess
            self.number.setValue(guess.get("number", self.number.value()))

    def _usual_kind(self) -> str:
        """Returns the kind of data of the subject's latest session or, for a new subject, of the study's last."""
        all_sessions = [each for subject in self._status.subjects for each in subject.sessions] if self._status else []
        sessions = self._sessions_of(self.subject.currentText()) or all_sessions
        return "betas" if sessions and not sessions[-1].imported.fitting else "bold"

    def _show_kind(self) -> None:
        """Shows the options of the chosen kind of data."""
        self.tabs.setTabVisible(self.tabs.indexOf(self.series), self.kind.value == "bold")
        self._changed()

    def _sessions_of(self, subject_id: str) -> list[study.SessionStatus]:
        """Returns the sessions that a subject had when the dialog was opened. A new subject has none."""
        subject = self._status.subject(subject_id) if self._status else None
        return subject.sessions if subject else []

    def _suggest_number(self) -> None:
        """Suggests the subject's next number, unless one has been chosen."""
        if not self._is_number_chosen:
            sessions = self._sessions_of(self.subject.currentText())
            with QSignalBlocker(self.number):
                self.number.setValue(sessions[-1].number + 1 if sessions else 1)

    def _number_chosen(self) -> None:
        self._is_number_chosen = True
        self._changed()

    def _handover(self) -> Handover:
        """Reads the form. Raises InputError if it is not valid."""
        files = {self.kind.value if name == "data" else name: field.paths for name, field in self.fields.items()}
        series = self.series.values() if self.kind.value == "bold" else {}
        columns = self.columns.values()
        columns |= self.rows.values(is_needed=bool(columns))
        return validated(
            Handover,
            subject=self.subject.value(),
            number=self.number.value(),
            scan_date=self.date.text().strip() or None,
            notes=self.notes.text(),
            skip_missing_images=self.skip_missing.isChecked(),
            replace=bool(self._replacing),
            exclusions=self.exclusions.value,
            in_order=self.in_order.isChecked(),
            columns=columns or None,
            **files,
            **series,
            **self.voxels.values(),
        )

    def _preview(self) -> None:
        """Reads the chosen files in the background, as far as their first trials."""
        if not (self.fields["data"].paths and self.fields["trials"].paths):
            self._previewer.run(lambda: study.Preview(summary=_NO_FILES), self._show_preview)
            return
        try:
            handover = self._handover()
        except InputError as error:
            self._show_preview(study.Preview(problem=error.message, fixes=error.fixes))
            return
        self.summary.setText("Reading the files…")
        self._previewer.run(lambda: Views(self._study).preview(handover), self._show_preview)

    def _show_problem(self, message: str) -> None:
        self._show_preview(study.Preview(problem=message))

    def _show_preview(self, preview: study.Preview) -> None:
        self._excluded.setText(f"Excluded so far: {preview.exclusions}")
        self.form.setRowVisible(self._exclusions_row, bool(preview.exclusions))
        self.summary.setText(preview.summary)
        self._show_questions(preview)
        self.reading_notes.setText("\n".join(preview.notes))
        self.show_problem(preview.problem, preview.fixes)
        self.images.show_images(
            [CaptionedImage(trial.jpeg, trial.name, f"Trial {trial.number}") for trial in preview.trials]
        )

        if preview.offer.spaces:
            self.series.show_offer(preview.offer, preview.remembered)
            if preview.problem and self.series.needs_choice:
                self.tabs.setCurrentWidget(self.series)
        if preview.header:
            self.columns.show_preview(preview)
            self.rows.show_preview(preview)
            self.voxels.show_preview(preview)
            if preview.columns is None:
                self.tabs.setCurrentWidget(self.columns)
            elif preview.offers:
                self.tabs.setCurrentWidget(self.rows)

        is_readable = bool(preview.trials) and not preview.problem
        is_out_of_date = self._preview_timer.isActive()
        self.allow(is_readable and not is_out_of_date)

    def _show_questions(self, preview: study.Preview) -> None:
        self.question.setText(
            " ".join([*preview.questions, "If you import them like this, the session will need review."])
        )
        self._question_row.setVisible(bool(preview.questions))
        self._named_number = None if self._replacing else preview.named_number
        self.renumber_button.setText(f"Import as session {self._named_number}")
        self.renumber_button.setVisible(self._named_number is not None)

    def request(self) -> Callable[[], tuple[int, str, int]]:
        handover = self._handover()
        sessions = self._sessions_of(handover.subject)
        was_learned = any(session.number == self._replacing and session.state == "learned" for session in sessions)
        is_whole_routine = not (self._replacing or self._is_import_only)
        start = partial(self._study.start_add, handover, was_learned or is_whole_routine, then_report=is_whole_routine)
        return lambda: (start(), handover.subject, handover.number)


def _plan_rows(session: inbox.PlannedSession) -> list[list[str]]:
    """Gives a row for the session, and one for each group of its runs."""
    number = with_label(session.number, session.label) if session.number else session.place
    data = "time series" if session.is_time_series else "betas"
    if session.mask:
        data += f", with {session.mask}"
    rows = [[session.subject, number, data if session.number else "", session.fate_in_words, session.reason]]
    return rows + [["", "", group.name, group.fate_in_words, group.reason] for group in session.run_groups]


class AddDatasetDialog(_ImportDialog):
    """A form that queues the import of each session of a dataset that the study lacks."""

    def __init__(self, parent: QWidget, opened: Study, folder: Path | None = None) -> None:
        super().__init__(parent, "Import a whole dataset", "Import", opened)
        self._previewer = Background(self, lambda message: self._show_preview(inbox.DatasetPlan(problem=message)))
        self.folder = self.form.add("Folder", PathField("Dataset", "folder"))
        self.subjects = self.form.add(
            "Subjects", QLineEdit(placeholderText="All subjects, or their ids separated by commas")
        )
        self.mask_files = self.form.add("Mask", PathField("Mask", "files", "Optional: one for every subject"))
        self.auto_mask = self.form.add("Voxels", Choice("A new subject's voxels", self._changed, AUTO_MASKS))
        self.replace = QCheckBox("Import a session again if it has gained runs")
        self.replace.toggled.connect(self._changed)
        self.form.addRow("", row(self.skip_missing, self.replace, STRETCH))
        self._build_tabs()
        self.set_content(self.form, (self.tabs, 1), width=860)
        self.resize(1000, 620)

        self.folder.changed.connect(self.series.forget)
        for field in (self.folder, self.mask_files, self.derivatives, self.series):
            field.changed.connect(self._changed)
        for line in (self.subjects, self.variant, self.roi):
            line.textChanged.connect(self._changed)
        if folder:
            self.folder.set_paths([folder])

    def _build_tabs(self) -> None:
        self.summary = label(_NO_FOLDER)
        self.sessions = TableView("Sessions", ["Subject", "Session", "Data", "Plan", "Reason"])
        places = Form()
        hint = "If it is not in the dataset's derivatives"
        self.derivatives = places.add("fMRIPrep's output", PathField("fMRIPrep's output", "folder", hint))
        hint = "If there are several, such as func1pt8mm/betas_fithrf"
        self.variant = places.add("NSD's betas", QLineEdit(placeholderText=hint))
        self.roi = places.add("NSD's mask", QLineEdit("nsdgeneral"))
        places_page = as_widget(places, 8)
        self.tabs.addTab(as_widget(column(self.summary, (self.sessions, 1)), 8), "Sessions")
        self.tabs.addTab(self.series, "Task and timing")
        self.tabs.addTab(places_page, "Where the data are")
        self._offer_tab("Open Where the data are", places_page, "derivatives", "variant")
        self._offer_series_fixes()

    def _options(self) -> dict[str, Any]:
        series = self.series.values()
        return {
            "subjects": comma_separated(self.subjects.text()) or None,
            "variant": self.variant.text().strip() or None,
            "roi": self.roi.text().strip(),
            "derivatives": self.derivatives.path,
            "mask": self.mask_files.paths,
            "auto_mask": self.auto_mask.value,
            "skip_missing_images": self.skip_missing.isChecked(),
            "replace": self.replace.isChecked(),
            **series,
            "tasks": series["tasks"] or None,
            "prefer": series["prefer"] or None,
        }

    def _preview(self) -> None:
        folder = self.folder.path
        options = self._options()
        if folder:
            self.summary.setText("Looking for sessions…")
            self._previewer.run(lambda: self._study.preview_dataset(folder, **options), self._show_preview)
        else:
            self._previewer.run(inbox.DatasetPlan, self._show_preview)

    def _show_preview(self, preview: inbox.DatasetPlan) -> None:
        new = sum(session.fate == "imported" for session in preview.sessions)
        self.summary.setText(preview.summary if preview.sessions else _NO_FOLDER)
        self.sessions.show_rows([line for session in preview.sessions for line in _plan_rows(session)])
        self.show_problem(preview.problem, preview.fixes)
        self.series.show_offer(preview.offer, preview.remembered)
        if preview.problem and self.series.needs_choice:
            self.tabs.setCurrentWidget(self.series)
        self.allow(new > 0 and not preview.problem and not self._preview_timer.isActive())

    def request(self) -> Callable[[], list[int]]:
        folder = self.folder.path
        if folder is None:
            raise InputError("missing_option", "Choose the dataset's folder.")
        options = self._options()
        return lambda: self._study.start_add_dataset(folder, **options)
