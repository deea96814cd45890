import shutil
from pathlib import Path

import numpy as np
import pytest
from pypdf import PdfReader
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QFileDialog

from tests.support.formats import nifti
from tests.support.lab import model, states
from voxelkeep import Study
from voxelkeep.tasks import running


def new_study(operator, folder, images, test_images, clip=None):
    operator.click(operator.window.welcome.new_button)
    dialog = operator.dialog()
    operator.type(dialog.folder, folder)
    operator.type(dialog.images, images)
    operator.type(dialog.test_images, test_images)
    if clip:
        operator.turn_to(dialog.tabs, 1)
        operator.type(dialog.weights, clip)
    operator.confirm(dialog)
    return operator.view


@pytest.mark.usefixtures("full_lab")
def test_the_whole_routine_by_clicks_and_keys(operator, lab, tmp_path):
    view = new_study(operator, tmp_path / "study", lab.images, lab.test_list, lab.clip)
    study = view.live.study
    operator.wait(lambda: "Press Import session" in view.pages.by_title["Overview"].empty.text())
    for number in (1, 2):
        previewed = operator.add_session("s1", lab.betas(number), lab.table(number))
        assert previewed == [lab.names[image] for image in lab.sessions[number].images[:8]]
        operator.update()
    operator.wait(lambda: "among 60" in view.sessions.answers[2].answer.text())
    operator.wait(lambda: view.sessions.answers[1].detail.text().startswith("From 1 to 2 sessions"))

    curves = operator.page("Accuracy and forgetting")
    operator.choose(curves.style_choice, "Heat map")
    operator.wait(
        lambda: (chart := curves.forgetting.plot.chart) and chart.kind == "heat_map" and len(chart.series) == 2
    )
    assert [series.label for series in curves.accuracy.chart.series] == ["linear", "mlp"]
    chart = operator.will_save_as(tmp_path / "chart.pdf")
    operator.click(curves.accuracy.export_button)
    operator.wait(chart.exists)

    retrieval = operator.page("Single trial")
    operator.wait(lambda: retrieval.first.retrieval)
    first, second = np.flatnonzero(lab.is_test(2))[:2]
    assert retrieval.seen.image.name == lab.names[lab.sessions[2].images[first]]
    operator.press(retrieval.trials.table, "Down")
    operator.wait(lambda: retrieval.first.retrieval.trial == second + 1)
    expected = [match.image for match in study.retrieve("s1", 2, second + 1).top]
    assert [button.image.name for button in retrieval.first.matches.buttons] == expected

    models = operator.page("Models")
    operator.press(models.table, "Down")
    operator.click(models.activate_button)
    operator.wait(lambda: model(study, "linear").active_version == 1)

    operator.click(models.new_button)
    dialog = operator.dialog()
    operator.type(dialog.name, "slow")
    operator.type(dialog.editors["epochs"].widget, 0)
    operator.click(dialog.ok_button)
    operator.wait(lambda: "greater than or equal to 1" in dialog.problem.text())
    operator.type(dialog.editors["epochs"].widget, 100_000)
    operator.confirm(dialog)
    operator.wait(lambda: view.next_button.text() == "Train on sessions 1–2")
    operator.click(view.next_button)
    jobs = operator.page("Jobs")
    operator.wait(lambda: "slow: epoch" in jobs.log.toPlainText() and not jobs.loss.chart.is_empty)
    assert "CPU" in view.job_bar.left.text()
    operator.click(view.job_bar.cancel_button)
    operator.wait(lambda: view.live.jobs[0].state == "cancelled")
    assert model(study, "slow").versions == []

    report = operator.will_save_as(tmp_path / "report.pdf")
    operator.click(operator.page("Quality").report_button)
    operator.wait(lambda: view.job_bar.message.text() == f"Wrote {report}")
    assert report.read_bytes().startswith(b"%PDF")


def test_the_next_session_takes_two_clicks_and_its_report_a_third(operator, study, lab, monkeypatch):
    lab.add(study, 1)
    study.update()
    opened = []
    monkeypatch.setattr(QDesktopServices, "openUrl", lambda url: opened.append(Path(url.toLocalFile())))
    view = operator.open(study)
    offered = []
    view.live.jobs_changed.connect(lambda: offered.append(view.next_button.text()))
    view.live.changed.connect(lambda: offered.append(view.next_button.text()))
    operator.wait(lambda: view.next_button.text() == "Import session 2 for s1…")
    assert view.sidebar.subjects.item(0).text() == "s1\nNew scan found"
    operator.wait(lambda: view.pages.by_title["Overview"].cards["s1"].name.detail.text() == "New scan found")

    operator.click(view.next_button)
    dialog = operator.dialog()
    assert (dialog.fields["data"].paths, dialog.fields["trials"].paths) == ([lab.betas(2)], [lab.table(2)])
    operator.confirm(dialog)
    offered.clear()
    operator.click(view.job_bar.open_button)

    assert operator.clicks == 3 and states(study) == ["learned"] * 2
    assert "s1: session 2" in PdfReader(opened[0]).pages[0].extract_text()
    operator.wait(lambda: view.next_button.text() == "Import session 3…")
    assert not any("session 2" in text for text in offered)
    assert view.sessions.isVisible() and view.sessions.table.key == 2


