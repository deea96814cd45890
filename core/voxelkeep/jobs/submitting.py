"""What can be queued. Each request is checked here, so that a wrong one is refused at once."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import select

from voxelkeep.errors import InputError
from voxelkeep.experiments import Arm, Comparison
from voxelkeep.fields import validated
from voxelkeep.handover import Handover
from voxelkeep.intake.files import some
from voxelkeep.jobs.queue import submit
from voxelkeep.searches import TEST_IMAGES, GallerySource, Search
from voxelkeep.states import JobKind
from voxelkeep.store import lookup
from voxelkeep.store.database import Db
from voxelkeep.store.outputs import require_suffix
from voxelkeep.store.places import report_name
from voxelkeep.store.tables import JobRow, SessionRow, VersionRow
from voxelkeep.views.comparisons import read_comparison
from voxelkeep.views.models import choose_version

if TYPE_CHECKING:
    from voxelkeep.intake.folders import FoundSession

REPORT_SUFFIXES = (".html", ".pdf")


def checker_for(session: SessionRow) -> VersionRow | None:
    """The version that should score a session before it is learned, unless that is done or cannot be."""
    models = session.subject.models
    checker = next((model.active for model in models if model.active), None)
    if checker is None or session.state not in ("waiting", "held"):
        return None
    if any(session.id in version.sessions for model in models for version in model.versions):
        return None
    done = session.check
    if done and (done["flags"] or (done["model"], done["version"]) == (checker.model.name, checker.number)):
        return None
    return checker


def submit_check(db: Db, subject: str, number: int) -> int | None:
    if checker_for(lookup.get_session(db, subject, number)) is None:
        return None
    return submit(db, "check", f"Check session {number} of {subject}", subject, {"subject": subject, "session": number})


def import_arguments(handover: Handover, from_inbox: bool = False, then_update: bool = False) -> dict[str, Any]:
    fields = handover.model_dump(mode="json", exclude_unset=True)
    return {"handover": fields, "from_inbox": from_inbox, "then_update": then_update}


def submit_import(db: Db, handover: Handover, from_inbox: bool = False, then_update: bool = False) -> int:
    arguments = import_arguments(handover, from_inbox, then_update)
    return submit(db, "import", f"Add session {handover.number} of {handover.subject}", handover.subject, arguments)


def submit_update(
    db: Db, subject: str | None, model: str | None = None, together: bool = False, again: bool = False
) -> int:
    subjects = [lookup.get_subject(db, subject)] if subject else lookup.subjects(db)
    if model and not any(known.name == model for row in subjects for known in row.models):
        if not subjects:
            raise InputError("The study has no subject yet, and so no model.")
        lookup.get_model(subjects[0], model)
    arguments = {"subject": subject, "model": model, "together": together, "again": again}
    return submit(db, "update", f"Update {subject or 'every subject'}", subject, arguments)


def submit_dataset(db: Db, found: Sequence["FoundSession"], options: dict[str, Any]) -> list[int]:
    have = {(subject.name, session.number) for subject in lookup.subjects(db) for session in subject.sessions}
    new = [session for session in found if (session.subject, session.number) not in have]
    if partial := [session.place.name for session in new if not (session.betas and session.trials)]:
        raise InputError(f"Betas or a trial table are missing for {some(partial)}.")
    return [submit_import(db, validated(Handover, **session.files() | options)) for session in new]


def submit_comparison(db: Db, request: Comparison, sessions: list[int], arms: Sequence[Arm]) -> int:
    arguments = {
        "request": request.model_dump(mode="json", exclude={"atlas"}),
        "sessions": sessions,
        "arms": [arm.model_dump(mode="json") for arm in arms],
    }
    return submit(db, "compare", f"Compare methods on {request.subject}", request.subject, arguments)


def submit_comparison_report(db: Db, job: int, folder: Path) -> int:
    found, arguments = read_comparison(db, job), {"comparison": job, "folder": str(folder.absolute())}
    return submit(db, "report", "Write the comparison's report", found.request.subject, arguments)


def submit_index(db: Db, source: GallerySource) -> int:
    lookup.require_new_gallery(db, source.name)
    return submit(db, "index", f"Index the gallery {source.name}", None, source.model_dump(mode="json"))


def submit_search(db: Db, request: Search) -> int:
    lookup.weights_path(choose_version(lookup.get_subject(db, request.subject), request.model, request.version))
    if request.session is not None:
        lookup.get_session(db, request.subject, request.session)
    if request.gallery:
        lookup.get_gallery(db, request.gallery)
    title = f"Search {request.gallery or TEST_IMAGES} for {request.subject}"
    return submit(db, "search", title, request.subject, request.model_dump(mode="json"))


def submit_demo(db: Db) -> int | None:
    is_done = db.scalar(select(JobRow.id).where(JobRow.kind == "demo", JobRow.state == "done"))
    return None if is_done else submit(db, "demo", "Prepare the demo", None, {})


def submit_repair(db: Db, paths: list[str]) -> int:
    return submit(db, "repair", "Rebuild damaged files", None, {"paths": paths})


def ranking_request(version: VersionRow, session: SessionRow) -> tuple[JobKind, str, str, dict[str, Any]]:
    title = f"Run {version.model.name} v{version.number} on session {session.number}"
    return "rank", title, session.subject.name, {"version": version.id, "session": session.id}


def inspection_request(version: VersionRow) -> tuple[JobKind, str, str, dict[str, Any]]:
    title = f"Look inside {version.model.name} v{version.number}"
    return "inspect", title, version.model.subject.name, {"version": version.id}


def submit_embeddings(db: Db, subject: str, model: str | None, number: int | None, out: Path) -> int:
    require_suffix(out, ".npz")
    version = choose_version(lookup.get_subject(db, subject), model, number)
    return submit(db, "embed", f"Write {out.name}", subject, {"version": version.id, "out": str(out.absolute())})


def submit_all_reports(db: Db, subject: str, folder: Path, suffix: str) -> int:
    numbers = [*(session.number for session in lookup.get_subject(db, subject).sessions), None]
    return submit_reports(db, subject, {number: folder / report_name(subject, number, suffix) for number in numbers})


def submit_reports(db: Db, subject: str, outputs: dict[int | None, Path]) -> int:
    """`outputs` is by session number; None is the subject's summary."""
    for out in outputs.values():
        require_suffix(out, *REPORT_SUFFIXES)
    arguments = {"subject": subject, "outputs": [[number, str(out.absolute())] for number, out in outputs.items()]}
    title = f"Write {next(iter(outputs.values())).name}" if len(outputs) == 1 else f"Write the reports of {subject}"
    return submit(db, "report", title, subject, arguments)
