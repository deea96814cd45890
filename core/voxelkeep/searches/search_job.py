"""Runs a search as a job: retrieves from a gallery, classifies what was retrieved, and scores both."""

from collections.abc import Sequence

from voxelkeep import vision
from voxelkeep.io.image_lists import read_true_classes
from voxelkeep.jobs.context import JobContext
from voxelkeep.jobs.lease import Lease
from voxelkeep.progress import Progress
from voxelkeep.searches.requests import Search
from voxelkeep.searches.results import Hit, SearchResult, TrialResult, search_cache
from voxelkeep.searches.retrieving import PreparedSearch, Retrieved, prepare_search, retrieve
from voxelkeep.searches.scoring import Classification, Guess, Scoresheet
from voxelkeep.searches.trials import true_classes_of


def _top_hits(search: PreparedSearch, retrieved: Retrieved, index: int) -> list[Hit]:
    """Lists as many of one trial's candidates as were asked for, best first."""
    names = search.gallery.catalogue.names
    best = (index, slice(search.request.k))
    hits = zip(
        retrieved.rows[best].tolist(), retrieved.scores[best].tolist(), retrieved.is_shown[best].tolist(), strict=True
    )
    return [Hit(image=names[row], score=score, is_shown=is_shown) for row, score, is_shown in hits]


def _trial_results(
    search: PreparedSearch, retrieved: Retrieved, guesses: Sequence[list[Guess]], true_classes: Sequence[str | None]
) -> list[TrialResult]:
    shown_names = search.shown_names()
    return [
        TrialResult(
            session=trial.session,
            trial=trial.number,
            shown=shown_names[index],
            role=trial.role,
            top=_top_hits(search, retrieved, index),
            classes=guesses[index],
            true_class=true_classes[index],
        )
        for index, trial in enumerate(search.trials.entries)
    ]


def run_search(request: Search, lease: Lease, progress: Progress) -> None:
    """Runs a search, and caches what it found."""
    context = JobContext(lease)
    progress("Preparing the search", device=context.device.name)
    class_table = None
    if request.true_classes:
        class_table = read_true_classes(request.true_classes, request.class_column, has_images=not request.betas)
    if request.gallery or request.classes or class_table:  # These run CLIP, or read its cache.
        with lease.write() as db:
            context.pin_weights(db)
    networks = [vision.FeatureNetwork(text, context.device.torch) for text in request.networks]
    wants_similarity = request.likeness or bool(networks)
    preparing, retrieving, scoring = progress.split(3, 7, 10) if wants_similarity else progress.split(3, 16, 1)
    search = prepare_search(context, request, preparing)

    classes: Sequence[str] = request.classes
    true_classes: list[str | None] = [None] * len(search.trials.entries)
    if class_table:
        classes = request.classes or class_table.names
        true_classes = true_classes_of(context, class_table, search.trials, search.shown_names())

    retrieved = retrieve(search, retrieving)
    scoresheet = Scoresheet(search, retrieved)
    scoresheet.add_hits()

    guesses: list[list[Guess]] = [[] for _ in search.trials.entries]
    if classes:
        scoring("Classifying the retrieved images")
        first_rows = retrieved.rows[:, 0]
        classification = Classification(context.embedder.clip, search.gallery.vectors[first_rows], classes)
        scoresheet.add_classes(classification, true_classes)
        guesses = classification.guesses()
    if wants_similarity:
        scoresheet.add_similarity(networks, scoring)

    result = SearchResult(
        request=request,
        model=search.records.model,
        version=search.records.version_row.number,
        gallery_size=len(search.gallery),
        trials=_trial_results(search, retrieved, guesses, true_classes),
        figures=scoresheet.figures,
        notes=scoresheet.notes,
        simulated=lease.store.settings().simulated,
    )
    lease.store.files.write_cache(search_cache(search.records.subject_id, lease.job), result.model_dump_json().encode())
