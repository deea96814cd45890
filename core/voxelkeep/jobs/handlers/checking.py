"""Scores a new session with the current model, before it is learned."""

from voxelkeep.actions.states import refresh_states
from voxelkeep.jobs.queue import Lease
from voxelkeep.jobs.submitting import checker_for
from voxelkeep.jobs.workbench import Workbench, session_spec, version_spec
from voxelkeep.progress import Progress
from voxelkeep.steps.evaluation import check_session
from voxelkeep.store.lookup import get_session, record_event
from voxelkeep.store.tables import SessionRow


def check(bench: Workbench, subject: str, number: int, progress: Progress) -> None:
    with bench.store.read() as db:
        row = get_session(db, subject, number)
        if (checker := checker_for(row)) is None:
            return
        session, voxels = session_spec(db, row), row.subject.voxels
        version, model, version_number = version_spec(checker), checker.model.name, checker.number
    decoder, loader = bench.load(version, voxels, [session], (), progress.part(0, 0.9))
    progress(f"Checking session {number} with the current model", 0.9, device=bench.device.name)
    result = check_session(decoder, loader, version, model, version_number)
    with bench.lease.write() as db:
        row = db.get_one(SessionRow, session.id)
        row.check = result.model_dump(mode="json")
        # What the operator accepted was the earlier flags, not this one.
        row.accepted = row.accepted and not result.flags
        refresh_states(row.subject)
        record_event(db, f"Checked session {number} with {model} v{version_number}", row.subject)


def run(lease: Lease, progress: Progress) -> None:
    check(Workbench(lease), lease.arguments["subject"], lease.arguments["session"], progress)
