"""Searches a gallery with some trials, classifies what was retrieved, and scores both."""

from collections.abc import Sequence

import numpy as np
import torch
from sqlalchemy import select
from torch import Tensor

from voxelkeep import wording
from voxelkeep.compute.context import JobContext
from voxelkeep.compute.gathering import learned_specs, pool_for, session_spec, version_spec
from voxelkeep.errors import InputError
from voxelkeep.galleries import trials as questions
from voxelkeep.galleries.classes import Classified
from voxelkeep.galleries.files import Catalogue, read_gallery
from voxelkeep.galleries.gallery import Gallery
from voxelkeep.galleries.likeness import Side, likeness
from voxelkeep.galleries.queries import diffusion_queries, linear_queries, unit_tokens
from voxelkeep.galleries.results import Figure, FoundTrial, Hit, SearchResult
from voxelkeep.galleries.showing import search_cache
from voxelkeep.intake.tables.classes import read_true_classes
from voxelkeep.jobs.lease import Lease
from voxelkeep.learning.trials import Lesson
from voxelkeep.models.status import choose_version
from voxelkeep.progress import Progress
from voxelkeep.scoring.accuracy import accuracy
from voxelkeep.searches import CANDIDATES, Search
from voxelkeep.store import lookup
from voxelkeep.store.places import cache_folder, row_key
from voxelkeep.store.tables import ImageRow
from voxelkeep.tasks.loading import Loader
from voxelkeep.vision.networks import FeatureNetwork

_CLASS_NOTE = "For classes, chance is what always naming the commonest would score. Balanced counts each class alike."


class _Searcher:
    def __init__(self, context: JobContext, request: Search, progress: Progress) -> None:
        self.context, self.request = context, request
        self.figures: list[Figure] = []
        self.notes: list[str] = []
        with context.store.read() as db:
            subject = lookup.get_subject(db, request.subject)
            row = choose_version(subject, request.model, request.version)
            self.row, self.model, self.version = row, row.model.name, version_spec(row)
            self.subject_id, numbers, learned = subject.id, lookup.session_numbers(subject), learned_specs(db, row)
            asked = learned
            if request.session is not None:
                asked = [session_spec(db, lookup.get_session(db, request.subject, request.session))]
            self.pictures = {i.id: (i.identity, i.name) for i in db.scalars(select(ImageRow))}
            self.stored = lookup.get_gallery(db, request.gallery) if request.gallery else None
            sessions = list({session.id: session for session in (*learned, *asked)}.values())
            self.pool = row.pool if len(sessions) == len(learned) else pool_for(db, sessions)
        self.decoder, self.loader = context.load(
            self.version, subject.voxels, sessions, self.pool, progress.part(0, 0.4)
        )
        classes = context.task_data(subject.voxels, sessions, self.pool, "class", progress.part(0.4, 0.8))
        self.tokens = unit_tokens(Loader(context.store.files, classes).targets)
        if request.betas:
            self.questions = questions.from_files(context, request, self.decoder, progress.part(0.8, 1))
        else:
            by_number = {numbers[session.id]: session for session in asked}
            self.questions = questions.from_sessions(
                by_number, row.sessions, request, self.decoder, self.loader, progress.part(0.8, 1)
            )
        self.seen = [self.pictures[each.image] if each.image else (None, None) for each in self.questions.trials]
        self.gallery = self._gallery()

    def _gallery(self) -> Gallery:
        store, embedder = self.context.store, self.context.embedder
        if self.stored:
            vectors, catalogue = read_gallery(store.files, self.stored.vectors_path, self.stored.names_path)
            images = None if self.stored.images is None else store.locate(self.stored.images)
            return Gallery(torch.from_numpy(vectors), catalogue, images, embedder)
        if not self.pool:
            raise InputError("The study has no test image to search among. Add a gallery.")
        rows, (identities, names) = (
            self.loader.rows(self.pool),
            zip(*map(self.pictures.__getitem__, self.pool), strict=True),
        )
        catalogue = Catalogue(names=list(names), identities=list(identities))
        targets = {self.version.recipe.target: self.loader.targets[rows]}
        return Gallery(self.tokens[rows], catalogue, self.context.images, embedder, targets)

    def _queries(self, progress: Progress) -> Tensor:
        brain = self.questions.brain
        if not self.request.projector:
            return linear_queries(self.decoder, self.loader, self.tokens, brain)

        def read_lesson() -> Lesson:
            return self.loader.sessions(progress.part(0, 0)).lesson(self.row.sessions, ())

        folder = f"{cache_folder(self.subject_id)}/projector-{row_key(self.row.id, self.row.created)}"
        files = self.context.store.files
        return diffusion_queries(
            self.decoder, read_lesson, self.tokens, brain, files, folder, self.context.device, progress
        )

    def search(self, progress: Progress) -> tuple[Tensor, Tensor, Tensor]:
        """The candidates' scores and rows, and which of them is the image seen."""
        request, gallery = self.request, self.gallery
        # At least two, so that likeness always has an image that is not the one seen.
        count = max(request.candidates or (CANDIDATES if self.stored else len(self.pool)), request.k, 2)
        queries, kind = self._queries(progress.part(0, 0.6)), self.version.recipe.target
        scores, rows = gallery.search(queries, self.questions.brain, self.decoder, kind, count, progress.part(0.6, 1))
        keys = gallery.catalogue.identities or gallery.catalogue.names
        own = [identity if gallery.catalogue.identities else name for identity, name in self.seen]
        is_shown = torch.tensor(
            [[keys[row] == key for row in line] for line, key in zip(rows.tolist(), own, strict=True)]
        )
        if gallery.images is None:
            self.notes.append("The gallery has no pictures, so it is ranked by class token alone. Scores are cosines.")
        held = set(keys)
        self._score_hits(is_shown[:, 0], [key in held for key in own])
        return scores, rows, is_shown

    def _score_hits(self, is_first: Tensor, is_held: Sequence[bool]) -> None:
        tests = self.questions.places("test")
        if places := [place for place in tests if is_held[place]]:
            found = accuracy(is_first[places].double().numpy(), self.questions.groups[places].numpy())
            chance = 1 / len(self.gallery.vectors)
            self.figures.append(Figure(name="Image seen, top-1", estimate=found, chance=chance, trials=len(places)))
            if lacking := len(tests) - len(places):
                self.notes.append(f"The gallery lacks the image of {wording.counted(lacking, 'other test trial')}.")

    def classify(self, first: Tensor, classes: Sequence[str], truth: Sequence[str | None]) -> Classified:
        classified = Classified(self.context.embedder.clip, self.gallery.vectors[first], classes)
        fair = {place: truth[place] for place in self.questions.places("test", "no image")}
        if figures := classified.figures(fair, self.questions.groups):
            self.figures += figures
            self.notes.append(_CLASS_NOTE)
        if self.request.true_classes and (left := len(fair) - (figures[0].trials if figures else 0)):
            self.notes.append(f"Not scored, for lack of a class among those named: {wording.counted(left, 'trial')}.")
        return classified

    def score_likeness(
        self, rows: Tensor, is_shown: Tensor, networks: Sequence[FeatureNetwork], progress: Progress
    ) -> None:
        gallery, embedder = self.gallery, self.context.embedder
        places = [place for place in self.questions.places("test") if not is_shown[place].all()]
        images, shown = self.questions.groups[places].unique(return_inverse=True)
        if gallery.images is None or len(images) < 2:
            self.notes.append("Likeness needs a gallery with pictures, and test trials of at least two images.")
            return
        others, retrieved = rows[places, np.argmin(is_shown[places].numpy(), 1)].unique(return_inverse=True)
        stimuli, folder = embedder.stimuli(self.context.images), embedder.stimuli(gallery.images)
        self.figures += likeness(
            Side(
                shown,
                self.tokens[self.loader.rows(images.tolist())],
                lambda row: stimuli.open(self.pictures[int(images[row])][1]),
            ),
            Side(
                retrieved, gallery.vectors[others], lambda row: folder.open(gallery.catalogue.names[int(others[row])])
            ),
            networks,
            progress,
        )
        self.notes.append("Likeness is that of each test trial's best retrieved image other than the one seen.")


