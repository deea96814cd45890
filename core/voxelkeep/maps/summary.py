"""A noise ceiling in words, for a report. Neither function queues a job, loads torch or writes to the study."""

from voxelkeep.maps import figures, wording
from voxelkeep.maps.repeats import measure_repeats, read_scans
from voxelkeep.maps.requests import plan
from voxelkeep.maps.showing import cached_measures, measure_here, subject_figures
from voxelkeep.store.database import Db
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.tables import SessionRow, SubjectRow


def session_ceiling_in_words(db: Db, files: StudyFiles, session: SessionRow) -> str:
    """Words one session's noise ceiling. It reads that session's betas, and no others."""
    repeats = measure_repeats(files, read_scans(db, [session.id]), pooled_ids=(), voxels=session.subject.voxels)
    (ceiling,) = figures.by_session(repeats, None, [session.number])
    return wording.session_sentence(ceiling)


def subject_ceiling_in_words(db: Db, files: StudyFiles, subject: SubjectRow) -> str:
    """Words a subject's noise ceiling, and the model's share of it if a job has measured that.

    Until one has, it reads all of the subject's betas. It is empty if every session is excluded.
    """
    if all(session.state == "excluded" for session in subject.sessions):
        return ""
    request = plan(subject)
    measures = cached_measures(db, files, request) or measure_here(db, files, subject, request)
    ceiling = subject_figures(db, subject, request, measures)
    if ceiling.model is None:
        return wording.ceiling_sentence(ceiling)
    return f"{wording.ceiling_sentence(ceiling)} {wording.share_sentence(ceiling)}"
