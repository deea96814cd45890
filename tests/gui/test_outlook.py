import numpy as np
from pypdf import PdfReader


def test_the_forecast_page_gives_the_verdict_with_its_evidence_and_follows_the_study(operator, learned, lab):
    operator.open(learned)
    panel = operator.page("Forecast")
    operator.wait(lambda: panel.verdict.answer.text() == "On track so far")
    assert panel.evidence["motion"].heading.text() == "Motion: unknown"
    assert panel.forecast.text().startswith("It is too early")
    assert [len(series.points) for series in panel.curves["top1"].chart.series] == [4]

    lab.add(learned, 5, betas=np.roll(lab.sessions[5].betas, 1, 0))
    learned.check("s1", 5)
    operator.wait(lambda: panel.verdict.answer.text() == "Needs attention")
    assert "session 5" in panel.evidence["signal"].text.text()


def test_the_overview_shows_each_verdict_and_writes_the_studys_report(operator, learned, lab, tmp_path):
    lab.add(learned, 5, subject="s2")
    learned.configure(planned_sessions=30)
    view = operator.open(learned)
    panel = operator.page("Overview")
    operator.wait(
        lambda: [card.outlook.value.text() for card in panel.cards.values()] == ["On track so far", "Too early to tell"]
    )
    assert [card.sessions.value.text() for card in panel.cards.values()] == ["4 of 30 sessions", "1 of 30 sessions"]
    assert [len(card.trend.values) for card in panel.cards.values()] == [4, 0]
    assert "Train on session 5" in [button.text() for button in panel.task_buttons]

    report = operator.will_save_as(tmp_path / "all.pdf")
    operator.click(view.study_report_button)
    operator.wait(lambda: view.job_bar.message.text() == f"Wrote {report}")
    assert "At a glance" in PdfReader(report).pages[0].extract_text()


def test_the_window_asks_before_it_replaces_a_file_of_the_labs(operator, learned, tmp_path):
    view = operator.open(learned)
    report = operator.will_save_as(tmp_path / "all.html")
    report.write_text("Our own notes")

    def answer(text):
        operator.click(view.study_report_button)
        question = operator.dialog()
        assert "all.html already exists" in question.text()
        operator.click(next(button for button in question.buttons() if text in button.text()))
        operator.wait(lambda: not operator.dialogs())

    answer("Cancel")
    assert report.read_text() == "Our own notes"
    answer("Replace")
    operator.wait(lambda: view.job_bar.message.text() == f"Wrote {report}")
    assert "At a glance" in report.read_text()
