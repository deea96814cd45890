"""The engine's one door. Whatever the window can do is a method here.

NumPy, readers of lab formats and the report's libraries are imported where they are used, so that opening a study
is quick. torch is imported by the worker process alone.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import platformdirs

from voxelkeep.actions import models
from voxelkeep.compared import Compared
from voxelkeep.errors import InputError, VoxelkeepError
from voxelkeep.experiments import Comparison
from voxelkeep.fields import validated
from voxelkeep.handover import Handover
from voxelkeep.jobs import queue, submitting
from voxelkeep.jobs.client import Jobs, Watcher
from voxelkeep.progress import SILENT, Progress
from voxelkeep.recipes import Recipe, named_recipe
from voxelkeep.searches import Found, GallerySource, Search
from voxelkeep.settings import DEFAULT_CLIP, Settings
from voxelkeep.store import lookup
from voxelkeep.store.database import Store
from voxelkeep.store.outputs import require_folder, require_replaceable, require_suffix
from voxelkeep.store.places import COMPARISON_FILES, DATABASE, report_name
from voxelkeep.upkeep import pruning
from voxelkeep.upkeep.finishing import finish_removals, try_to_finish_interrupted_commands
from voxelkeep.views import searches
from voxelkeep.views.charts import Chart
from voxelkeep.views.comparisons import ComparisonEntry, comparison_entries, read_comparison
from voxelkeep.views.models import choose_version
from voxelkeep.views.sessions import SessionStatus, session_statuses
from voxelkeep.views.status import StudyStatus, study_status
from voxelkeep.views.upkeep import Event, disk_use, history

if TYPE_CHECKING:
    from voxelkeep.doctor import Finding
    from voxelkeep.intake.space import Region
    from voxelkeep.jobs.inbox import Inbox
    from voxelkeep.jobs.verifying import Damage
    from voxelkeep.upkeep.backups import Backup
    from voxelkeep.upkeep.unlisted import Unlisted
    from voxelkeep.views.curves import ModelCurves
    from voxelkeep.views.inside import Inside
    from voxelkeep.views.preview import Preview
    from voxelkeep.views.retrieval import Mode, Retrieval, TrialEntry

PathLike = Path | str


class Study:
    """Opens the study at `path`. Methods named `start_…` queue a job and return its id at once."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser().resolve()
        self._store = Store.open(self.path)
        self.jobs = Jobs(self._store)
        self.not_restored: list[str] = []  # after `restore`: what had been lost before the backup was made
        self._inbox: Inbox | None = None
        try_to_finish_interrupted_commands(self._store)

    @classmethod
    def create(
        cls,
        path: PathLike,
        images: PathLike,
        test_images: PathLike | None = None,
        progress: Progress = SILENT,
        **settings: Any,
    ) -> Self:
        """`settings` are fields of `Settings`."""
        from voxelkeep.actions.creating import create_study

        create_study(
            Path(path).expanduser().resolve(),
            Path(test_images) if test_images else None,
            progress,
            images=images,
            **settings,
        )
        return cls(path)

    @classmethod
    def demo(cls, path: PathLike | None = None) -> tuple[Self, int | None]:
        """The simulated participant's study, and the job that is still filling it, if any."""
        from voxelkeep.simulation.demo import write_stimuli

        root = Path(path or Path(platformdirs.user_data_dir("voxelkeep"), "demo")).expanduser()
        if (root / DATABASE).exists():
            study = cls(root)
            if not study.settings.simulated:
                raise InputError(f"{root} is a real study. Choose another folder for the demo.")
        else:
            study = cls.create(root, *write_stimuli(root), simulated=True)
        return study, study.jobs.start(submitting.submit_demo)

    @property
    def settings(self) -> Settings:
        return self._store.settings()

    def configure(self, **changes: Any) -> None:
        from voxelkeep.actions.creating import configure

        configure(self._store, **changes)

    def status(self) -> StudyStatus:
        with self._store.read() as db:
            return study_status(db)

    def revision(self) -> int:
        """Rises with every change, so that a client knows when to look again."""
        with self._store.read() as db:
            return lookup.latest_event(db)

    def session(self, subject: str, number: int) -> SessionStatus:
        with self._store.read() as db:
            row = lookup.get_session(db, subject, number)
            return session_statuses(row.subject)[row.subject.sessions.index(row)]

    # Taking sessions in

    def preview(self, handover: Handover) -> Preview:
        from voxelkeep.views.previewing import preview_session

        return preview_session(self._store, handover)

    def add_session(
        self,
        subject: str,
        number: int,
        betas: PathLike | Sequence[PathLike],
        trials: PathLike | Sequence[PathLike],
        progress: Progress = SILENT,
        **options: Any,
    ) -> SessionStatus:
        """`options` are fields of `Handover`. A refusal leaves the study as it was, to the byte."""
        from voxelkeep.actions.adding import add_session

        handover = validated(Handover, subject=subject, number=number, betas=betas, trials=trials, **options)
        self._store.check()
        add_session(self._store, handover, progress, self._store.write)
        return self.session(handover.subject, number)

    def start_add(self, handover: Handover, then_update: bool = False) -> int:
        """Queues an import. With `then_update`, an update of the subject follows if the session was taken."""
        return self.jobs.start(lambda db: submitting.submit_import(db, handover, then_update=then_update))

    def check(self, subject: str, number: int, watcher: Watcher | None = None) -> SessionStatus:
        """Scores a waiting session with the current model. `update` does this too, before it learns."""
        if job := self.jobs.start(lambda db: submitting.submit_check(db, subject, number)):
            self.jobs.wait(job, watcher)
        return self.session(subject, number)

    def start_add_dataset(
        self,
        folder: PathLike,
        subjects: Sequence[str] = (),
        variant: str | None = None,
        roi: str = "nsdgeneral",
        **options: Any,
    ) -> list[int]:
        """Queues every session of an NSD tree, or of a folder of sessions, that the study does not have."""
        from voxelkeep.intake.folders import find_dataset

        found = find_dataset(Path(folder).expanduser().absolute(), subjects, variant, roi)
        return self.jobs.start(lambda db: submitting.submit_dataset(db, found, options))

    def poll_inbox(self) -> list[int]:
        """Queues the inbox's sessions that are whole, and unchanged since the previous call."""
        from voxelkeep.jobs.inbox import Inbox

        finish_removals(self._store)  # Their folders must not be imported again.
        self._inbox = self._inbox or Inbox(self._store)
        jobs = self._inbox.poll()
        self.jobs.resume()
        return jobs

    @staticmethod
    def sort_files(paths: Sequence[Path]) -> dict[str, Any]:
        """Guesses a `Handover`'s fields from the names of files and folders."""
        from voxelkeep.intake.folders import guess_handover

        return guess_handover(paths)

    @staticmethod
    def regions(mask: Sequence[PathLike]) -> list[Region]:
        from voxelkeep.intake.masks import read_atlas

        return read_atlas([Path(path) for path in mask]).regions()

    # The operator's decisions

    def accept(self, subject: str, number: int) -> None:
        from voxelkeep.actions.curating import accept_session

        accept_session(self._store, subject, number)

    def exclude(
        self, subject: str, number: int, reason: str = "", runs: Collection[int] = (), trials: Collection[int] = ()
    ) -> None:
        """The whole session, or only some runs or trials. The next update rebuilds what had learned them."""
        from voxelkeep.actions import curating

        if runs or trials:
            curating.exclude_trials(self._store, subject, number, runs, trials, reason)
        else:
            curating.exclude_session(self._store, subject, number, reason)

    def set_notes(self, subject: str, number: int, notes: str) -> None:
        from voxelkeep.actions.curating import set_notes

        set_notes(self._store, subject, number, notes)

    # Models

    def create_model(
        self, subject: str, name: str, recipe: Recipe | str, changes: dict[str, Any] | None = None
    ) -> None:
        """From a recipe, or the name of a built-in one. It catches up at the next update."""
        if isinstance(recipe, str):
            recipe = named_recipe(recipe, self.settings.encoder, changes)
        models.create_model(self._store, subject, name, recipe)

    def remove_model(self, subject: str, name: str) -> None:
        """One that has no version, such as one whose recipe cannot train."""
        models.remove_model(self._store, subject, name)

    def activate(self, subject: str, model: str, version: int) -> None:
        models.activate(self._store, subject, model, version)

    def start_update(
        self, subject: str | None = None, model: str | None = None, together: bool = False, again: bool = False
    ) -> int:
        """`again` also offers the sessions of versions that were rejected or gone back from."""
        self._store.check()
        return self.jobs.start(lambda db: submitting.submit_update(db, subject, model, together, again))

    def update(
        self,
        subject: str | None = None,
        model: str | None = None,
        together: bool = False,
        again: bool = False,
        watcher: Watcher | None = None,
    ) -> list[str]:
        """Returns a line for each new version."""
        return self.jobs.wait(self.start_update(subject, model, together, again), watcher).results

    # Results

    def curves(self, subject: str) -> list[ModelCurves]:
        """For each model that has an active version."""
        from voxelkeep.views.curves import model_curves

        with self._store.read() as db:
            rows = lookup.get_subject(db, subject).models
            return [model_curves(self._store.files, row.active) for row in rows if row.active]

    def trials(
        self, subject: str, model: str | None = None, version: int | None = None, mode: Mode = "brain_to_image"
    ) -> list[TrialEntry]:
        from voxelkeep.views import retrieval

        with self._store.read() as db:
            row = choose_version(lookup.get_subject(db, subject), model, version)
            return retrieval.trial_entries(db, self._store.files, row, mode)

    def try_retrieve(
        self,
        subject: str,
        session: int,
        trial: int,
        k: int = 5,
        model: str | None = None,
        version: int | None = None,
        mode: Mode = "brain_to_image",
    ) -> Retrieval | int:
        """The retrieval if it is at hand, or else the job after which it will be."""
        from voxelkeep.views import retrieval

        with self._store.read() as db:
            session_row = lookup.get_session(db, subject, session)
            version_row = choose_version(session_row.subject, model, version)
            if found := retrieval.retrieve(db, self._store.files, version_row, session_row, trial, k, mode):
                return found
            request = submitting.ranking_request(version_row, session_row)
        return self.jobs.start(lambda db: queue.submit(db, *request))

    def retrieve(
        self,
        subject: str,
        session: int,
        trial: int,
        k: int = 5,
        model: str | None = None,
        version: int | None = None,
        mode: Mode = "brain_to_image",
    ) -> Retrieval:
        """With the model that is best on validation, unless one is named."""
        return self.jobs.obtain(lambda: self.try_retrieve(subject, session, trial, k, model, version, mode))

    def try_inspect(self, subject: str, model: str | None = None, version: int | None = None) -> Inside | int:
        """A look inside a version if it is at hand, or else the job after which it will be."""
        from voxelkeep.views.inside import inside

        with self._store.read() as db:
            row = choose_version(lookup.get_subject(db, subject), model, version)
            if found := inside(db, self._store.files, row):
                return found
            request = submitting.inspection_request(row)
        return self.jobs.start(lambda db: queue.submit(db, *request))

    def inspect(self, subject: str, model: str | None = None, version: int | None = None) -> Inside:
        return self.jobs.obtain(lambda: self.try_inspect(subject, model, version))

    def thumbnails(self, images: Collection[int]) -> dict[int, bytes]:
        """JPEGs, by the `image_id` of trials and matches."""
        from voxelkeep.views import retrieval

        with self._store.read() as db:
            return retrieval.thumbnails(db, images)

    # Comparisons

    def start_compare(self, subject: str, **options: Any) -> int:
        """`options` are fields of `Comparison`. The job's id is also that of its result."""
        from voxelkeep.views.comparison_plan import plan_comparison

        request = validated(Comparison, subject=subject, **options)
        sessions, arms = plan_comparison(self._store, request)
        return self.jobs.start(lambda db: submitting.submit_comparison(db, request, sessions, arms))

    def compare(
        self, subject: str, out: PathLike | None = None, watcher: Watcher | None = None, **options: Any
    ) -> Compared:
        """Replays the subject's sessions, and touches no model. With `out`, also writes the tables and the report."""
        if out is not None:
            require_folder(Path(out))
            for name in COMPARISON_FILES:
                require_replaceable(Path(out, name))
        job = self.jobs.wait(self.start_compare(subject, **options), watcher).id
        if out is not None:
            self.export_comparison(job, out)
        return self.comparison(job)

    def comparisons(self, subject: str) -> list[ComparisonEntry]:
        with self._store.read() as db:
            return comparison_entries(db, lookup.get_subject(db, subject))

    def comparison(self, job: int) -> Compared:
        with self._store.read() as db:
            return read_comparison(db, job)

    def start_export_comparison(self, job: int, folder: PathLike) -> int:
        return self.jobs.start(lambda db: submitting.submit_comparison_report(db, job, Path(folder)))

    def export_comparison(self, job: int, folder: PathLike) -> None:
        from voxelkeep.report.writing import write_comparison

        write_comparison(self._store, job, Path(folder))

    # Galleries

    def start_add_gallery(
        self,
        name: str,
        images: PathLike | None = None,
        embeddings: PathLike | None = None,
        names: PathLike | None = None,
    ) -> int:
        source = validated(GallerySource, name=name, images=images, embeddings=embeddings, names=names)
        return self.jobs.start(lambda db: submitting.submit_index(db, source))

    def add_gallery(
        self,
        name: str,
        images: PathLike | None = None,
        embeddings: PathLike | None = None,
        names: PathLike | None = None,
        watcher: Watcher | None = None,
    ) -> None:
        """A folder of images, or an .npy of their class tokens with a list of `names`, or all three."""
        self.jobs.wait(self.start_add_gallery(name, images, embeddings, names), watcher)

    def galleries(self) -> list[searches.GalleryEntry]:
        with self._store.read() as db:
            return searches.gallery_entries(db)

    def remove_gallery(self, name: str) -> None:
        self._prepare_to_delete()
        pruning.remove_gallery(self._store, name)

    def gallery_thumbnails(self, gallery: str | None, names: Collection[str]) -> dict[str, bytes]:
        """JPEGs by name. Without a gallery, of the study's own images."""
        return searches.gallery_thumbnails(self._store, gallery, names)

    def start_search(self, subject: str, **options: Any) -> int:
        """`options` are fields of `Search`."""
        request = validated(Search, subject=subject, **options)
        return self.jobs.start(lambda db: submitting.submit_search(db, request))

    def search(
        self, subject: str, out: PathLike | None = None, watcher: Watcher | None = None, **options: Any
    ) -> Found:
        if out is not None:
            require_suffix(Path(out), ".csv")
            require_replaceable(Path(out))
        found = self.found(subject, self.jobs.wait(self.start_search(subject, **options), watcher).id)
        if found is None:
            raise VoxelkeepError("The search ended, but could not be read back from the study's cache.")
        if out is not None:
            self.export_search(found, out)
        return found

    def found(self, subject: str, job: int | None = None) -> Found | None:
        """What a search found: by default, the subject's latest."""
        with self._store.read() as db:
            return searches.read_search(db, self._store.files, subject, job)

    @staticmethod
    def export_search(found: Found, out: PathLike) -> None:
        from voxelkeep.report.writing import write_csv

        write_csv(Path(out), searches.search_rows(found), found.simulated)

    # Keeping the study safe

    @property
    def is_read_only(self) -> bool:
        return self._store.is_read_only

    def history(self) -> list[Event]:
        """Who did what and when, oldest first."""
        with self._store.read() as db:
            return history(db)

    def disk_use(self) -> dict[str, int]:
        """Bytes, by what they hold."""
        with self._store.read() as db:
            return disk_use(db, self._store.files)

    def verify(self, progress: Progress = SILENT, watcher: Watcher | None = None) -> list[Damage]:
        """What was found damaged, and whether it could be rebuilt. Empty if the study is sound."""
        from voxelkeep.jobs.verifying import verify

        return verify(self._store, self.jobs, progress, watcher)

    def unlisted_files(self) -> Unlisted:
        """Lists the files in the study's own folders that its database does not name. They are never deleted."""
        from voxelkeep.upkeep.unlisted import unlisted_files

        return unlisted_files(self._store)

    def describe_findings(self, damage: Sequence[Damage]) -> list[str]:
        """Words what `verify` found. It adds remarks on the lab's own files, and on others that no row names."""
        from voxelkeep.jobs.verifying import describe_findings

        return describe_findings(self._store, damage)

    def backup(self, out: PathLike, progress: Progress = SILENT) -> Backup:
        """Saves all that is sound in one archive, and checks it. The result says whether anything is missing."""
        from voxelkeep.upkeep.backups import write_backup

        try_to_finish_interrupted_commands(self._store)
        return write_backup(self._store, Path(out), progress)

    @classmethod
    def restore(cls, archive: PathLike, path: PathLike, progress: Progress = SILENT) -> Self:
        """Unpacks a backup into a new folder, if its database and every file in it are sound."""
        from voxelkeep.upkeep.restoring import restore_backup

        missing = restore_backup(Path(archive), Path(path).expanduser().resolve(), progress)
        study = cls(path)
        study.not_restored = missing
        return study

    def _prepare_to_delete(self) -> None:
        """Checks the database anew, since its rows decide what goes."""
        self._store.check()
        try_to_finish_interrupted_commands(self._store)

    def prune(self, keep: int = 3, subject: str | None = None) -> int:
        """Deletes the weights of all but each model's active and `keep` newest versions. Returns the bytes freed."""
        self._prepare_to_delete()
        return pruning.prune(self._store, keep, subject)

    def remove_subject(self, subject: str) -> list[str]:
        """Erases a participant who has withdrawn consent, for good. Returns remarks on what of theirs may remain."""
        from voxelkeep.upkeep.erasing import remove_subject

        self._prepare_to_delete()
        return remove_subject(self._store, subject)

    # This computer

    @staticmethod
    def doctor(study: Study | None = None) -> list[Finding]:
        from voxelkeep.doctor import examine

        return list(examine(study._store if study else None))

    @staticmethod
    def save_weights(folder: PathLike, clip: str = DEFAULT_CLIP) -> None:
        """A folder to give as `clip` on a computer off the network."""
        from voxelkeep.actions.exporting import save_weights

        save_weights(Path(folder), clip)

    # Out of the study

    def report(self, subject: str, session: int | None, out: PathLike) -> None:
        """HTML or PDF, by the ending of `out`. Without a session, the subject's summary."""
        from voxelkeep.report.writing import write_report

        write_report(self._store, subject, session, Path(out))

    @staticmethod
    def report_name(subject: str, session: int | None) -> str:
        """A file name without its ending."""
        return report_name(subject, session, "")

    def start_report(self, subject: str, session: int | None, out: PathLike) -> int:
        return self.jobs.start(lambda db: submitting.submit_reports(db, subject, {session: Path(out)}))

    def start_all_reports(self, subject: str, folder: PathLike, suffix: str = ".html") -> int:
        """One for each session, and the summary."""
        return self.jobs.start(lambda db: submitting.submit_all_reports(db, subject, Path(folder), suffix))

    def export(self, subject: str, session: int, out: PathLike) -> None:
        from voxelkeep.actions.exporting import export_session

        export_session(self._store, subject, session, Path(out))

    def export_weights(self, subject: str, out: PathLike, model: str | None = None, version: int | None = None) -> None:
        from voxelkeep.actions.exporting import export_weights

        export_weights(self._store, subject, model, version, Path(out))

    def start_export_embeddings(
        self, subject: str, out: PathLike, model: str | None = None, version: int | None = None
    ) -> int:
        return self.jobs.start(lambda db: submitting.submit_embeddings(db, subject, model, version, Path(out)))

    @staticmethod
    def export_voxel_map(found: Inside, out: PathLike) -> None:
        """NIfTI for a volume, and .npy otherwise."""
        from voxelkeep.actions.exporting import export_voxel_map

        export_voxel_map(found, Path(out))

    def export_chart(self, chart: Chart, out: PathLike) -> None:
        """PNG, SVG or CSV."""
        from voxelkeep.report.writing import write_chart

        write_chart(chart, Path(out), self.settings.simulated)
