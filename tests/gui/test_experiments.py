import pytest
from PySide6.QtCore import Qt

from voxelkeep_app.gui.dialogs.study_setup import SettingsDialog
from voxelkeep_app.gui.widgets import paths


def test_comparing_and_exporting_by_clicks(operator, learned, tmp_path, monkeypatch):
    operator.open(learned)
    panel = operator.page("Comparisons")
    operator.click(panel.new_button)
    dialog = operator.dialog()
    for item in map(dialog.methods.item, range(dialog.methods.count())):
        if (item.checkState() == Qt.CheckState.Checked) != item.text().startswith(("none", "linear")):
            dialog.methods.setCurrentItem(item)
            operator.press(dialog.methods, "Space")
    operator.type(dialog.seeds, 1)
    operator.type(dialog.changes, "epochs")
    operator.click(dialog.ok_button)
    assert "NAME=VALUE" in dialog.problem.text()
    operator.type(dialog.changes, "epochs=1, width=16")
    operator.confirm(dialog)
    operator.wait(lambda: "“linear” did better" in panel.verdict.text())
    assert panel.comparison.currentText().startswith("Methods against forgetting, protocol (2, 1)")
    assert [len(series.points) for series in panel.chart.chart.series] == [3, 3]
    assert "pairwise" in panel.verdict.text() and panel.chart.chart.y_label == "Pairwise accuracy"
    operator.choose(panel.score, "Top-1")
    assert "top-1" in panel.verdict.text() and panel.chart.chart.y_label.startswith("Top-1")
    operator.choose(panel.kind, "Step by step")
    assert panel.table.model().columnCount() == 4

    monkeypatch.setattr(paths, "ask_for_output_folder", lambda *_: tmp_path)
    operator.click(panel.export_button)
    operator.wait((tmp_path / "report.pdf").exists)


@pytest.mark.usefixtures("full_lab")
def test_a_gallery_is_added_and_searched_with_betas_that_have_no_image(operator, learned, lab, tmp_path):
    operator.open(learned)
    panel = operator.page("Galleries")
    operator.click(panel.add_button)
    operator.type((dialog := operator.dialog()).images, lab.images)
    operator.confirm(dialog)
    operator.wait(panel.remove_button.isVisible)

    operator.click(panel.search_button)
    dialog = operator.dialog()
    operator.choose(dialog.source, "Betas without")
    operator.type(dialog.betas, lab.betas(6))
    operator.type(dialog.classes, "cat, <b>dog</b>")
    operator.confirm(dialog)
    operator.wait(lambda: "360 trials" in panel.summary.text() and "images (300 images)" in panel.summary.text())
    operator.press(panel.table, "Down")
    names = [hit.image for hit in panel.found.trials[1].top]
    operator.wait(lambda: [each.image.name for each in panel.images.buttons if each.image.jpeg] == names)
    assert "<b>dog</b>" in panel.classes.text()

    out = operator.will_save_as(tmp_path / "found.csv")
    operator.click(panel.export_button)
    operator.wait(out.exists)
    assert len(out.read_text().splitlines()) == 1 + 360 * 5
    operator.click(panel.remove_button)
    operator.confirm(operator.dialog())
    assert learned.galleries() == []


def test_the_cluster_is_chosen_in_the_settings(operator, study):
    SettingsDialog(operator.open(study), study).open()
    dialog = operator.dialog()
    operator.press(dialog.cluster.switch, "Space")
    operator.type(dialog.cluster.names["slurm_partition"], "gpu")
    operator.type(dialog.cluster.numbers["slurm_minutes"], 30)
    operator.confirm(dialog)
    assert (study.settings.cluster, study.settings.slurm_partition, study.settings.slurm_minutes) == (
        "slurm",
        "gpu",
        30,
    )


def test_one_click_shows_what_dcl_and_afm_do(operator, learned):
    operator.open(learned)
    operator.click(operator.page("DCL and AFM").ablation_button)
    panel = operator.view.pages.by_title["Comparisons"]
    operator.wait(lambda: panel.forgetting.chart)
    assert [series.label for series in panel.forgetting.chart.series] == ["neither", "dcl", "afm", "both"]


def test_the_curves_open_on_the_network_and_follow_the_encoder_in_the_settings(operator, learned):
    view = operator.open(learned)
    panel = operator.page("Accuracy and forgetting")
    operator.wait(lambda: panel.forgetting.chart)
    assert panel.forgetting.chart.title == "Forgetting curves of mlp"
    assert [series.label for series in panel.accuracy.chart.series] == ["linear", "mlp"]
    training = operator.page("DCL and AFM")
    assert [series.label for series in training.losses.chart.series if series.points] == ["DCL", "AFM", "replay"]
    operator.choose(training.version, "Version 2")
    assert f"DCL weight was {learned.session('s1', 2).weight:.2f}" in training.summary.text()
    operator.page("Accuracy and forgetting")

    SettingsDialog(view, learned).open()
    operator.choose((dialog := operator.dialog()).encoder, "DFT")
    operator.confirm(dialog)
    operator.update()
    operator.wait(lambda: panel.forgetting.chart.title == "Forgetting curves of dft")
