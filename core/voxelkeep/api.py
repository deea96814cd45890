"""The engine's one door. Whatever the window can do is a method here, and the work is done in a feature's folder.

NumPy, readers of lab formats and the report's libraries are imported where they are used, so that opening a study
is quick. torch is imported by the worker process alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, cast

import platformdirs
from pydantic import InstanceOf

from voxelkeep import (
    display,
    experiments,
    inbox,
    io,
    maintenance,
    maps,
    outlook,
    report,
    searches,
    simulation,
    store,
    study,
)
from voxelkeep.arguments import (
    Day,
    Names,
    Number,
    Numbers,
    PathLike,
    PathsLike,
    Text,
    as_paths,
    checks_arguments,
    one_path,
    validated,
)
from voxelkeep.errors import InputError, VoxelkeepError
from voxelkeep.handover import Handover, MaskChoice, Place
from voxelkeep.jobs.client import Jobs, Watcher
from voxelkeep.learning.recipes import Mode, Recipe, named_recipe
from voxelkeep.progress import SILENT, Progress
from voxelkeep.store import lookup
from voxelkeep.store.database import Store
from voxelkeep.store.layout import COMPARISON_FILES, DATABASE, report_name
from voxelkeep.store.records import Decision
from voxelkeep.store.settings import Settings
from voxelkeep.vision.catalog import DEFAULT_CLIP


@checks_arguments
class Study:
    """A study: a folder with its subjects, their sessions and their models.

    Sessions, trials and versions count from 1. Refused input raises `InputError`, and leaves the study as it was.
    Methods named `start_…` queue a job and return its id at once.

    Arguments may be NumPy numbers and arrays, generators, or numbers given as text, and a path may start with `~`.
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
        **settings: Any,
    ) -> Self:
        """Makes a study in the folder `path`, and returns it.

        `images` is the stimulus folder, or NSD's stimulus file. `test_images` is a text file of their names; without
        it, a hash picks a tenth. `settings` are fields of `Settings`. `progress` is told how far it has got.
        """
        root = Path(path).resolve()
        listing = Path(test_images) if test_images else None
        study.create_study(root, listing, progress, images=images, **settings)
        return cls(path)

    @classmethod
    def demo(cls, path: PathLike | None = None) -> tuple[Self, int | None]:
        """Opens or makes the simulated participant's study, at `path` or else in the user's data folder.

        Returns the study, and the id of the job that is still filling it, if there is one.
        """
        root = Path(path or Path(platformdirs.user_data_dir("voxelkeep"), "demo"))
        if (root / DATABASE).exists():
            demo = cls(root)
            if not demo.settings.simulated:
                raise InputError("not_a_demo", f"{root} is a real study. Choose another folder for the demo.")
        else:
            images, test_images = simulation.write_stimuli(root)
            demo = cls.create(root, images, test_images, simulated=True)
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

    def configure(self, **changes: Any) -> None:
        """Changes the study's settings. `changes` are fields of `Settings`.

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
        """Returns the state, quality and flags of session `number` of `subject`."""
        with self._store.read() as db:
            row = lookup.get_session(db, subject, number)
            place = row.subject.sessions.index(row)
            return study.session_statuses(row.subject)[place]

    def preview(self, handover: Handover) -> study.Preview:
        """Reads `handover` as far as its first trials, and stores nothing. Returns what it found, or the problem."""
        return study.preview_session(self._store, handover)

    def add_session(
        self,
        subject: str,
        number: Number,
        betas: PathsLike = (),
        trials: PathsLike = (),
        progress: InstanceOf[Progress] = SILENT,
        **options: Any,
    ) -> study.SessionStatus:
        """Adds session `number` of `subject`, and returns its status. A refusal leaves the study as it was.

        `betas` and `trials` are each one file, or one for each run. `options` are further fields of `Handover`, such
        as `bold` for time series in place of betas. `progress` is told how far it has got.
        """
        handover = validated(Handover, subject=subject, number=number, betas=betas, trials=trials, **options)
        self._store.check()
        study.add_session(self._store, handover, progress, self._store.write)
        return self.session(handover.subject, number)

    def handover(self, subject: str, number: Number) -> Handover | None:
        """Returns how session `number` of `subject` was handed over, without its mask. None if that is not recorded."""
        with self._store.read() as db:
            return study.recorded_handover(self._store, lookup.get_session(db, subject, number))

    def start_add(self, handover: Handover, then_update: bool = False) -> int:
        """Queues the import of `handover`, and returns the job's id.

        With `then_update`, an update of the subject follows if the session was taken.
        """
        with self.jobs.queueing() as db:
            return inbox.queue_import(db, inbox.ImportRequest(handover=handover, then_update=then_update))

    def start_add_dataset(
        self,
        folder: PathLike,
        subjects: Names | None = None,
        variant: str | None = None,
        roi: str = "nsdgeneral",
        **options: Any,
    ) -> list[int]:
        """Queues the import of each session in `folder` that the study does not have. Returns the jobs' ids.

        The folder is a BIDS dataset or an NSD tree, or holds a folder for each session. `subjects` limits it to those.
        For NSD, `variant` names the kind of betas and `roi` the mask. `options` are `derivatives`, if fMRIPrep's
        output lies elsewhere, and fields of `Handover`, for every session.
        """
        if subjects is not None and not subjects:
            return []
        dataset = inbox.open_dataset(folder, {"subjects": subjects or (), "variant": variant, "roi": roi, **options})
        with self.jobs.queueing() as db:
            return inbox.queue_dataset(db, dataset, options)

    def preview_dataset(self, folder: PathLike, **options: Any) -> study.DatasetPreview:
        """Returns the sessions in `folder`, or the problem. `options` are the arguments of `start_add_dataset`."""
        return inbox.preview_dataset(self._store, folder, options)

    @staticmethod
    def is_dataset(folder: PathLike) -> bool:
        """Returns whether `folder` is the top of a BIDS dataset or an NSD tree."""
        return io.is_dataset(Path(folder))

    def poll_inbox(self) -> list[int]:
        """Queues the inbox's sessions that are whole, and unchanged since the previous call. Returns the jobs' ids."""
        maintenance.finish_removals(self._store)  # Their folders must not be imported again.
        if self._inbox is None:
            self._inbox = inbox.Inbox(self._store)
        jobs = self._inbox.poll()
        self.jobs.resume()
        return jobs

    @staticmethod
    def sort_files(paths: PathsLike) -> dict[str, Any]:
        """Guesses from the names of `paths` what each file or folder is. Returns fields of `Handover`."""
        return io.guess_handover(as_paths(paths))

    @staticmethod
    def regions(mask: PathsLike) -> list[io.Region]:
        """Returns the labelled regions in the files of `mask`, with their numbers of voxels."""
        return io.read_atlas(as_paths(mask)).regions()

    @staticmethod
    def draw_mask(mask: PathsLike, betas: PathsLike, out: PathLike, overwrite: bool = False, **options: Any) -> int:
        """Draws `mask`, put onto the grid of `betas`, over them in the PNG file `out`. Returns its number of voxels.

        `options` are fields of `Handover`, such as `labels` and `threshold`. No study records the file, so replacing
        it takes `overwrite`.
        """
        files = {"mask": mask, "betas": betas, "trials": betas}  # No table is read.
        handover = validated(Handover, **options | files | {"subject": "this", "number": 1, "resample_mask": True})
        return study.write_mask_picture(handover, Path(out), overwrite)

    def check(self, subject: str, number: Number, watcher: Watcher | None = None) -> study.SessionStatus:
        """Looks for a signal in session `number` of `subject`, by itself and with any model. Returns its status.

        An update does this too, before it learns. `watcher` is shown the job while it runs.
        """
        with self.jobs.queueing() as db:
            job = study.queue_check(db, subject, number)
        if job:
            self.jobs.wait(job, watcher)
        return self.session(subject, number)

    def export(self, subject: str, session: Number, out: PathLike, overwrite: bool = False) -> None:
        """Writes the used trials of a `session` of `subject`, as imported, to the .npz file `out`."""
        study.export_session(self._store, subject, session, Path(out), overwrite)

    # Decisions. Each is recorded with who, when and its `reason`, and can be undone.

    def accept(self, subject: str, number: Number, reason: Text = "") -> None:
        """Lets session `number` of `subject` be learned despite its flags, or brings it back if it was excluded.

        The `reason` is recorded.
        """
        study.accept_session(self._store, subject, number, reason)

    def exclude(
        self,
        subject: str,
        number: Number,
        reason: Text = "",
        runs: Numbers | None = None,
        trials: Numbers | None = None,
    ) -> None:
        """Excludes session `number` of `subject`, or only its `runs` or `trials`, and records the `reason`.

        An empty list excludes nothing. The next update rebuilds the versions that had learned what is excluded.
        """
        if runs is not None or trials is not None:
            study.exclude_trials(self._store, subject, number, runs or (), trials or (), reason)
        else:
            study.exclude_session(self._store, subject, number, reason)

    def set_notes(self, subject: str, number: Number, notes: Text) -> None:
        """Replaces the operator's `notes` on session `number` of `subject`."""
        study.set_notes(self._store, subject, number, notes)

    def include(
        self,
        subject: str,
        number: Number,
        reason: Text = "",
        runs: Numbers | None = None,
        trials: Numbers | None = None,
    ) -> None:
        """Brings back session `number` of `subject`, or its excluded `runs` or `trials`, for a `reason`."""
        if runs is not None or trials is not None:
            study.include_trials(self._store, subject, number, runs or (), trials or (), reason)
        else:
            study.include_session(self._store, subject, number, reason)

    def set_date(self, subject: str, number: Number, day: Day | None, reason: Text = "") -> None:
        """Corrects the `day` on which session `number` of `subject` was scanned, for a `reason`. None clears it."""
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
        """Gives session `number` of `subject` to `to_subject`, or the number `to_session`. Returns its new status.

        The `reason` is recorded. If the subjects' voxels differ, its files are read again, and `progress` is told.
        """
        new_subject = subject if to_subject is None else to_subject
        place = validated(Place, subject=new_subject, number=number if to_session is None else to_session)
        study.move_session(self._store, subject, number, place.subject, place.number, reason, progress)
        return self.session(place.subject, place.number)

    def remove_session(self, subject: str, number: Number, reason: Text = "") -> None:
        """Takes session `number` of `subject` out of the study, for a `reason`. Its betas are kept for `undo`."""
        study.remove_session(self._store, subject, number, reason)

    def rename_subject(self, subject: str, to: str, reason: Text = "") -> None:
        """Gives `subject` the id `to`, for a `reason`."""
        study.rename_subject(self._store, subject, to, reason)

    def set_mask(
        self,
        subject: str,
        mask: PathsLike,
        reason: Text = "",
        progress: InstanceOf[Progress] = SILENT,
        **options: Any,
    ) -> None:
        """Gives `subject` the voxels of another `mask`, for a `reason`. The next update learns every session again.

        Voxels that were not stored are read from the sessions' files, and `progress` is told. `options` are `labels`,
        `threshold` and `resample_mask`, as in `Handover`.
        """
        study.change_mask(self._store, subject, validated(MaskChoice, mask=mask, **options), reason, progress)

    def set_test_images(
        self, listing: PathLike | None, reason: Text = "", progress: InstanceOf[Progress] = SILENT
    ) -> None:
        """Takes the test images from the text file `listing`, or from a hash for None. Only before the first update.

        The `reason` is recorded, and `progress` is told how far it has got.
        """
        study.change_test_images(self._store, Path(listing) if listing else None, reason, progress)

    def decisions(self) -> list[Decision]:
        """Returns every decision, oldest first, also those that were undone."""
        with self._store.read() as db:
            return [store.described(row) for row in store.decision_rows(db)]

    def undo(self, decision: Number | None = None, reason: Text = "") -> study.Undone:
        """Undoes the latest decision that stands, or the one whose id is `decision`, for a `reason`.

        Returns which it was, and what the next update has to learn.
        """
        return study.undo(self._store, decision, reason)

    def preview_undo(self, decision: Number | None = None) -> study.Undone:
        """Returns what `undo` would return for `decision`, and changes nothing."""
        return study.preview_undo(self._store, decision)

    # Models

    def create_model(
        self, subject: str, name: str, recipe: Recipe | str, changes: dict[str, Any] | None = None
    ) -> None:
        """Gives `subject` a new model called `name`, which catches up at the next update.

        `recipe` is a recipe, or the name of a built-in one. `changes` are settings of a built-in one to change.
        """
        if isinstance(recipe, str):
            recipe = named_recipe(recipe, self.settings.encoder, changes)
        study.create_model(self._store, subject, name, recipe)

    def remove_model(self, subject: str, name: str) -> None:
        """Deletes the model `name` of `subject`. It must have no version, as when its recipe cannot train."""
        study.remove_model(self._store, subject, name)

    def activate(self, subject: str, model: str, version: Number, reason: Text = "") -> None:
        """Makes `version` the active one of a `model` of `subject`, for a `reason`. The next update builds on it."""
        study.activate(self._store, subject, model, version, reason)

    def start_update(
        self, subject: str | None = None, model: str | None = None, together: bool = False, again: bool = False
    ) -> int:
        """Queues an update, and returns the job's id. `subject`, `model`, `together` and `again` are as in `update`."""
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
        """Gives models the sessions that they have not had, each as its own step. Returns a line for each new version.

        `subject` and `model` limit it to that one. `together` makes the sessions one step. `again` also offers the
        sessions of versions that were rejected or gone back from. `watcher` is shown the job while it runs.
        """
        job = self.start_update(subject, model, together, again)
        return self.jobs.wait(job, watcher).results

    def curves(self, subject: str) -> list[study.ModelCurves]:
        """Returns the scores over versions and sessions, for each model of `subject` that has an active version."""
        with self._store.read() as db:
            models = lookup.get_subject(db, subject).models
            return [study.model_curves(self._store.files, model.active) for model in models if model.active]

    def trials(
        self, subject: str, model: str | None = None, version: Number | None = None, mode: Mode = "brain_to_image"
    ) -> list[study.TrialEntry]:
        """Returns the used trials of `subject`, each with its role and, for a test trial, its rank.

        `model`, `version` and `mode` are as in `retrieve`.
        """
        with self._store.read() as db:
            row = study.choose_version(lookup.get_subject(db, subject), model, version)
            return study.trial_entries(db, self._store.files, row, mode)

    def try_retrieve(
        self,
        subject: str,
        session: Number,
        trial: Number,
        k: Number = 5,
        model: str | None = None,
        version: Number | None = None,
        mode: Mode = "brain_to_image",
    ) -> study.Retrieval | int:
        """Returns the retrieval if it is at hand, or else the id of the job after which it will be.

        `subject`, `session`, `trial`, `k`, `model`, `version` and `mode` are as in `retrieve`.
        """
        with self._store.read() as db:
            session_row = lookup.get_session(db, subject, session)
            version_row = study.choose_version(session_row.subject, model, version)
            retrieval = study.retrieve(db, self._store.files, version_row, session_row, trial, k, mode)
            if retrieval:
                return retrieval
            request = study.RankRequest(version=version_row.id, session=session_row.id)
        with self.jobs.queueing() as db:
            return study.queue_ranking(db, request)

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
        """Returns the `k` best matches for a `trial` of a `session` of `subject`, and the right one's rank.

        Without a `model` it takes the headline model, and without a `version` the active one. `mode` is
        "brain_to_image" or, for a test trial, "image_to_brain" or "repeats_averaged".
        """
        return self.jobs.obtain(lambda: self.try_retrieve(subject, session, trial, k, model, version, mode))

    def try_inspect(
        self, subject: str, model: str | None = None, version: Number | None = None
    ) -> study.Inspection | int:
        """Returns the inspection if it is at hand, or else the id of the job after which it will be.

        `subject`, `model` and `version` are as in `inspect`.
        """
        with self._store.read() as db:
            row = study.choose_version(lookup.get_subject(db, subject), model, version)
            inspection = study.read_inspection(db, self._store.files, row)
            if inspection:
                return inspection
            request = study.InspectRequest(version=row.id)
        with self.jobs.queueing() as db:
            return study.queue_inspection(db, request)

    def inspect(self, subject: str, model: str | None = None, version: Number | None = None) -> study.Inspection:
        """Returns charts of a version's embeddings and filters, and a map of the voxels that carry its signal.

        Without a `model` it takes the headline model of `subject`, and without a `version` the active one.
        """
        return self.jobs.obtain(lambda: self.try_inspect(subject, model, version))

    def thumbnails(self, images: Numbers) -> dict[int, bytes]:
        """Returns a JPEG for each of `images`, which are the `image_id` of trials and matches."""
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
        """Writes a version's weights to the .safetensors file `out`.

        `subject`, `model` and `version` are as in `inspect`.
        """
        study.export_weights(self._store, subject, model, version, Path(out), overwrite)

    def start_export_embeddings(
        self,
        subject: str,
        out: PathLike,
        model: str | None = None,
        version: Number | None = None,
        overwrite: bool = False,
    ) -> int:
        """Queues writing a version's embeddings of its trials to the .npz file `out`. Returns the job's id.

        `subject`, `model` and `version` are as in `inspect`.
        """
        store.Output(self._store, overwrite=overwrite).require_free([Path(out)])
        with self.jobs.queueing() as db:
            return study.queue_embedding(db, subject, model, version, Path(out), overwrite)

    def export_voxel_map(self, found: InstanceOf[study.Inspection], out: PathLike, overwrite: bool = False) -> None:
        """Writes the voxel map of the inspection `found` to `out`: NIfTI for a volume, and .npy otherwise."""
        study.export_voxel_map(found, Path(out), store.Output(self._store, "model", [found.participant], overwrite))

    # Comparisons

    def start_compare(self, subject: str, **options: Any) -> int:
        """Queues a comparison on `subject`. Returns the job's id, which is also that of its result.

        `options` are fields of `Comparison`.
        """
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
        **options: Any,
    ) -> experiments.ComparisonResult:
        """Replays the sessions of `subject` with several methods, and returns how each did. It touches no model.

        `options` are fields of `Comparison`. The tables and the report go to the folder `out`, if one is given.
        `watcher` is shown the job while it runs.
        """
        if out is not None:
            store.Output(self._store, overwrite=overwrite).require_free(Path(out, name) for name in COMPARISON_FILES)
        job = self.start_compare(subject, **options)
        self.jobs.wait(job, watcher)
        if out is not None:
            self.export_comparison(job, out, overwrite)
        return self.comparison(job)

    def comparisons(self, subject: str) -> list[experiments.ComparisonEntry]:
        """Returns the id, title and time of each finished comparison on `subject`, newest first."""
        with self._store.read() as db:
            return experiments.comparison_entries(db, lookup.get_subject(db, subject))

    def comparison(self, job: Number) -> experiments.ComparisonResult:
        """Returns the result of the comparison whose id is `job`."""
        with self._store.read() as db:
            return experiments.read_comparison(db, job)

    def start_export_comparison(self, job: Number, folder: PathLike, overwrite: bool = False) -> int:
        """Queues writing the tables and the report of the comparison `job` to `folder`. Returns the new job's id."""
        store.Output(self._store, overwrite=overwrite).require_free(Path(folder, name) for name in COMPARISON_FILES)
        with self.jobs.queueing() as db:
            return experiments.queue_comparison_report(db, job, Path(folder), overwrite)

    def export_comparison(self, job: Number, folder: PathLike, overwrite: bool = False) -> None:
        """Writes the tables and the report of the comparison `job` to `folder`."""
        experiments.write_comparison(self._store, job, Path(folder), overwrite)

    # Galleries

    def start_add_gallery(
        self,
        name: str,
        images: PathLike | None = None,
        embeddings: PathLike | None = None,
        names: PathLike | None = None,
    ) -> int:
        """Queues the indexing of a gallery, and returns the job's id.

        `name`, `images`, `embeddings` and `names` are as in `add_gallery`.
        """
        source = validated(searches.GallerySource, name=name, images=images, embeddings=embeddings, names=names)
        with self.jobs.queueing() as db:
            return searches.queue_indexing(db, source)

    def add_gallery(
        self,
        name: str,
        images: PathLike | None = None,
        embeddings: PathLike | None = None,
        names: PathLike | None = None,
        watcher: Watcher | None = None,
    ) -> None:
        """Indexes a gallery called `name`.

        Give a folder of `images`, or an .npy file of their class tokens (`embeddings`) with a list of their `names`,
        or all three. `watcher` is shown the job while it runs.
        """
        job = self.start_add_gallery(name, images, embeddings, names)
        self.jobs.wait(job, watcher)

    def galleries(self) -> list[searches.GalleryEntry]:
        """Returns each gallery's name, size and folder of images."""
        with self._store.read() as db:
            return searches.gallery_entries(db)

    def remove_gallery(self, name: str) -> None:
        """Deletes the index of the gallery `name`. Its pictures are not touched."""
        self._prepare_to_delete()
        searches.remove_gallery(self._store, name)

    def gallery_thumbnails(self, gallery: str | None, names: Names) -> dict[str, bytes]:
        """Returns a JPEG for each of `names` that can be had, from `gallery` or else from the study's own images."""
        return searches.gallery_thumbnails(self._store, gallery, names)

    def start_search(self, subject: str, **options: Any) -> int:
        """Queues a search with trials of `subject`, and returns the job's id. `options` are fields of `Search`."""
        request = validated(searches.Search, subject=subject, **options)
        with self.jobs.queueing() as db:
            return searches.queue_search(db, request)

    def search(
        self,
        subject: str,
        out: PathLike | None = None,
        watcher: Watcher | None = None,
        overwrite: bool = False,
        **options: Any,
    ) -> searches.SearchResult:
        """Searches a gallery with trials of `subject`. Returns what each trial retrieved, and the scores.

        `options` are fields of `Search`. The result also goes to the CSV file `out`, if one is given. `watcher` is
        shown the job while it runs.
        """
        if out is not None:
            store.require_suffix(Path(out), ".csv")
            store.Output(self._store, overwrite=overwrite).require_free([Path(out)])
        job = self.start_search(subject, **options)
        self.jobs.wait(job, watcher)
        result = self.found(subject, job)
        if result is None:
            raise VoxelkeepError("cache_lost", "The search ended, but could not be read back from the study's cache.")
        if out is not None:
            self.export_search(result, out, overwrite)
        return result

    def found(self, subject: str, job: Number | None = None) -> searches.SearchResult | None:
        """Returns the result of the search `job`, or else of the latest of `subject`. None if it is not cached."""
        with self._store.read() as db:
            return searches.read_search(db, self._store.files, subject, job)

    def export_search(self, found: searches.SearchResult, out: PathLike, overwrite: bool = False) -> None:
        """Writes the search result `found` to the CSV file `out`, with a row for each trial and place."""
        output = store.Output(self._store, "model", [found.participant], overwrite)
        output.write(Path(out), display.as_csv(searches.search_rows(found), found.simulated), ".csv")

    # Reports

    def report(self, subject: str, session: Number | None, out: PathLike, overwrite: bool = False) -> None:
        """Writes the report on a `session` of `subject` or, for None, their summary.

        It is HTML or PDF, by the ending of `out`. Its tables go to a folder beside it.
        """
        report.write_report(self._store, subject, session, Path(out), overwrite)

    def report_study(self, out: PathLike, overwrite: bool = False) -> None:
        """Writes the report on the whole study to `out`: who is on track, and what waits for a decision."""
        report.write_report(self._store, None, None, Path(out), overwrite)

    def _start_reports(self, subject: str | None, outputs: list[tuple[int | None, Path]], overwrite: bool) -> int:
        request = report.ReportRequest(subject=subject, outputs=outputs, overwrite=overwrite)
        report.require_free_for_reports(self._store, request)
        with self.jobs.queueing() as db:
            return report.queue_reports(db, request)

    def start_report_study(self, out: PathLike, overwrite: bool = False) -> int:
        """Queues the report on the whole study, to the file `out`. Returns the job's id."""
        return self._start_reports(None, [(None, Path(out))], overwrite)

    @staticmethod
    def report_name(subject: str, session: Number | None) -> str:
        """Returns the usual file name, without its ending, of the report on a `session` of `subject`."""
        return report_name(subject, session, "")

    def start_report(self, subject: str, session: Number | None, out: PathLike, overwrite: bool = False) -> int:
        """Queues a report, and returns the job's id. `subject`, `session` and `out` are as in `report`."""
        return self._start_reports(subject, [(session, Path(out))], overwrite)

    def start_all_reports(
        self, subject: str, folder: PathLike, suffix: Literal[".html", ".pdf"] = ".html", overwrite: bool = False
    ) -> int:
        """Queues a report on each session of `subject`, and their summary. Returns the job's id.

        They go to `folder`, and their names end in `suffix`.
        """
        return self._start_reports(subject, report.all_reports(self._store, subject, Path(folder), suffix), overwrite)

    def export_chart(
        self, chart: InstanceOf[display.Chart], out: PathLike, subject: str | None = None, overwrite: bool = False
    ) -> None:
        """Writes `chart` as PNG, SVG or CSV, by the ending of `out`.

        Name the `subject` whom it shows, so that erasing them finds the file.
        """
        with self._store.read() as db:
            participants = [] if subject is None else [lookup.get_subject(db, subject).participant]
        report.write_chart(
            chart, Path(out), store.Output(self._store, "model", participants, overwrite), self.settings.simulated
        )

    # Upkeep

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
        """Checks the database and every file, and rebuilds what it can. Returns the damage: none in a sound study.

        `progress` is told how far the check has got, and `watcher` is shown the job that rebuilds.
        """
        return maintenance.verify(self._store, self.jobs, progress, watcher)

    def unlisted_files(self) -> maintenance.Unlisted:
        """Returns the files in the study's own folders that its database does not name. They are never deleted."""
        return maintenance.unlisted_files(self._store)

    def describe_findings(self, damage: Sequence[InstanceOf[maintenance.Damage]]) -> list[str]:
        """Returns lines that word the `damage` that `verify` found, with remarks on files that are not Voxelkeep's."""
        return maintenance.describe_findings(self._store, damage)

    def backup(
        self, out: PathLike, progress: InstanceOf[Progress] = SILENT, overwrite: bool = False
    ) -> maintenance.Backup:
        """Saves all that is sound in the .zip file `out`, and checks it. Returns what was saved, and what is missing.

        `progress` is told how far it has got.
        """
        maintenance.try_to_finish_interrupted_commands(self._store)
        return maintenance.write_backup(self._store, Path(out), overwrite, progress)

    @classmethod
    def restore(cls, archive: PathLike, path: PathLike, progress: InstanceOf[Progress] = SILENT) -> Self:
        """Unpacks the backup `archive` into the new folder `path`, if all in it is sound. Returns the study.

        `progress` is told how far it has got.
        """
        missing = maintenance.restore_backup(Path(archive), Path(path).resolve(), progress)
        restored = cls(path)
        restored.not_restored = missing
        return restored

    def _prepare_to_delete(self) -> None:
        """Checks the database anew, since its rows decide what goes."""
        self._store.check()
        maintenance.try_to_finish_interrupted_commands(self._store)

    def prune(self, keep: Number = 3, subject: str | None = None) -> int:
        """Deletes the weights of all but each model's active and `keep` newest versions. Returns the bytes freed.

        `subject` limits it to that one.
        """
        self._prepare_to_delete()
        return maintenance.prune(self._store, keep, subject)

    def remove_subject(self, subject: str, wait: bool = True, watcher: Watcher | None = None) -> list[str]:
        """Erases a `subject` who has withdrawn consent, for good. Returns remarks on what of theirs may remain.

        Their jobs are cancelled. Models that borrowed from them are learned again. With `wait`
        it returns only when that has ended, and shows those jobs to `watcher` meanwhile.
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
    def doctor(study: InstanceOf[Study] | None = None, benchmark: bool = False) -> list[maintenance.Finding]:
        """Checks this computer, and what a `study` needs of it. Returns the findings, each problem with its cure.

        With `benchmark` it also runs a small update on each device, and compares their scores.
        """
        findings = list(maintenance.examine(getattr(study, "_store", None)))
        return [*findings, *maintenance.run_benchmark()] if benchmark else findings

    @staticmethod
    def save_weights(folder: PathLike, clip: str = DEFAULT_CLIP, overwrite: bool = False) -> None:
        """Saves the weights of the model `clip` in `folder`, which a computer off the network can then use."""
        maintenance.save_weights(Path(folder), clip, overwrite)
