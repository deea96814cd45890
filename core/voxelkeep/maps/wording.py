"""Puts noise ceilings into words and tables, the same in the window, the terminal and the report."""

from voxelkeep.display import wording
from voxelkeep.display.charts import Chart, Point, Series, TextTable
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
from voxelkeep.metrics.scores import Estimate
from voxelkeep.store.database import Db
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.tables import SessionRow, SubjectRow
from voxelkeep.text import counted

TERMS = (
    "Ceiling: the fraction of single-trial variance that is due to the image, which is the most that a model can "
    "explain. Explained: the fraction that the model predicts on test trials. Share: explained variance divided by "
    "the ceiling."
)
_INTERVALS = "Parentheses give 95% confidence intervals. A dash means that there is not enough data yet."
_HEADER = ["Ceiling", "Explained", "Share"]


def _too_few_repeats(repeated_images: int) -> str:
    return (
        f"There are too few repeats for a noise ceiling: {counted(repeated_images, 'image')} repeated across runs, "
        f"but at least {MIN_IMAGES} are needed."
    )


def ceiling_sentence(figures: Ceiling) -> str:
    """Words a subject's noise ceiling, or what it would take to measure it."""
    if not figures.pooled_sessions:
        return "Every session is held for review. The noise ceiling can be estimated once a session is accepted."
    if figures.ceiling is None:
        return _too_few_repeats(figures.repeated_images)
    return (
        f"The noise ceiling is {wording.with_interval(figures.ceiling)} of single-trial variance in the average "
        f"voxel, estimated from {figures.repeated_images:,} repeated images in "
        f"{wording.sessions(figures.pooled_sessions)}."
    )


def share_sentence(figures: Ceiling) -> str:
    """Words the share of the ceiling that the model explains, or what it would take to measure it."""
    if figures.model is None:
        return "No model has been compared with the ceiling yet."
    name = f"{figures.model} v{figures.version}"
    if figures.explained is None:
        shown = counted(figures.test_images, "test image")
        return f"The variance that {name} explains cannot be estimated from {shown}. At least {MIN_IMAGES} are needed."
    trials = counted(figures.test_trials, "test trial")
    explains = f"On {trials}, {name} explains {wording.with_interval(figures.explained)} of the variance"
    if figures.share:
        return f"{explains}, which is {wording.with_interval(figures.share)} of the ceiling."
    if figures.ceiling is None:
        return f"{explains}."
    if figures.ceiling.low <= 0:
        return f"{explains}. The ceiling is not clearly above zero, so the model's share of it cannot be estimated."
    return (
        f"{explains}. The model's share of the ceiling is too uncertain to report. More test images and repeats are "
        "needed."
    )


def details_sentence(figures: Ceiling) -> str:
    """Words the ceiling in NSD's other terms, and the repeats that were left out. It may be empty."""
    parts = []
    if figures.ncsnr is not None:
        parts.append(
            f"That ceiling corresponds to a signal-to-noise ratio (NSD's ncsnr) of {figures.ncsnr:.2f}, and to a "
            f"ceiling of {wording.percent(figures.averaged_ceiling)} when each image's repeats are averaged."
        )
    if figures.close_repeats:
        parts.append(
            f"The estimate leaves out {counted(figures.close_repeats, 'repeat')}, because trials in the same run "
            "share noise."
        )
    return " ".join(parts)


def view_sentence(brain: Brain) -> str:
    """Words how to read a subject's drawn map. It is empty where the drawing needs no explanation."""
    if brain.structures().names and not brain.anatomy:
        return "To see the map on the cortex, give each hemisphere's surface as the anatomy."
    return ""


def _cells(figures: Figures) -> list[str]:
    return [wording.with_interval(estimate) for estimate in (figures.ceiling, figures.explained, figures.share)]


def region_table(figures: Ceiling) -> TextTable:
    rows = []
    for region in figures.regions:
        rows.append([region.name, f"{region.voxels:,}", *_cells(region), wording.percent(region.contribution)])
    caption = f"Contribution: how much the region contributes to identifying the image seen. {_INTERVALS}"
    return TextTable(caption, ["Region", "Voxels", *_HEADER, "Contribution"], rows)


def session_table(figures: Ceiling) -> TextTable:
    rows = [[str(session.number), f"{session.repeated_images:,}", *_cells(session)] for session in figures.sessions]
    caption = f"Repeated: the number of images that were shown again in another run of the same session. {_INTERVALS}"
    return TextTable(caption, ["Session", "Repeated", *_HEADER], rows)


def session_chart(figures: Ceiling) -> Chart:
    """Charts each session's ceiling beside what the model explains of its test trials."""

    def series(label: str, estimates: dict[int, Estimate | None]) -> Series:
        points = [Point(x, each.value, x, (each.low, each.high)) for x, each in estimates.items() if each]
        return Series(label, points)

    ceilings = series("ceiling", {session.number: session.ceiling for session in figures.sessions})
    explained = series("explained", {session.number: session.explained for session in figures.sessions})
    return Chart("By session", "Bands are 95% CIs.", "Session", "Share of variance", [ceilings, explained])


# A report calls the next two. Neither queues a job, loads torch or writes to the study.


def session_ceiling_in_words(db: Db, files: StudyFiles, session: SessionRow) -> str:
    """Words one session's noise ceiling, or what it would take to measure it. It reads only that session's betas."""
    sessions = read_session_images(db, [session.id])
    repeats = measure_repeats(files, sessions, pooled_ids=(), voxels=session.subject.voxels)
    (figures,) = session_figures(Measures(repeats, None), [session.number])
    if figures.ceiling is None:
        return _too_few_repeats(figures.repeated_images)
    return (
        f"This session's noise ceiling is {wording.with_interval(figures.ceiling)}, estimated from "
        f"{figures.repeated_images:,} repeated images. That is the largest fraction of single-trial variance that any "
        "model could explain."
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
