"""Puts noise ceilings into words and tables, the same in the window, the terminal and the report."""

from voxelkeep.display import wording
from voxelkeep.display.charts import TextTable
from voxelkeep.maps.brain import Brain
from voxelkeep.maps.ceiling import Ceiling, Figures, session_figures, subject_figures
from voxelkeep.maps.measuring import (
    Measures,
    cached_measures,
    measure_ceiling,
    measure_repeats,
    plan_measuring,
    read_session_images,
)
from voxelkeep.metrics.ceiling import MIN_IMAGES
from voxelkeep.store.database import Db
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.tables import SessionRow, SubjectRow
from voxelkeep.text import counted

TERMS = (
    "Ceiling: the part of a single trial's variance that the image decides, and so the most that a model can explain. "
    "Explained: the part that the model predicts, on test trials. Share: explained, divided by the ceiling."
)
_INTERVALS = "In brackets, 95% intervals. A dash means that the data cannot tell yet."
_HEADER = ["Ceiling", "Explained", "Share"]


def _too_few_repeats(repeated_images: int) -> str:
    return (
        f"There are too few repeats for a noise ceiling: {counted(repeated_images, 'image')} came back in "
        f"another run, and {MIN_IMAGES} would settle it."
    )


def ceiling_sentence(figures: Ceiling) -> str:
    """Words a subject's noise ceiling, or what it would take to measure it."""
    if not figures.pooled_sessions:
        return "Every session is held. There will be a noise ceiling once one is accepted."
    if figures.ceiling is None:
        return _too_few_repeats(figures.repeated_images)
    return (
        f"The noise ceiling is {wording.with_interval(figures.ceiling)} of a single trial's variance, in the average "
        f"voxel, from {figures.repeated_images:,} repeated images in {wording.sessions(figures.pooled_sessions)}."
    )


def share_sentence(figures: Ceiling) -> str:
    """Words the share of the ceiling that the model explains, or what it would take to measure it."""
    if figures.model is None:
        return "No model has been held against it yet."
    name = f"{figures.model} v{figures.version}"
    if figures.explained is None:
        shown = counted(figures.test_images, "test image")
        return f"What {name} explains cannot be told from {shown}: {MIN_IMAGES} would settle it."
    trials = counted(figures.test_trials, "test trial")
    explains = f"On {trials}, {name} explains {wording.with_interval(figures.explained)} of the variance"
    if figures.share:
        return f"{explains}, which is {wording.with_interval(figures.share)} of the ceiling."
    if figures.ceiling is None:
        return f"{explains}."
    if figures.ceiling.low <= 0:
        return f"{explains}. The ceiling is not clearly above zero, so there is no share of it to give."
    return f"{explains}. Its share of the ceiling is too uncertain to give: more test images and repeats would tell."


def details_sentence(figures: Ceiling) -> str:
    """Words the ceiling in NSD's other terms, and the repeats that were left out. It may be empty."""
    parts = []
    if figures.ncsnr is not None:
        parts.append(
            f"That ceiling means a signal-to-noise ratio (NSD's ncsnr) of {figures.ncsnr:.2f}, and "
            f"{wording.percent(figures.averaged_ceiling)} with each image's repeats averaged."
        )
    if figures.close_repeats:
        parts.append(f"Left out, as trials of one run share noise: {counted(figures.close_repeats, 'repeat')}.")
    return " ".join(parts)


def view_sentence(brain: Brain) -> str:
    """Words how to read a subject's drawn map. It is empty where the drawing needs no explanation."""
    if brain.space.grid.is_volume and brain.affine is not None:
        return "L is the subject's left. z and y are each slice's place, in millimetres."
    if brain.structures().names and not brain.anatomy:
        return "To see it on the cortex, give each hemisphere's surface as the anatomy."
    return ""


def _cells(figures: Figures) -> list[str]:
    return [wording.with_interval(estimate) for estimate in (figures.ceiling, figures.explained, figures.share)]


def region_table(figures: Ceiling) -> TextTable:
    rows = []
    for region in figures.regions:
        rows.append([region.name, f"{region.voxels:,}", *_cells(region), wording.percent(region.contribution)])
    caption = f"Contribution: the region's part in telling the image seen from others. {_INTERVALS}"
    return TextTable(caption, ["Region", "Voxels", *_HEADER, "Contribution"], rows)


def session_table(figures: Ceiling) -> TextTable:
    rows = [[str(session.number), f"{session.repeated_images:,}", *_cells(session)] for session in figures.sessions]
    caption = f"Repeated: the images that came back in another run of the same session. {_INTERVALS}"
    return TextTable(caption, ["Session", "Repeated", *_HEADER], rows)


# A report calls the next two. Neither queues a job, loads torch or writes to the study.


def session_ceiling_in_words(db: Db, files: StudyFiles, session: SessionRow) -> str:
    """Words one session's noise ceiling, or what it would take to measure it. It reads only that session's betas."""
    sessions = read_session_images(db, [session.id])
    repeats = measure_repeats(files, sessions, pooled_ids=(), voxels=session.subject.voxels)
    (figures,) = session_figures(Measures(repeats, None), [session.number])
    if figures.ceiling is None:
        return _too_few_repeats(figures.repeated_images)
    return (
        f"This session's noise ceiling, the most of a single trial's variance that any model could explain, is "
        f"{wording.with_interval(figures.ceiling)}, from the {figures.repeated_images:,} images that it repeats."
    )


def subject_ceiling_in_words(db: Db, files: StudyFiles, subject: SubjectRow) -> str:
    """Words a subject's noise ceiling, and the model's share of it if a job has measured that.

    Until a job has, it reads all of the subject's betas. It is empty if every session is excluded.
    """
    if all(session.state == "excluded" for session in subject.sessions):
        return ""
    request = plan_measuring(subject)
    measures = cached_measures(db, files, request) or measure_ceiling(db, files, subject, request)
    figures = subject_figures(db, subject, request, measures)
    if figures.model is None:
        return ceiling_sentence(figures)
    return f"{ceiling_sentence(figures)} {share_sentence(figures)}"
