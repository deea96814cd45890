import numpy as np
from pypdf import PdfReader


def test_the_tab_gives_the_verdict_with_its_evidence_and_follows_the_study(operator, learned, lab):
    operator.open(learned)
    panel = operator.tab("Outlook")
    operator.wait(lambda: panel.verdict.answer.text() == "On track so far")
    assert panel.evidence["motion"].heading.text() == "Motion: not known"
    assert panel.forecast.text().startswith("Too early")
    assert [len(series.points) for series in panel.curve.chart.series] == [4]

    lab.add(learned, 5, betas=np.roll(lab.sessions[5].betas, 1, 0))
    learned.check("s1", 5)
    operator.wait(lambda: panel.verdict.answer.text() == "Needs attention")
    assert "session 5" in panel.evidence["signal"].text.text()


def test_all_subjects_shows_each_verdict_and_writes_the_studys_report(operator, learned, lab, tmp_path):
    lab.add(learned, 5, subject="s2")
    view = operator.open(learned)
    panel = operator.tab("All subjects")
    rows = panel.table.model()
    operator.wait(lambda: [rows.index(row, 1).data() for row in (0, 1)] == ["On track so far", "Too early to tell"])

    report = operator.will_save_as(tmp_path / "all.pdf")
    operator.click(panel.report_button)
    operator.wait(lambda: view.job_bar.message.text() == f"Wrote {report}")
    assert "At a glance" in PdfReader(report).pages[0].extract_text()


def test_the_window_asks_before_it_replaces_a_file_of_the_labs(operator, learned, tmp_path):
    view = operator.open(learned)
    panel = operator.tab("All subjects")
    report = operator.will_save_as(tmp_path / "all.html")
    report.write_text("Our own notes")

    def answer(text):
        operator.click(panel.report_button)
        question = operator.dialog()
        assert "all.html is there already" in question.text()
        operator.click(next(button for button in question.buttons() if text in button.text()))
        operator.wait(lambda: not operator.dialogs())

    answer("Cancel")
    assert report.read_text() == "Our own notes"
    answer("Replace")
    operator.wait(lambda: view.job_bar.message.text() == f"Wrote {report}")
    assert "At a glance" in report.read_text()