def test_a_file_that_is_named_for_another_session_is_questioned_in_the_preview(operator, learned, lab, tmp_path):
    operator.open(learned)
    operator.drop(shutil.copy(lab.betas(6), tmp_path / "betas_session06.npy"), lab.table(6))
    dialog = operator.dialog()
    operator.wait(dialog.ok_button.isEnabled)
    operator.type(dialog.number, 5)
    operator.wait(lambda: dialog.question.isVisible() and "say session 6, not 5" in dialog.question.text())
    operator.click(dialog.renumber_button)
    operator.wait(lambda: dialog.number.value() == 6 and not dialog.question.isVisible())


def test_a_chosen_folder_fills_in_the_rest_and_the_kind_follows_the_files(operator, study, lab, tmp_path, monkeypatch):
    (folder := tmp_path / "monday").mkdir()
    table = Path(shutil.copy(lab.table(1), folder))
    shutil.copy(lab.betas(1), folder)
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(folder))
    operator.click(operator.open(study).next_button)
    dialog = operator.dialog()
    operator.type(dialog.subject.lineEdit(), "s1")
    assert dialog.kind.value == "bold"
    operator.click(dialog.fields["data"].buttons[1])
    operator.wait(dialog.ok_button.isEnabled)
    assert (dialog.kind.value, dialog.fields["trials"].paths) == ("betas", [table])
    operator.choose(dialog.kind, "Time series")
    assert dialog.fields["data"].paths == [folder]


def test_a_dropped_study_gallery_or_backup_is_recognised(operator, learned, lab, tmp_path):
    operator.drop(learned.path)
    operator.wait(lambda: operator.view)
    learned.backup(tmp_path / "b.zip")
    for dropped, field in ((lab.images, "images"), (tmp_path / "b.zip", "archive")):
        operator.drop(dropped)
        assert getattr(operator.dialog(), field).paths == [dropped]
        operator.dialog().reject()


def test_an_import_by_someone_else_leaves_the_selection_alone(operator, learned, lab):
    view = operator.open(learned)
    learned.jobs.wait(learned.start_add(lab.handover(5, "s2")))
    operator.wait(lambda: len(view.live.status.subjects) == 2 and not view.live.open_jobs)
    assert view.live.subject.id == "s1"


def test_real_nsd_sessions_become_curves_retrievals_and_a_report(operator, data, tmp_path):
    nsd = data / "nsd"
    view = new_study(operator, tmp_path / "study", nsd / "images", nsd / "test_images.txt")
    for number in (1, 2, 3):
        operator.add_session("subj03", nsd / f"subj03/betas_session0{number}.npy", nsd / "subj03/responses.tsv", True)
        operator.update()
    training = operator.page("DCL and AFM")
    operator.wait(lambda: training.angles.chart and len(training.angles.chart.series[0].points) == 2)
    curves = operator.page("Accuracy and forgetting")
    assert curves.forgetting.chart.title == "Forgetting curves of mlp"
    assert curves.accuracy.chart.y_label == "Top-1 of 200" and curves.forgetting.chart.series[0].points[-1].y > 0.7
    retrieval = operator.page("Single trial")
    operator.wait(lambda: retrieval.first.retrieval)
    assert retrieval.first.retrieval.pool == 200 and len(retrieval.first.matches.buttons) == 5
    report = operator.will_save_as(tmp_path / "report.html")
    operator.click(operator.page("Quality").report_button)
    operator.wait(report.exists)
    assert "subj03: session 3" in report.read_text()
    assert view.live.subject.sessions[0].response_accuracy == 0.916


def test_dropped_files_with_unknown_columns_are_mapped_over_a_preview(operator, study, lab, tmp_path):
    (folder := tmp_path / "sub-07_ses-03").mkdir()
    np.save(folder / "betas.npy", lab.sessions[1].betas)
    (folder / "log.csv").write_text("\n".join(["Nr;Bild", *(f"1;{lab.names[i][:-4]}" for i in lab.sessions[1].images)]))
    view = operator.open(study)
    operator.drop(folder)
    dialog = operator.dialog()
    operator.wait(lambda: "no image column was recognised" in dialog.problem.text())
    assert dialog.tabs.currentWidget() is dialog.columns and not dialog.ok_button.isEnabled()
    operator.choose(dialog.columns.choices["image"], "Bild")
    operator.confirm(dialog, dialog.import_only_button)
    operator.wait(lambda: view.live.subject)
    assert (view.live.subject.id, view.live.subject.pending, study.settings.columns[0].image) == ("07", [3], "Bild")


