"""`Study`, the public interface of the application. Whatever the window and the commands do is a method here.

The methods only check their arguments and call a package. They reach it through its lazy exports, so that opening a
study loads neither NumPy nor torch.
"""

from __future__ import annotations

from datetime import date
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack, cast

import platformdirs
from pydantic import InstanceOf

from voxelkeep import (
    display,
    experiments,
    inbox,
    io,
    learning,
    maintenance,
    maps,
    metrics,
    outlook,
    report,
    searches,
    simulation,
    store,
    study,
)
from voxelkeep.arguments import (
    ArraysLike,
    Day,
    Names,
    Number,
    Numbers,
    OneArrayLike,
    PathLike,
    PathsLike,
    TablesLike,
    Text,
    as_paths,
    checks_arguments,
    one_path,
    validated,
)
from voxelkeep.errors import InputError, VoxelkeepError
from voxelkeep.handover import Destination, Handover, Layout, MaskChoice
from voxelkeep.jobs.client import Jobs, Watcher
from voxelkeep.learning.recipes import Mode, Recipe, named_recipe
from voxelkeep.options import (
    ComparisonOptions,
    DatasetOptions,
    MaskImageOptions,
    MaskOptions,
    SearchOptions,
    SessionOptions,
    SettingsChanges,
    SettingsOptions,
)
from voxelkeep.progress import SILENT, Progress
from voxelkeep.store import lookup
from voxelkeep.store.database import Store
from voxelkeep.store.layout import COMPARISON_FILES, DATABASE
from voxelkeep.store.records import Decision
from voxelkeep.store.settings import Settings
from voxelkeep.vision.catalog import DEFAULT_CLIP

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@checks_arguments
class Study:
    """A study: a folder with its subjects, their sessions and their models.

    Sessions, trials and versions count from 1. Refused input raises `InputError`, and leaves the study as it was.
    Methods named `start_…` queue a job and return its id at once. Where a method takes a `progress` or a `watcher`,
    it reports to that while it works.

    Arguments may be NumPy numbers and arrays, generators, or numbers given as text, and a path may start with `~`.
    Betas and masks may be arrays in place of files, and a trial table a data frame, except in a `start_…` method.
    A method that writes a file replaces only what this study wrote there and nobody has edited, unless `overwrite`
    is set. It never replaces one of the study's inputs.

    Attributes:
        path: The study's folder.
        jobs: Follows, waits for, cancels and retries the study's jobs.
        not_restored: After `restore`, what had been lost before the backup was made.
    """

    def __init__(self, path: PathLike) -> None:
        """Opens the study in the folder `path`, and finishes any command that was cut short."""
        self.path = one_path(path).resolve()
        self._store = Store.open(self.path)
        self.jobs = Jobs(self._store, before_retry=lambda db, store, row: inbox.renew_request(db, store, row))
        self.not_restored: list[str] = []
        self._inbox: inbox.Inbox | None = None
        maintenance.try_to_finish_interrupted_commands(self._store)

    @classmethod
    def create(
        cls,
        path: PathLike,
        images: PathLike,
        test_images: PathLike | None = None,
        progress: InstanceOf[Progress] = SILENT,
        **settings: Unpack[SettingsOptions],
    ) -> Self:
        """Makes a study in a new folder.

        `images` is the stimulus folder, or NSD's stimulus file. `test_images` is a text file of their names. Without
        it, a hash of each image picks a tenth of them.
        """
        root = Path(path).resolve()
        listing = Path(test_images) if test_images else None
        study.create_study(root, listing, progress, images=images, **settings)
        return cls(path)

    @classmethod
    def demo(cls, path: PathLike | None = None) -> tuple[Self, int | None]:
        """Opens or makes the study of simulated participants, at `path` or else in the user's data folder.

        Returns the study, and the id of the job that is still filling it, if there is one.
        """
        root = Path(path or Path(platformdirs.user_data_dir("voxelkeep"), "demo"))
        if (root / DATABASE).exists():
            demo = cls(root)
            if not demo.settings.simulated:
                raise InputError("not_a_demo", f"{root} is a real study. Choose another folder for the demo.")
        else:
            images, test_images = simulation.write_stimuli(root)
            demo = cls.create(root, images, test_images, simulated=True, planned_sessions=simulation.PLANNED_SESSIONS)
        with demo.jobs.queueing() as db:
            return demo, simulation.queue_demo(db)

    @cached_property
    def maps(self) -> maps.Maps:
        """Gives noise ceilings, and maps of the brain."""
        return maps.Maps(self._store, self.jobs)

    @cached_property
    def outlook(self) -> outlook.Outlooks:
        """Says whether a subject is worth more sessions."""
        return outlook.Outlooks(self._store)

    @property
    def settings(self) -> Settings:
        """The study's settings, as they are now."""
        return self._store.settings()

    def configure(self, **changes: Unpack[SettingsChanges]) -> None:
        """Changes the study's settings.

        Another `encoder` gives every subject that network at the next update, and pauses the one that they had.
        """
        study.configure(self._store, **changes)

    def status(self) -> study.StudyStatus:
        """Returns every subject with their sessions and models, as `voxelkeep status --json` prints them."""
        with self._store.read() as db:
            return study.study_status(db)

    def revision(self) -> int:
        """Returns a number that rises with every change, so that a client knows when to look again."""
        with self._store.read() as db:
            return lookup.latest_event_id(db)

    # Sessions

    def session(self, subject: str, number: Number) -> study.SessionStatus:
        """Returns a session's state, quality and flags."""
        with self._store.read() as db:
            row = lookup.get_session(db, subject, number)
            place = row.subject.sessions.index(row)
            return study.session_statuses(row.subject)[place]

    def add_session(
        self,
        subject: str,
        number: Number,
        betas: ArraysLike = (),
        trials: TablesLike = (),
        progress: InstanceOf[Progress] = SILENT,
        **options: Unpack[SessionOptions],
    ) -> study.SessionStatus:
        """Imports a session, and returns its status.

        `betas` is a file or an array of trials x voxels, or one for each run. `trials` is the trial table, as a file or
        a data frame, or one for each run. For time series, give `bold` in place of `betas`. `Handover` describes the
        options.
        """
        handover = validated(Handover, subject=subject, number=number, betas=betas, trials=trials, **options)
        self._store.check()
        study.add_session(self._store, handover, progress, self._store.write)
        return self.session(handover.subject, number)

    def start_add(self, handover: Handover, then_update: bool = False, then_report: bool = False) -> int:
        """Queues the import of a session.

        With `then_update`, an update of its subject follows. With `then_report`, the session's report is then written
        as a PDF, in the study's folder `reports`.
        """
        request = inbox.ImportRequest(handover=handover, then_update=then_update, then_report=then_report)
        with self.jobs.queueing() as db:
            return inbox.queue_import(db, request)

    def next_session(self, subject: str) -> study.Proposal | None:
        """Looks for a subject's next session, in files that are named like those of their latest. It reads no data.

        `start_add` takes the proposal's `handover()`. None means that no such files were found.
        """
        return study.propose_next(self._store, subject)

    def quality_figures(self, subject: str, number: Number) -> list[study.ScanFigure]:
        """Returns the figures of a session's quality: the mask, temporal SNR, motion, carpet plot and betas."""
        with self._store.read() as db:
            return study.draw_scan(db, self._store.files, lookup.get_session(db, subject, number))

    def start_add_dataset(
        self,
        folder: PathLike,
        subjects: Names | None = None,
        variant: str | None = None,
        roi: str = "nsdgeneral",
        **options: Unpack[DatasetOptions],
    ) -> list[int]:
        """Queues the import of each session in a folder that the study does not have yet.

        The folder is a BIDS dataset or an NSD tree, or holds a folder for each session. For NSD, `variant` names the
        kind of betas and `roi` the mask. `derivatives` is fMRIPrep's output, if that lies elsewhere. The other options
        are those of `add_session`, and apply to every session. With `replace`, a stored session that has gained runs is
        imported again. A session that cannot be imported as it is gets a job that has been refused, with the reason.
        """
        if subjects is not None and not subjects:
            return []
        dataset = inbox.open_dataset(folder, {"subjects": subjects or (), "variant": variant, "roi": roi, **options})
        with self.jobs.queueing() as db:
            return inbox.queue_dataset(db, dataset, dict(options))

    def preview_dataset(
        self,
        folder: PathLike,
        subjects: Names | None = None,
        variant: str | None = None,
        roi: str = "nsdgeneral",
        **options: Unpack[DatasetOptions],
    ) -> inbox.DatasetPlan:
        """Says what `start_add_dataset` would do with each session and run, and why. It stores nothing."""
        if subjects is not None and not subjects:
            return inbox.DatasetPlan()
        chosen = {"subjects": subjects or (), "variant": variant, "roi": roi}
        return inbox.preview_dataset(self._store, folder, {**chosen, **options})

    def poll_inbox(self) -> list[int]:
        """Queues the inbox's sessions that are whole, and unchanged since the previous call. Returns the jobs' ids."""
        maintenance.finish_removals(self._store)  # Their folders must not be imported again.
        if self._inbox is None:
            self._inbox = inbox.Inbox(self._store)
        jobs = self._inbox.poll()
        self.jobs.resume()
        return jobs

    @staticmethod
    def regions(mask: PathsLike) -> list[io.Region]:
        """Lists the labelled regions of an atlas, with their numbers of voxels."""
        return io.read_atlas(as_paths(mask)).regions()

    @staticmethod
    def draw_mask(
        mask: ArraysLike, betas: ArraysLike, out: PathLike, overwrite: bool = False, **options: Unpack[MaskImageOptions]
    ) -> int:
        """Draws a mask over the betas, resampled to their grid, as a PNG file. Returns its number of voxels.

        No study records the file, so replacing it takes `overwrite`.
        """
        files = {"mask": mask, "betas": betas, "trials": betas}  # No table is read.
        handover = validated(
            Handover, **dict(options) | files | {"subject": "this", "number": 1, "resample_mask": True}
        )
        return study.write_mask_outline(handover, Path(out), overwrite)

    def check(self, subject: str, number: Number, watcher: Watcher | None = None) -> study.SessionStatus:
        """Runs a session's checks, and returns its status. An update does this too, before it learns.

        The session gets the signal test, and is then scored by the subject's model if there is one.
        """
        with self.jobs.queueing() as db:
            job = study.queue_check(db, subject, number)
        if job:
            self.jobs.wait(job, watcher)
        return self.session(subject, number)

    def betas(self, subject: str, session: Number) -> NDArray[np.float32]:
        """Returns a session's used trials x voxels, as they were imported. `trials` and `export` name their images."""
        betas: NDArray[np.float32] = study.used_trials(self._store, subject, session)["betas"]
        return betas

    def export(self, subject: str, session: Number, out: PathLike, overwrite: bool = False) -> list[Path]:
        """Writes a session's used trials: their betas as imported, images, numbers, runs and splits.

        `out` is an .npz file, or has the subject's own format: NIfTI, CIFTI or GIFTI. That gets a table of the trials
        beside it. Returns the files written.
        """
        return study.export_session(self._store, subject, session, Path(out), overwrite)

    # Decisions. Each is recorded with its author, time and `reason`, and can be undone.

    def accept(self, subject: str, number: Number, reason: Text = "") -> None:
        """Lets a session be learned despite its flags, or brings it back if it was excluded."""
        study.accept_session(self._store, subject, number, reason)

    def exclude(
        self,
        subject: str,
        number: Number,
        reason: Text = "",
        runs: Numbers | None = None,
        trials: Numbers | None = None,
    ) -> None:
        """Excludes a session, or only some of its runs or trials.

        An empty list excludes nothing. The next update rebuilds the versions that had learned what is excluded.
        """
        if runs is not None or trials is not None:
            study.exclude_trials(self._store, subject, number, runs or (), trials or (), reason)
        else:
            study.exclude_session(self._store, subject, number, reason)

    def fix(self, subject: str, number: Number, reason: Text = "") -> study.SessionStatus:
        """Applies the shift or the swap of runs that a session's flag names, and returns the session's status.

        The source files are not touched. The next check or update tests the new pairing, and `undo` takes it back.
        """
        study.fix_session(self._store, subject, number, reason)
        return self.session(subject, number)

    def set_notes(self, subject: str, number: Number, notes: Text) -> None:
        """Replaces the operator's notes on a session."""
        study.set_notes(self._store, subject, number, notes)

    def include(
        self,
        subject: str,
        number: Number,
        reason: Text = "",
        runs: Numbers | None = None,
        trials: Numbers | None = None,
    ) -> None:
        """Brings back an excluded session, or only some of its excluded runs or trials."""
        if runs is not None or trials is not None:
            study.include_trials(self._store, subject, number, runs or (), trials or (), reason)
        else:
            study.include_session(self._store, subject, number, reason)

    def set_date(self, subject: str, number: Number, day: Day | None, reason: Text = "") -> None:
        """Corrects a session's scan date. None clears it."""
        study.set_date(self._store, subject, number, cast(date | None, day), reason)

    def move(
        self,
        subject: str,
        number: Number,
        to_subject: str | None = None,
        to_session: Number | None = None,
        reason: Text = "",
        progress: InstanceOf[Progress] = SILENT,
    ) -> study.SessionStatus:
        """Gives a session another subject or another number, and returns its new status.

        If the two subjects' voxels differ, the session's files are read again.
        """
        new_subject = subject if to_subject is None else to_subject
        place = validated(Destination, subject=new_subject, number=number if to_session is None else to_session)
        study.move_session(self._store, subject, number, place.subject, place.number, reason, progress)
        return self.session(place.subject, place.number)

    def remove_session(self, subject: str, number: Number, reason: Text = "") -> None:
        """Takes a session out of the study. Its betas are kept for `undo`."""
        study.remove_session(self._store, subject, number, reason)

    def rename_subject(self, subject: str, to: str, reason: Text = "") -> None:
        """Gives a subject another id."""
        study.rename_subject(self._store, subject, to, reason)

    def set_mask(
        self,
        subject: str,
        mask: ArraysLike,
        reason: Text = "",
        progress: InstanceOf[Progress] = SILENT,
        **options: Unpack[MaskOptions],
    ) -> None:
        """Gives a subject the voxels of another mask. The next update learns every session again.

        Voxels that were not stored are read from the sessions' files.
        """
        study.change_mask(self._store, subject, validated(MaskChoice, mask=mask, **options), reason, progress)

    def set_test_images(
        self, listing: PathLike | None, reason: Text = "", progress: InstanceOf[Progress] = SILENT
    ) -> None:
        """Takes the test images from a text file of names, or by hash for None. Only before the first update."""
        study.change_test_images(self._store, Path(listing) if listing else None, reason, progress)

    def decisions(self) -> list[Decision]:
        """Returns every decision, oldest first, also those that were undone."""
        with self._store.read() as db:
            return [store.described(row) for row in store.decision_rows(db)]

    def undo(self, decision: Number | None = None, reason: Text = "") -> study.Undone:
        """Undoes the latest decision that stands, or the one with the id `decision`.

        Returns which it was, and what the next update has to learn.
        """
        return study.undo(self._store, decision, reason)

    # Models

    def create_model(
        self, subject: str, name: str, recipe: Recipe | str, changes: dict[str, Any] | None = None
    ) -> None:
        """Gives a subject a new model, which catches up at the next update.

        `recipe` is a recipe, or the name of a built-in one. `changes` are settings of a built-in one to change.
        """
        if isinstance(recipe, str):
            recipe = named_recipe(recipe, self.settings.encoder, changes)
        study.create_model(self._store, subject, name, recipe)

    def remove_model(self, subject: str, name: str) -> None:
        """Deletes a model that has no version, as when its recipe cannot train."""
        study.remove_model(self._store, subject, name)

    def activate(self, subject: str, model: str, version: Number, reason: Text = "") -> None:
        """Makes a version its model's active one. The next update builds on it."""
        study.activate(self._store, subject, model, version, reason)

    def start_update(
        self, subject: str | None = None, model: str | None = None, together: bool = False, again: bool = False
    ) -> int:
        """Queues an `update`."""
        self._store.check()
        request = validated(study.UpdateRequest, subject=subject, model=model, together=together, again=again)
        with self.jobs.queueing() as db:
            return study.queue_update(db, request)

    def update(
        self,
        subject: str | None = None,
        model: str | None = None,
        together: bool = False,
        again: bool = False,
        watcher: Watcher | None = None,
    ) -> list[str]:
        """Trains the models on the sessions that they have not had. Returns a line for each new version.

        `subject` and `model` limit it to that one. Each session is a step of its own, unless `together` is set.
        `again` also offers the sessions of versions that were rejected or gone back from.
        """
        job = self.start_update(subject, model, together, again)
        return self.jobs.wait(job, watcher).results

    def start_prepare_images(self, only: PathLike | None = None) -> int:
        """Queues a `prepare_images`."""
        request = validated(study.PrepareRequest, only=only)
        with self.jobs.queueing() as db:
            return study.queue_preparing(db, request)

    def prepare_images(self, only: PathLike | None = None, watcher: Watcher | None = None) -> list[str]:
        """Embeds the study's images ahead of the scans, so that updates need not. Returns what it did, in words.

        `only` is a text file that names an image on each line. The features go into your cache, at about 80 kB an
        image. An import or an update goes first, and this job then resumes.
        """
        return self.jobs.wait(self.start_prepare_images(only), watcher).results

    def curves(self, subject: str) -> list[study.ModelCurves]:
        """Returns the scores over versions and sessions, for each of a subject's models that has a version."""
        with self._store.read() as db:
            models = lookup.get_subject(db, subject).models
            return [study.model_curves(self._store.files, model.active) for model in models if model.active]

    def trials(
        self, subject: str, model: str | None = None, version: Number | None = None, mode: Mode = "brain_to_image"
    ) -> list[study.TrialEntry]:
        """Lists a subject's used trials, each with its image, its role and, for a test trial, its rank.

        `model`, `version` and `mode` are as in `retrieve`. `pandas.DataFrame` takes the list as it is.
        """
        with self._store.read() as db:
            row = study.choose_version(lookup.get_subject(db, subject), model, version)
            return study.trial_entries(db, self._store.files, row, mode)

    def retrieve(
        self,
        subject: str,
        session: Number,
        trial: Number,
        k: Number = 5,
        model: str | None = None,
        version: Number | None = None,
        mode: Mode = "brain_to_image",
    ) -> study.Retrieval:
        """Returns the `k` best matches for a trial, and the rank of the right one.

        Without a `model` it takes the headline model, and without a `version` the active one. `mode` is
        "brain_to_image" or, for a test trial, "image_to_brain" or "repeats_averaged".
        """
        return self.jobs.obtain(
            lambda: study.try_retrieve(self._store, self.jobs, subject, session, trial, k, model, version, mode)
        )

    def explain(self, found: InstanceOf[study.Retrieval]) -> study.Explanation:
        """Returns what could explain a retrieval: the run, head motion, the response and the image's other trials."""
        return study.explain(self._store, found)

    def contact_sheet(
        self,
        subject: str,
        k: Number = 3,
        model: str | None = None,
        version: Number | None = None,
        mode: Mode = "brain_to_image",
    ) -> study.ContactSheet:
        """Returns all of a version's test trials, each with its `k` best matches. The rest is as in `retrieve`."""
        with self._store.read() as db:
            row = study.choose_version(lookup.get_subject(db, subject), model, version)
            return study.contact_sheet(db, self._store.files, row, mode, k)

    def export_figure(
        self,
        found: InstanceOf[study.Retrieval] | InstanceOf[study.ContactSheet],
        out: PathLike,
        width_mm: float = 170,
        dpi: Number = 300,
        overwrite: bool = False,
    ) -> None:
        """Writes a retrieval or a contact sheet as a figure: PDF, SVG or PNG, by the ending of `out`.

        The figure is `width_mm` wide, and `dpi` applies to a PNG. A sheet's `sample` chooses trials that fit a page.
        """
        study.export_figure(self._store, found, Path(out), width_mm, dpi, overwrite)

    def inspect(self, subject: str, model: str | None = None, version: Number | None = None) -> study.Inspection:
        """Returns charts of a version's embeddings and filters, and a map of the voxels that carry its signal.

        Without a `model` it takes the headline model of `subject`, and without a `version` the active one.
        """
        return self.jobs.obtain(lambda: study.try_inspect(self._store, self.jobs, subject, model, version))

    def decoder(
        self, subject: str, model: str | None = None, version: Number | None = None
    ) -> learning.EncodingModel | learning.ContinualNetwork:
        """Returns a version as a fitted estimator, which takes betas and features from `embed_images`.

        Without a `model` it takes the headline model, and without a `version` the active one. It loads torch.
        """
        return study.load_estimator(self._store, subject, model, version)

    def score(
        self,
        subject: str,
        betas: ArraysLike,
        images: Names,
        model: str | None = None,
        version: Number | None = None,
        array: str | None = None,
        layout: Layout | None = None,
    ) -> metrics.Score:
        """Scores betas that are no session of the study against their true images, and stores nothing.

        `betas` are all the trials of one scan, and `images` names each trial's image among the study's stimuli. A
        trial whose image the study trains or validates on is left out. The other images are the candidates.
        `model` and `version` are as in `decoder`. It loads torch.
        """
        return study.score_new_betas(self._store, subject, as_paths(betas), list(images), model, version, array, layout)

    def thumbnails(self, images: Numbers) -> dict[int, bytes]:
        """Returns JPEGs by id, for the `image_id` of trials and matches."""
        with self._store.read() as db:
            return study.thumbnails(db, images)

    def export_weights(
        self,
        subject: str,
        out: PathLike,
        model: str | None = None,
        version: Number | None = None,
        overwrite: bool = False,
    ) -> None:
        """Writes a version's weights to a .safetensors file."""
        study.export_weights(self._store, subject, model, version, Path(out), overwrite)

    def start_export_embeddings(
        self,
        subject: str,
        out: PathLike,
        model: str | None = None,
        version: Number | None = None,
        overwrite: bool = False,
    ) -> int:
        """Queues the export of a version's embeddings of its trials to an .npz file."""
        store.Output(self._store, overwrite=overwrite).require_free([Path(out)])
        with self.jobs.queueing() as db:
            return study.queue_embedding(db, subject, model, version, Path(out), overwrite)

    def export_voxel_map(self, found: InstanceOf[study.Inspection], out: PathLike, overwrite: bool = False) -> None:
        """Writes an inspection's map of voxels: as NIfTI for a volume, and as .npy otherwise."""
        study.export_voxel_map(found, Path(out), store.Output(self._store, "model", [found.participant], overwrite))

    # Comparisons

    def start_compare(self, subject: str, **options: Unpack[ComparisonOptions]) -> int:
        """Queues a `compare`. The job's id is also that of its result."""
        options["recipe"] = options.get("recipe") or self.settings.recipe
        comparison = validated(experiments.Comparison, subject=subject, **options)
        sessions, arms = experiments.plan_comparison(self._store, comparison)
        with self.jobs.queueing() as db:
            return experiments.queue_comparison(db, comparison, sessions, arms)

    def compare(
        self,
        subject: str,
        out: PathLike | None = None,
        watcher: Watcher | None = None,
        overwrite: bool = False,
        **options: Unpack[ComparisonOptions],
    ) -> experiments.ComparisonResult:
        """Replays a subject's sessions with several methods, and returns how each did. It touches no model.

        The tables and the report go to the folder `out`, if one is given. `Comparison` describes the options.
        """
        if out is not None:
            store.Output(self._store, overwrite=overwrite).require_free(Path(out, name) for name in COMPARISON_FILES)
        job = self.start_compare(subject, **options)
        self.jobs.wait(job, watcher)
        if out is not None:
            self.export_comparison(job, out, overwrite)
        return self.comparison(job)

    def comparisons(self, subject: str) -> list[experiments.ComparisonEntry]:
        """Lists a subject's finished comparisons, newest first."""
        with self._store.read() as db:
            return experiments.comparison_entries(db, lookup.get_subject(db, subject))

    def comparison(self, job: Number) -> experiments.ComparisonResult:
        """Returns the result of the comparison whose id is `job`."""
        with self._store.read() as db:
            return experiments.read_comparison(db, job)

    def start_export_comparison(self, job: Number, folder: PathLike, overwrite: bool = False) -> int:
        """Queues an `export_comparison`."""
        store.Output(self._store, overwrite=overwrite).require_free(Path(folder, name) for name in COMPARISON_FILES)
        with self.jobs.queueing() as db:
            return experiments.queue_comparison_report(db, job, Path(folder), overwrite)

    def export_comparison(self, job: Number, folder: PathLike, overwrite: bool = False) -> None:
        """Writes a comparison's tables and report to a folder."""
        experiments.write_comparison(self._store, job, Path(folder), overwrite)

    # Galleries

    def start_add_gallery(
        self,
        name: str,
        images: PathLike | None = None,
        embeddings: PathLike | None = None,
        names: PathLike | None = None,
    ) -> int:
        """Queues an `add_gallery`."""
        source = validated(searches.GallerySource, name=name, images=images, embeddings=embeddings, names=names)
        with self.jobs.queueing() as db:
            return searches.queue_indexing(db, source)

    def add_gallery(
        self,
        name: str,
        images: PathLike | None = None,
        embeddings: OneArrayLike | None = None,
        names: PathLike | None = None,
        watcher: Watcher | None = None,
    ) -> None:
        """Indexes a gallery of images to search.

        Give a folder of `images`, or their CLIP class tokens (`embeddings`, as an array or an .npy file) with a text
        file of their `names`, or all three.
        """
        job = self.start_add_gallery(name, images, cast(Path | None, embeddings), names)
        self.jobs.wait(job, watcher)

    def galleries(self) -> list[searches.GalleryEntry]:
        """Returns each gallery's name, size and folder of images."""
        with self._store.read() as db:
            return searches.gallery_entries(db)

    def remove_gallery(self, name: str) -> None:
        """Deletes a gallery's index. Its images are not touched."""
        self._prepare_to_delete()
        searches.remove_gallery(self._store, name)

    def start_search(self, subject: str, **options: Unpack[SearchOptions]) -> int:
        """Queues a `search`."""
        request = validated(searches.Search, subject=subject, **options)
        with self.jobs.queueing() as db:
            return searches.queue_search(db, request)

    def search(
        self,
        subject: str,
        out: PathLike | None = None,
        watcher: Watcher | None = None,
        overwrite: bool = False,
        **options: Unpack[SearchOptions],
    ) -> searches.SearchResult:
        """Searches a gallery with a subject's trials. Returns what each trial retrieved, and the scores.

        The result also goes to the CSV file `out`, if one is given. `Search` describes the options.
        """
        if out is not None:
            store.require_suffix(Path(out), ".csv")
            store.Output(self._store, overwrite=overwrite).require_free([Path(out)])
        job = self.start_search(subject, **options)
        self.jobs.wait(job, watcher)
        with self._store.read() as db:
            result = searches.read_search(db, self._store.files, subject, job)
        if result is None:
            raise VoxelkeepError("cache_lost", "The search ended, but could not be read back from the study's cache.")
        if out is not None:
            self.export_search(result, out, overwrite)
        return result

    def export_search(self, found: searches.SearchResult, out: PathLike, overwrite: bool = False) -> None:
        """Writes a search's result to a CSV file, with a row for each trial and place."""
        output = store.Output(self._store, "model", [found.participant], overwrite)
        output.write(Path(out), display.as_csv(searches.search_rows(found), found.simulated), ".csv")

    # Reports

    def report(self, subject: str, session: Number | None, out: PathLike, overwrite: bool = False) -> None:
        """Writes the report on a session or, for None, the subject's summary.

        It is HTML or PDF, by the ending of `out`. Its tables go to a folder beside it.
        """
        report.write_report(self._store, subject, session, Path(out), overwrite)

    def report_study(self, out: PathLike, overwrite: bool = False) -> None:
        """Writes the report on the whole study: who is on track, and what needs review."""
        report.write_report(self._store, None, None, Path(out), overwrite)

    def _start_reports(self, subject: str | None, outputs: list[tuple[int | None, Path]], overwrite: bool) -> int:
        request = report.ReportRequest(subject=subject, outputs=outputs, overwrite=overwrite)
        report.require_free_for_reports(self._store, request)
        with self.jobs.queueing() as db:
            return report.queue_reports(db, request)

    def start_report_study(self, out: PathLike, overwrite: bool = False) -> int:
        """Queues a `report_study`."""
        return self._start_reports(None, [(None, Path(out))], overwrite)

    def start_report(self, subject: str, session: Number | None, out: PathLike, overwrite: bool = False) -> int:
        """Queues a `report`."""
        return self._start_reports(subject, [(session, Path(out))], overwrite)

    def start_all_reports(
        self, subject: str, folder: PathLike, suffix: Literal[".html", ".pdf"] = ".html", overwrite: bool = False
    ) -> int:
        """Queues a report on each of a subject's sessions, and their summary, into a folder."""
        return self._start_reports(subject, report.all_reports(self._store, subject, Path(folder), suffix), overwrite)

    def export_chart(
        self, chart: InstanceOf[display.Chart], out: PathLike, subject: Names | None = None, overwrite: bool = False
    ) -> None:
        """Writes `chart` as PNG, PDF, SVG or CSV, by the ending of `out`.

        Name the `subject` whom it shows, or several, so that erasing them finds the file.
        """
        with self._store.read() as db:
            participants = [lookup.get_subject(db, name).participant for name in subject or ()]
        report.write_chart(
            chart, Path(out), store.Output(self._store, "model", participants, overwrite), self.settings.simulated
        )

    # Maintenance

    @property
    def is_read_only(self) -> bool:
        """Whether this user can only look at the study."""
        return self._store.is_read_only

    def history(self) -> list[study.Event]:
        """Returns who did what and when, oldest first."""
        with self._store.read() as db:
            return study.history(db)

    def disk_use(self) -> dict[str, int]:
        """Returns the bytes that the study takes, by what they hold."""
        with self._store.read() as db:
            return study.disk_use(db, self._store.files)

    def verify(
        self, progress: InstanceOf[Progress] = SILENT, watcher: Watcher | None = None
    ) -> list[maintenance.Damage]:
        """Checks the database and every file, and rebuilds what it can. Returns the damage: none in a sound study."""
        return maintenance.verify(self._store, self.jobs, progress, watcher)

    def unlisted_files(self) -> maintenance.Unlisted:
        """Returns the files in the study's own folders that its database does not name. They are never deleted."""
        return maintenance.unlisted_files(self._store)

    def backup(
        self, out: PathLike, progress: InstanceOf[Progress] = SILENT, overwrite: bool = False
    ) -> maintenance.Backup:
        """Saves all that is sound in a .zip file, and checks it. Returns what was saved, and what is missing."""
        maintenance.try_to_finish_interrupted_commands(self._store)
        return maintenance.write_backup(self._store, Path(out), overwrite, progress)

    @classmethod
    def restore(cls, archive: PathLike, path: PathLike, progress: InstanceOf[Progress] = SILENT) -> Self:
        """Unpacks a backup into a new folder, if all in it is sound, and opens the study."""
        missing = maintenance.restore_backup(Path(archive), Path(path).resolve(), progress)
        restored = cls(path)
        restored.not_restored = missing
        return restored

    def _prepare_to_delete(self) -> None:
        """Checks the database anew, since its rows decide what goes."""
        self._store.check()
        maintenance.try_to_finish_interrupted_commands(self._store)

    def prune(self, keep: Number = 3, subject: str | None = None) -> int:
        """Deletes the weights of all but each model's active and `keep` newest versions. Returns the bytes freed."""
        self._prepare_to_delete()
        return maintenance.prune(self._store, keep, subject)

    def remove_subject(self, subject: str, wait: bool = True, watcher: Watcher | None = None) -> list[str]:
        """Erases a subject who has withdrawn consent, for good. Returns remarks on what of theirs may remain.

        Their jobs are cancelled, and models that borrowed from them are learned again. With `wait`, it returns only
        when that has ended.
        """
        self._prepare_to_delete()
        remarks, relearning = maintenance.remove_subject(self._store, self.jobs, subject)
        if relearning:
            self.jobs.resume()
        if wait:
            for job in relearning:
                ended = self.jobs.follow(job, watcher)
                if ended.state != "done":
                    remarks.append(f"The models of {ended.subject} wait for the next update. {ended.message}")
        return remarks

    @staticmethod
    def doctor(study: InstanceOf[Study] | None = None, benchmark: bool = False) -> list[maintenance.Diagnosis]:
        """Checks this computer, and what a study needs of it. Each problem comes with its fix.

        With `benchmark` it also runs a small update on each device, and compares their scores.
        """
        findings = list(maintenance.examine(getattr(study, "_store", None)))
        return [*findings, *maintenance.run_benchmark()] if benchmark else findings

    @staticmethod
    def save_weights(folder: PathLike, clip: str = DEFAULT_CLIP, overwrite: bool = False) -> None:
        """Saves CLIP's weights in a folder, which a computer off the network can then use."""
        maintenance.save_weights(Path(folder), clip, overwrite)
