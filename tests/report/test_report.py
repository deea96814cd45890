import csv
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import pypdf
import pytest
from PIL import Image

from tests.support.lab import model
from voxelkeep import Study
from voxelkeep.study.answers import accuracy_answer
from voxelkeep.study.curves import accuracy_chart, default_metric

AWKWARD = ["<script>alert(1)</script>", "=1+1", "#set page(fill: red)", "$x^2$", '"it\'s"', "头动 很大"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text = ""
        self.tags = set()
        self.sources = []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def pdf_text(path):
    return " ".join(" ".join(page.extract_text() for page in pypdf.PdfReader(path).pages).split())


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def test_html_and_pdf_hold_the_same_report(learned, tmp_path):
    for suffix in ("html", "pdf"):
        learned.report("s1", 4, tmp_path / f"r.{suffix}")
    page = Page(tmp_path / "r.html")
    best = learned.status().subject("s1").best
    assert len(page.sources) > 20 and all(source.startswith("data:image/") for source in page.sources)
    order = [
        "Verdict",
        "Example retrievals",
        "Scan quality",
        "Behaviour and weight",
        "Scores before and after",
        "Provenance",
    ]
    for text in (page.text, pdf_text(tmp_path / "r.pdf")):
        assert sorted(order, key=text.index) == order
        assert f"{best.name}, version 4, because no network clearly beats it" in " ".join(text.split())
        assert accuracy_answer(best.name, best.active).detail in " ".join(text.split())
        assert learned.session("s1", 4).imported.sources[0][1] not in text
        assert "Simulated" not in text
    checksums = [(row["file"], row["sha256"]) for row in table(tmp_path / "r_tables/checksums.csv")]
    assert checksums == learned.session("s1", 4).imported.sources
    scores = [
        row for row in table(tmp_path / "r_tables/scores.csv") if row["model"] == best.name and not row["session"]
    ]
    assert float(scores[-2]["top1"]) == best.active.brain_to_image.top1


def test_an_old_sessions_report_shows_things_as_they_stood(learned, lab, tmp_path):
    learned.report("s1", 3, tmp_path / "before.html")
    lab.add(learned, 5)
    learned.update()
    learned.report("s1", 3, tmp_path / "after.html")
    assert Page(tmp_path / "before.html").text == Page(tmp_path / "after.html").text
    assert {row["version"] for row in table(tmp_path / "after_tables/scores.csv")} == {"1", "2", "3"}


def test_what_users_wrote_stays_plain_text(lab, tmp_path):
    study, subject, notes = lab.study(tmp_path / "study"), "=1+1 <b>$a$ #被试", " ".join(AWKWARD)
    betas = shutil.copy(lab.betas(1), tmp_path / "<img src=x> $#'\" 数据.npy")
    study.add_session(subject, 1, betas, lab.table(1), notes=f"=cmd() {notes}")
    study.create_model(subject, "$\\frac$ <i>".replace("\\", ""), "linear")
    study.update()
    for suffix in ("html", "pdf"):
        study.report(subject, 1, tmp_path / f"r.{suffix}")
    page = Page(tmp_path / "r.html")
    assert not page.tags & {"script", "b", "i"}
    for text in (page.text, pdf_text(tmp_path / "r.pdf")):
        squeezed = re.sub(r"\s", "", text)
        assert all(re.sub(r"\s", "", piece) in squeezed for piece in (*AWKWARD, subject, "$frac$ <i>"))
    assert table(tmp_path / "r_tables/checksums.csv")[0]["file"].lstrip("'") == betas.name
    assert table(tmp_path / "r_tables/sessions.csv")[0]["notes"] == f"'=cmd() {notes}"


def test_all_reports_are_written_in_one_go_also_for_a_waiting_session(learned, lab, tmp_path):
    lab.add(learned, 5)
    learned.jobs.wait(learned.start_all_reports("s1", tmp_path / "all"))
    assert len(list((tmp_path / "all").glob("s1_session-0?.html"))) == 5
    assert "Not trained on this session" in Page(tmp_path / "all/s1_session-05.html").text
    assert "Forgetting" in Page(tmp_path / "all/s1_summary.html").text


def test_a_moved_study_without_its_images_still_shows_and_reports(learned, tmp_path):
    (empty := tmp_path / "drive").mkdir()
    learned.configure(images=empty)
    empty.rmdir()
    moved = Study(shutil.move(learned.path, tmp_path / "Étude nº 2 (copy)"))
    found = moved.retrieve("s1", 2, 1)
    assert len(moved.thumbnails([match.image_id for match in found.top])) == 5
    assert len(moved.curves("s1")[0].versions) == 4
    moved.report("s1", 2, tmp_path / "r.pdf")
    assert "Étude nº 2" in pdf_text(tmp_path / "r.pdf")


def test_the_points_of_a_curve_share_one_pool(learned, tmp_path):
    curves = learned.curves("s1")
    assert default_metric(curves, "image_to_brain") == "two_way"
    chart = accuracy_chart(curves, "image_to_brain", "top1")
    assert len({point.pool for series in chart.series for point in series.points}) == 1 and "left out" in chart.caption

    chart = accuracy_chart(curves, "brain_to_image", "top1")
    for suffix in ("png", "svg", "csv"):
        learned.export_chart(chart, tmp_path / f"chart.{suffix}")
    assert Image.open(tmp_path / "chart.png").width > 1000 and "Top-1 of 60" in (tmp_path / "chart.svg").read_text()
    last = table(tmp_path / "chart.csv")[-1]
    assert float(last["Top-1 of 60"]) == pytest.approx(model(learned, "mlp").active.brain_to_image.top1)


def test_queueing_a_report_loads_nothing_that_writes_one():
    program = (
        "import sys; from voxelkeep.report import queue_reports; "
        "print(sorted({'numpy', 'jinja2', 'typst', 'matplotlib'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
