import json
from pathlib import Path

import pytest

from tests.support.errors import refused
from tests.support.lab import model
from voxelkeep.handover import Columns
from voxelkeep.inbox.import_job import ImportRequest
from voxelkeep.jobs.scheduling import JOB_TRAITS
from voxelkeep.store.database import Store
from voxelkeep.store.tables import JobRow
from voxelkeep.views import Views
from voxelkeep.worker import read_job


def released_jobs(lab, out):
    """A job of every type, as release 0.1.0 stored it."""
    text = Path(__file__).with_name("released_jobs.json").read_text()
    return json.loads(text.replace("$LAB", lab.root.as_posix()).replace("$OUT", out.as_posix()))


def run_stored(study, kind, arguments):
    with study.jobs.queueing() as db:
        row = JobRow(kind=kind, title="A stored job", subject="s1", participant=1, arguments=arguments, **db.info)
        db.add(row)
    return study.jobs.wait(row.id)


def test_the_released_jobs_are_read_as_requests_that_are_stored_and_read_alike(lab, tmp_path):
    functions = []
    kinds = set()
    for job in released_jobs(lab, tmp_path):
        run = read_job(job["kind"], job["arguments"])
        (request,) = run.args
        again = read_job(request.kind, request.to_arguments())
        assert (request.kind, again.func, again.args) == (job["kind"], run.func, run.args)
        functions.append(run.func)
        kinds.add(request.kind)
    assert len(set(functions)) == len(functions) == 13
    (request,) = read_job("measure", {"sessions": [1], "pooled": [1], "version": None}).args  # 0.1.0 had none.
    assert {*kinds, request.kind} == set(JOB_TRAITS) - {"prepare"}


def test_the_jobs_that_the_released_main_left_queued_still_run(learned, lab, tmp_path):
    lab.add(learned, 5)
    rankings = next(learned.path.glob("subjects/1/models/1/v1/rankings*"))
    for job in released_jobs(lab, tmp_path):
        arguments = job["arguments"]
        if "comparison" in arguments:
            arguments["comparison"] = learned.comparisons("s1")[0].id
        if job["kind"] == "repair":
            arguments["paths"] = [rankings.relative_to(learned.path).as_posix()]
            rankings.unlink()
        if job["kind"] != "demo":  # It needs a study of its own.
            run_stored(learned, job["kind"], arguments)

    assert learned.session("s1", 5).check
    assert model(learned, "linear").active.new_sessions == [5, 6]
    training_trial = lab.is_test(1).tolist().index(False) + 1
    assert Views(learned).try_retrieve("s1", 1, training_trial, model="linear", version=1).trial == training_trial
    assert Views(learned).try_inspect("s1", "linear", 1).voxel_map.size == lab.voxels
    for name in ("embeddings.npz", "session.html", "summary.html", "comparison/results.csv"):
        assert (tmp_path / name).exists()
    assert [gallery.size for gallery in learned.galleries()] == [lab.image_count]
    assert [trial.trial for trial in Views(learned).latest_search("s1").trials] == [1, 2]
    assert rankings.exists()


@pytest.mark.parametrize(
    ("kind", "arguments", "code", "facts"),
    [("later", {}, "unknown_job_kind", "'later'"), ("update", {"speed": 2}, "invalid_argument", "speed: Extra inputs")],
)
def test_a_job_that_cannot_be_read_is_refused_and_blocks_no_other(study, kind, arguments, code, facts):
    with refused(code, facts):
        run_stored(study, kind, arguments)
    assert study.update() == []


def test_columns_that_the_operator_left_unset_stay_unset_in_a_queued_import(study, lab, no_worker):
    job = study.start_add(lab.handover(1).model_copy(update={"columns": Columns(image="image", press=None)}))
    with Store.open(study.path).read() as db:
        request = ImportRequest.model_validate(db.get_one(JobRow, job).arguments)
    assert request.handover.columns.model_fields_set == {"image", "press"}
