"""The trials of a subject's latest search, the selected trial's images, and the scores."""

from functools import partial

from voxelkeep import Study
from voxelkeep.display import wording
from voxelkeep.jobs import Job
from voxelkeep.searches import GalleryEntry, SearchResult, TrialResult, figures_table, search_summary
from voxelkeep.study import SubjectStatus
from voxelkeep.views import Views
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.dialogs.galleries import AddGalleryDialog, RemoveGalleryDialog, SearchDialog
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets import paths
from voxelkeep_app.gui.widgets.basics import (
    STRETCH,
    Card,
    Placeholder,
    Splitter,
    as_widget,
    button,
    column,
    label,
    row,
    scrolling,
    show_text,
)
from voxelkeep_app.gui.widgets.images import CaptionedImage, ImageGrid
from voxelkeep_app.gui.widgets.table import TableView

_NONE_YET = (
    "Which of any set of images did the subject see?\n\n"
    "Add a gallery, which is a folder of images, and press Search. Without a gallery, the test images are searched.\n"
    "A search can also name classes, and decode betas that have no image, such as mental imagery."
)


def _likeliest_class(trial: TrialResult) -> str:
    """Names the likeliest class, with a tick if it is the true one."""
    if not trial.classes:
        return ""
    guess, _ = trial.classes[0]
    is_correct = trial.true_class and guess.casefold() == trial.true_class.casefold()
    return f"{guess} ✓" if is_correct else guess


def _trial_row(trial: TrialResult) -> list[str]:
    numbers = f"{trial.session}, {trial.trial}" if trial.session else str(trial.trial)
    rank_of_seen = next((str(rank) for rank, hit in enumerate(trial.top, 1) if hit.is_shown), wording.NONE)
    return [numbers, trial.role, rank_of_seen, _likeliest_class(trial)]


def _describe_classes(trial: TrialResult) -> str:
    if not trial.classes:
        return ""
    text = f"Likely classes of the first image: {wording.guesses(trial.classes)}."
    if trial.true_class:
        text += f" True class: {trial.true_class}."
    return text


def _read_images(study: Study, gallery: str | None, trial: TrialResult) -> list[CaptionedImage]:
    """Reads the image seen, if there is one, and then those retrieved from the gallery."""
    retrieved_jpegs = Views(study).gallery_thumbnails(gallery, [hit.image for hit in trial.top])
    seen_jpegs = Views(study).gallery_thumbnails(None, [trial.shown] if trial.shown else [])
    images = [CaptionedImage(jpeg, name, caption="Shown", tone="plain") for name, jpeg in seen_jpegs.items()]
    for rank, hit in enumerate(trial.top, 1):
        jpeg = retrieved_jpegs.get(hit.image)
        images.append(CaptionedImage.retrieved(jpeg, hit.image, rank, f"{hit.score:.2f}", is_seen=hit.is_shown))
    return images


class GalleryPanel(Panel):
    needs_a_model = True

    def build(self) -> None:
        self.found: SearchResult | None = None
        self._galleries: list[GalleryEntry] = []
        self._reader = Background(self, self.live.failed.emit)
        self._image_reader = Background(self, self.live.trouble.emit)
        self.live.job_ended.connect(self._job_ended)

        self.summary = label(role="muted")
        self.notes = label(role="muted")
        self.export_button = button("Export…", self._export)
        self.remove_button = button("Remove a gallery…", self._remove_gallery)
        self.add_button = button("Add a gallery…", lambda: AddGalleryDialog(self, self.live.study).open())
        self.search_button = button("Search…", self._search)
        self.table = TableView("Trials")
        self.figures = TableView("Scores")
        self.table.selected.connect(self._show_trial)

        self.title = label(role="answer")
        self.role = label(role="muted")
        self.classes = label()
        self.images = ImageGrid(columns=6)
        trial_card = Card(self.title, self.role, (self.images, 1), self.classes)

        details = scrolling(column((trial_card, 3), self.figures, self.notes, STRETCH))
        splitter = Splitter("gallery", left=self.table, right=as_widget(column(details)), widths=[330, 760])
        self._body = Placeholder(
            _NONE_YET, splitter, "image-multiple-outline", button("Search…", self._search, "primary")
        )
        controls = row((self.summary, 1), self.export_button, self.remove_button, self.add_button, self.search_button)
        self.set_content(column(controls, (self._body, 1)))

    def _job_ended(self, job: Job) -> None:
        if job.kind == "search":
            self.refresh()

    def show_subject(self, subject: SubjectStatus) -> None:
        study = self.live.study
        self._reader.run(lambda: (study.galleries(), Views(study).latest_search(subject.id)), self._show_contents)

    def _show_contents(self, contents: tuple[list[GalleryEntry], SearchResult | None]) -> None:
        self._galleries, result = contents
        self.remove_button.setVisible(bool(self._galleries))
        self.export_button.setVisible(result is not None)
        self._body.show_content(result is not None)
        self.summary.setText(search_summary(result) if result else "")

        is_new = result != self.found
        self.found = result
        if result and is_new:
            self._list_trials(result)
            self._show_figures(result)
            self._show_trial()

    def _list_trials(self, result: SearchResult) -> None:
        header = ["Trial" if result.request.betas else "Session, trial", "Kind", "Rank", "Class"]
        rows = [_trial_row(trial) for trial in result.trials]
        self.table.show_rows(rows, keys=range(len(rows)), default=0, header=header)

    def _show_figures(self, result: SearchResult) -> None:
        caption, header, rows = figures_table(result)
        self.figures.show_rows(rows, header=header)
        self.figures.fit_height()
        self.figures.setVisible(bool(rows))
        self.notes.setText(caption)

    def _show_trial(self) -> None:
        if self.found is None or self.table.key is None:
            return
        trial = self.found.trials[self.table.key]
        gallery = self.found.request.gallery
        self.title.setText(f"Session {trial.session}, trial {trial.trial}" if trial.session else f"Trial {trial.trial}")
        self.role.setText(wording.ROLE_NOTES[trial.role])
        show_text(self.classes, _describe_classes(trial))
        self._image_reader.run(lambda: _read_images(self.live.study, gallery, trial), self.images.show_images)

    def _search(self) -> None:
        if subject := self.live.subject:
            last_request = self.found.request if self.found else None
            SearchDialog(self, self.live.study, subject, self._galleries, last_request).open()

    def _remove_gallery(self) -> None:
        RemoveGalleryDialog(self, self.live.study, [entry.name for entry in self._galleries]).open()

    def _export(self) -> None:
        result = self.found
        if result and (out := paths.ask_to_save(self, "Export the search", "search", (".csv",))):
            self.live.save(partial(self.live.study.export_search, result, out))
