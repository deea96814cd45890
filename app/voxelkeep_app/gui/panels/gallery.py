"""What a subject's latest search of a gallery found."""

from voxelkeep import wording
from voxelkeep.galleries import showing
from voxelkeep.galleries.results import FoundTrial, SearchResult
from voxelkeep.galleries.showing import GalleryEntry
from voxelkeep.jobs.status import Job
from voxelkeep.status import SubjectStatus
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.dialogs.galleries import AddGalleryDialog, RemoveGalleryDialog
from voxelkeep_app.gui.dialogs.search import SearchDialog
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets import paths
from voxelkeep_app.gui.widgets.basics import (
    STRETCH,
    Card,
    Placeholder,
    SideBySide,
    button,
    column,
    holding,
    label,
    row,
    scrolling,
    show_text,
)
from voxelkeep_app.gui.widgets.pictures import Shown, Strip
from voxelkeep_app.gui.widgets.table import Table

_NONE_YET = (
    "What did the participant see, out of any pictures you like?\n"
    "Add a gallery and press Search. It also names classes, and decodes betas that have no image."
)


def _row(trial: FoundTrial) -> list[str]:
    place = next((str(place) for place, hit in enumerate(trial.top, 1) if hit.is_shown), wording.NONE)
    guess = trial.classes[0][0] if trial.classes else ""
    is_right = guess and guess.casefold() == (trial.true_class or "").casefold()
    where = f"{trial.session}, {trial.trial}" if trial.session else str(trial.trial)
    return [where, trial.role, place, f"{guess}{' ✓' * bool(is_right)}"]


class GalleryPanel(Panel):
    needs_a_model = True

    def build(self) -> None:
        self.found: SearchResult | None = None
        self._galleries: list[GalleryEntry] = []
        self._reader = Background(self, self.live.failed.emit)
        self._painter = Background(self, self.live.trouble.emit)
        self.live.job_ended.connect(self._job_ended)
        self.summary, self.notes = label(role="muted"), label(role="muted")
        self.export_button = button("Export…", self._export)
        self.remove_button = button("Remove a gallery…", self._remove)
        self.add_button = button("Add a gallery…", lambda: AddGalleryDialog(self, self.live.study).open())
        self.search_button = button("Search…", self._search)
        self.table, self.figures = Table("Trials"), Table("Scores")
        self.table.selected.connect(self._show_trial)
        self.title, self.role, self.classes, self.pictures = (
            label(role="answer"),
            label(role="muted"),
            label(),
            Strip(6),
        )
        trial = Card(self.title, self.role, (self.pictures, 1), self.classes)
        right = scrolling(column((trial, 3), self.figures, self.notes, STRETCH))
        self._body = Placeholder(_NONE_YET, SideBySide("gallery", self.table, holding(column(right)), [330, 760]))
        buttons = self.export_button, self.remove_button, self.add_button, self.search_button
        self.set_content(column(row((self.summary, 1), *buttons), (self._body, 1)))

    def _job_ended(self, job: Job) -> None:
        if job.kind == "search":
            self.refresh()

    def show_subject(self, subject: SubjectStatus) -> None:
        study = self.live.study
        self._reader.run(lambda: (study.galleries(), study.found(subject.id)), self._show)

    def _show(self, read: tuple[list[GalleryEntry], SearchResult | None]) -> None:
        self._galleries, found = read
        self.remove_button.setVisible(bool(self._galleries))
        self.export_button.setVisible(found is not None)
        self._body.show_content(found is not None)
        self.summary.setText(showing.search_summary(found) if found else "")
        is_new, self.found = found != self.found, found
        if found and is_new:
            header = ["Trial" if found.request.betas else "Session, trial", "Kind", "Place", "Class"]
            self.table.show_rows([_row(trial) for trial in found.trials], range(len(found.trials)), 0, header)
            caption, header, rows = showing.figures_table(found)
            self.figures.show_rows(rows, header=header)
            self.figures.fit_height()
            self.figures.setVisible(bool(rows))
            self.notes.setText(caption)
            self._show_trial()

    def _show_trial(self) -> None:
        if self.found is None or self.table.key is None:
            return
        trial, gallery, study = self.found.trials[self.table.key], self.found.request.gallery, self.live.study
        self.title.setText(f"Session {trial.session}, trial {trial.trial}" if trial.session else f"Trial {trial.trial}")
        self.role.setText(wording.ROLE_NOTES[trial.role])
        truth = f" True class: {trial.true_class}." if trial.true_class else ""
        show_text(
            self.classes, f"The first image shows: {wording.guesses(trial.classes)}.{truth}" * bool(trial.classes)
        )

        def read() -> list[Shown]:
            jpegs = study.gallery_thumbnails(gallery, [hit.image for hit in trial.top])
            seen = [trial.shown] if trial.shown else []
            return [
                *(Shown(jpeg, name, "Seen", "plain") for name, jpeg in study.gallery_thumbnails(None, seen).items()),
                *(
                    Shown.retrieved(jpegs.get(h.image), h.image, at, h.score, h.is_shown)
                    for at, h in enumerate(trial.top, 1)
                ),
            ]

        self._painter.run(read, self.pictures.show_pictures)

    def _search(self) -> None:
        if subject := self.live.subject:
            SearchDialog(
                self, self.live.study, subject, self._galleries, self.found.request if self.found else None
            ).open()

    def _remove(self) -> None:
        RemoveGalleryDialog(self, self.live.study, [entry.name for entry in self._galleries]).open()

    def _export(self) -> None:
        if (found := self.found) and (out := paths.ask_to_save(self, "Export the search", "search", (".csv",))):
            self.live.act(lambda: self.live.study.export_search(found, out))