@pytest.mark.usefixtures("full_lab")
def test_a_held_session_is_reviewed_and_a_run_excluded(operator, learned, lab):
    betas = lab.sessions[5].betas.copy()
    betas[:60] *= 30
    lab.add(learned, 5, betas=betas)
    view = operator.open(learned)
    operator.page("Accuracy and forgetting")
    assert view.next_button.text() == "Review session 5"
    operator.click(view.next_button)
    assert view.next_button.text() != "Review session 5"  # That would do nothing now.
    assert "Run 1 varies" in view.sessions.problems.text() and view.sessions.accept_button.isVisible()
    operator.click(view.sessions.exclude_button)
    dialog = operator.dialog()
    operator.tick(dialog.runs, 0)
    operator.type(dialog.reason, "head motion")
    operator.confirm(dialog)
    operator.update()
    assert (states(learned)[-1], learned.session("s1", 5).used_trials) == ("learned", 300)


def test_a_failure_shows_its_cause_and_log_and_can_be_retried(operator, learned, lab, monkeypatch):
    lab.add(learned, 5)
    view = operator.open(learned)
    with monkeypatch.context() as patch:
        patch.setattr(running, "run_update_task", lambda *_: bytearray(2**60))
        operator.click(view.next_button)
        message = operator.dialog()
    assert "Memory ran out" in message.text() and "Traceback" in message.detailedText()
    message.accept()
    jobs = operator.page("Jobs")
    assert "Traceback" in jobs.log.toPlainText()
    operator.click(jobs.retry_button)
    operator.wait(lambda: not view.live.subject.pending)


def test_closing_the_window_leaves_the_job_running_and_reopening_picks_it_up(operator, learned):
    learned.create_model("s1", "slow", "mlp", {"epochs": 100_000})
    view = operator.open(Study(learned.path))
    operator.click(view.next_button)
    operator.wait(lambda: view.live.open_jobs)
    operator.window.close()
    operator.start()
    recent = operator.window.welcome.recent
    recent.setCurrentRow(0)
    operator.press(recent, "Return")
    operator.wait(lambda: operator.view and "slow: epoch" in operator.view.job_bar.message.text())
    assert operator.view.live.study.path == learned.path
    operator.click(operator.view.job_bar.cancel_button)
    operator.wait(lambda: not operator.view.live.open_jobs)


@pytest.mark.usefixtures("full_lab")
def test_rows_and_a_masks_grid_are_settled_in_the_preview(operator, study, lab, tmp_path):
    names = lab.names[100:112]
    volumes = np.random.default_rng(0).normal(size=(6, 6, 6, 12)).astype(np.float32)
    (tmp_path / "t.csv").write_text("\n".join(["image,phase", *(f"{n},{p}" for n in names for p in ("look", "rate"))]))
    mask = np.zeros((12, 12, 12), np.uint8)
    mask[2:8, 2:8, 2:8] = 1
    view = operator.open(study)
    operator.wait(lambda: view.live.status)
    operator.click(view.next_button)
    dialog = operator.dialog()
    operator.type(dialog.subject.lineEdit(), "s1")
    operator.choose(dialog.kind, "Betas")
    operator.type(dialog.fields["data"], nifti(tmp_path / "b.nii", volumes, np.diag([2, 2, 2, 1])))
    operator.type(dialog.fields["trials"], tmp_path / "t.csv")
    operator.type(dialog.fields["mask"], nifti(tmp_path / "m.nii", mask, np.eye(4)))
    operator.wait(lambda: "to the data's grid" in dialog.problem.text())
    assert "--" not in dialog.problem.text() and "voxels of 2 x 2 x 2 mm" in dialog.problem.text()
    operator.click(dialog.fix_buttons["resample_mask"])

    operator.wait(lambda: dialog.tabs.currentWidget() is dialog.rows)
    assert dialog.rows.offers.currentText() == "keep the rows where phase is look"
    operator.click(dialog.rows.offer_button)
    operator.wait(dialog.ok_button.isEnabled)
    assert not dialog.voxels.mask_image.pixmap().isNull() and "12 rows not chosen" in dialog.reading_notes.text()
    operator.confirm(dialog)
    operator.wait(lambda: view.live.subject)
    assert (study.session("s1", 1).voxels, study.settings.columns[0].keep) == (27, {"phase": ("look",)})