def run_search(request: Search, lease: Lease, progress: Progress) -> None:
    """Runs a search, and caches what it found."""
    context = JobContext(lease)
    progress("Preparing the search", 0, device=context.device.name)
    table = request.true_classes and read_true_classes(request.true_classes, request.class_column, not request.betas)
    if request.gallery or request.classes or table:  # These run CLIP, or read its cache.
        with lease.write() as db:
            context.pin_weights(db)
    networks = [FeatureNetwork(text, context.device.torch) for text in request.networks]
    searched = 0.5 if request.likeness or networks else 0.95
    searcher = _Searcher(context, request, progress.part(0, 0.15))
    trials, shown = searcher.questions.trials, [name for _, name in searcher.seen]
    truth = questions.true_classes_of(context, table, trials, shown) if table else [None] * len(trials)
    scores, rows, is_shown = searcher.search(progress.part(0.15, searched))
    guesses: list[list[tuple[str, float]]] = [[] for _ in trials]
    if classes := request.classes or (table.names if table else ()):
        progress("Classifying the retrieved images", searched)
        guesses = searcher.classify(rows[:, 0], classes, truth).guesses()
    if request.likeness or networks:
        searcher.score_likeness(rows, is_shown, networks, progress.part(searched, 1))

    names, top = searcher.gallery.catalogue.names, [part[:, : request.k].tolist() for part in (rows, scores, is_shown)]
    found = SearchResult(
        request=request,
        model=searcher.model,
        version=searcher.row.number,
        gallery_size=len(names),
        trials=[
            FoundTrial(
                session=asked.session,
                trial=asked.trial,
                shown=shown[place],
                role=asked.role,
                top=[
                    Hit(image=names[row], score=score, is_shown=is_own)
                    for row, score, is_own in zip(*(part[place] for part in top), strict=True)
                ],
                classes=guesses[place],
                true_class=truth[place],
            )
            for place, asked in enumerate(trials)
        ],
        figures=searcher.figures,
        notes=searcher.notes,
        simulated=lease.store.settings().simulated,
    )
    lease.store.files.write_cache(search_cache(searcher.subject_id, lease.job), found.model_dump_json().encode())
