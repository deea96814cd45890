from pypdf import PdfReader

from tests.gui.test_routine import new_study
from tests.io.test_series import write_bids
from tests.support.lab import states


def test_fmripreps_files_become_a_learned_session_and_a_report_by_clicks(operator, data, tmp_path):
    view = new_study(operator, tmp_path / "study", data / "nsd/images", data / "nsd/test_images.txt")
    operator.wait(lambda: view.live.status)
    operator.drop(data / "bold")
    dialog = operator.dialog()
    operator.wait(dialog.ok_button.isEnabled)
    assert dialog.kind.value == "bold" and dialog.summary.text().startswith("600 trials in 12 runs")
    operator.confirm(dialog)
    operator.reach(view.job_bar.open_button)
    operator.wait(lambda: not view.live.work_on(view.live.subject) and len(view.sessions.figures.cards) == 6)
    (session,) = view.live.subject.sessions
    assert (session.state, session.signal, session.is_good) == ("learned", "present", True)
    assert session.imported.fitting

    pages = [page.extract_text() for page in PdfReader(view.job_bar.open_button.target).pages]
    assert all(title in "".join(pages) for title in ("Mask.", "Temporal SNR.", "Head motion.", "Carpet plot."))
    assert all(f"{number} of {len(pages)}" in text for number, text in enumerate(pages, 1))


def test_a_dropped_bids_dataset_asks_for_task_and_space(operator, lab, study, tmp_path):
    write_bids(lab, tmp_path / "bids")
    view = operator.open(study)
    operator.drop(tmp_path / "bids")
    dialog = operator.dialog()
    operator.wait(lambda: dialog.tabs.currentWidget() is dialog.series)
    for key in ("Home", "End", "Space"):
        operator.press(dialog.series.tasks, key)
    operator.choose(dialog.series.space, "T1w")
    operator.confirm(dialog)
    operator.wait(lambda: view.live.subject and len(view.live.subject.sessions) == 2 and not view.live.open_jobs)
    assert len(states(study)) == 2 and study.settings.series_choice[:2] == (("view",), "T1w")
