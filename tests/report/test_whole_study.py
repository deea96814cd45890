import numpy as np
import pytest

from tests.inbox.test_inbox import deliver, poll
from tests.report.test_report import Page, pdf_text, table
from tests.support.lab import fingerprint, model
from voxelkeep_app.cli.main import run

OTHER = "=zq <b>#7"


@pytest.fixture
def two(learned, lab):
    """s1 is on track, and so is the other, with one session."""
    learned.configure(borrow=False)
    lab.add(learned, 5, subject=OTHER)
    learned.update(OTHER, model="linear")
    return learned


def test_it_says_who_is_on_track_who_needs_attention_and_what_waits(two, lab, tmp_path):
    lab.add(two, 6, subject=OTHER, betas=np.roll(lab.sessions[6].betas, 1, 0))
    two.check(OTHER, 6)
    (deliver(lab, two, "sub-s3_ses-1", 7) / "betas.npy").write_bytes(b"no array")
    poll(two)
    (problem,) = two.status().inbox_problems
    for suffix in ("html", "pdf"):
        assert run(["report", str(two.path), "--out", str(tmp_path / f"r.{suffix}")]) == 0

    assert "b" not in Page(tmp_path / "r.html").tags
    for text in (Page(tmp_path / "r.html").text, pdf_text(tmp_path / "r.pdf")):
        assert f"{OTHER}, session 6" in text and "looks off by" in text and "In the inbox: sub-s3" in text
        assert text.index(f"{OTHER}: ") < text.index("s1: On track so far")
    other, sound = table(tmp_path / "r_tables/subjects.csv")
    assert (other["subject"], sound["outlook"], sound["forecast"]) == (f"'{OTHER}", "on_track", "")
    assert float(sound["top1"]) == model(two, sound["best_model"]).active.brain_to_image.top1
    held, folder = table(tmp_path / "r_tables/waiting.csv")
    assert (held["session"], folder["inbox_folder"], folder["waits_because"]) == ("6", problem.folder, problem.reason)


def test_an_empty_study_has_a_report_that_a_job_can_write_again(study, tmp_path):
    for _ in range(2):
        study.jobs.wait(study.start_report_study(tmp_path / "out/r.pdf"))
    written = fingerprint(tmp_path / "out")
    assert len(written) == 3
    assert "nobody" in pdf_text(tmp_path / "out/r.pdf")


def test_a_session_without_its_subject_is_refused(study, tmp_path, capsys):
    assert run(["report", str(study.path), "--session", "2", "--out", str(tmp_path / "r.html")]) == 2
    assert "(--subject)" in capsys.readouterr().err


def test_erasing_a_subject_erases_the_studys_reports_and_anothers_summary_holds_nothing_of_them(two):
    assert two.outlook.of("s1").others
    for name in ("reports/march/all.pdf", "reports/all.html", "reports/gone.html", "for the head.html"):
        two.report_study(two.path / name)
    (two.path / "reports/gone.html").unlink()
    two.report("s1", None, two.path / "reports/all.pdf", overwrite=True)  # Its tables share a folder with the study's.

    remarks = two.remove_subject(OTHER)
    left = set(fingerprint(two.path / "reports"))
    assert left == {"all.pdf", "all_tables/sessions.csv", "all_tables/scores.csv"}
    assert "zq" not in pdf_text(two.path / "reports/all.pdf")
    assert any("whole study" in remark and "reports/all.html" in remark for remark in remarks)
    assert "for the head.html" in remarks[-1] and "for the head_tables/subjects.csv" in remarks[-1]
