import numpy as np
import pytest
from PySide6.QtCore import QUrl

from tests.study.decisions.test_slips import numbers, volumes
from tests.support.lab import exported, states
from voxelkeep_app.gui.dialogs.manual import PARTS, ManualDialog
from voxelkeep_app.gui.widgets import paths
from voxelkeep_resources import manual_folder


@pytest.mark.usefixtures("full_lab")
def test_five_mistakes_are_made_and_corrected_by_clicks(operator, study, lab, tmp_path):
    betas, masks = volumes(lab, tmp_path)
    view = operator.open(study)

    def settle(expected):
        def shown():
            return {subject.id: [each.number for each in subject.sessions] for subject in view.live.status.subjects}

        operator.wait(lambda: shown() == expected and view.live.status == study.status() and not view.live.open_jobs)

    def add(subject, number, files, mask):
        operator.drop(betas[files], lab.table(files))
        dialog = operator.dialog()
        operator.wait(lambda: dialog.fields["data"].paths)
        operator.type(dialog.number, number)
        operator.type(dialog.subject.lineEdit(), subject)
        operator.type(dialog.fields["mask"], masks[mask])
        operator.confirm(dialog, dialog.import_only_button)

    add("adda", 1, files=1, mask="back")  # a mistyped id, and the wrong mask
    settle({"adda": [1]})
    operator.update()
    dialog = operator.edit("Rename")
    operator.type(dialog.name, "ada")
    operator.confirm(dialog)
    settle({"ada": [1]})
    dialog = operator.edit("Change the subject's mask")
    assert "trained on session 1 of ada" in dialog.consequence.text()
    operator.type(dialog.mask_files, masks["front"])
    operator.confirm(dialog)
    settle({"ada": [1]})

    add("bo", 12, files=2, mask="back")  # the wrong subject, and the wrong number
    settle({"ada": [1], "bo": [12]})
    dialog = operator.edit("Move")
    operator.type(dialog.subject.lineEdit(), "ada")
    operator.confirm(dialog)
    settle({"ada": [1, 12]})
    operator.wait(lambda: view.sessions.table.key == 12)
    dialog = operator.edit("Move")
    operator.type(dialog.number, 2)
    operator.type(dialog.reason, "a typo")
    operator.confirm(dialog)
    settle({"ada": [1, 2]})
    operator.wait(lambda: "Moved session 12 of ada to number 2. Reason: a typo" in view.sessions.decisions.text())

    def exclude(run):
        operator.click(view.sessions.exclude_button)
        dialog = operator.dialog()
        operator.tick(dialog.runs, run - 1)
        operator.type(dialog.reason, "motion")
        operator.confirm(dialog)
        settle({"ada": [1, 2]})

    exclude(run=1)  # the wrong run, twice
    operator.click(view.sessions.include_button)
    dialog = operator.dialog()
    operator.tick(dialog.runs, 0)
    operator.confirm(dialog)
    settle({"ada": [1, 2]})
    exclude(run=5)
    operator.confirm(operator.edit("Undo: Excluded run 5 in session 2 of ada"))
    operator.wait(lambda: states(study, "ada") == ["learned"] * 2)

    assert numbers(study) == {"ada": [1, 2]} and study.verify() == []
    for number in (1, 2):
        assert np.array_equal(exported(study, number, "ada")["betas"], lab.sessions[number].betas[:, :80])


def test_a_near_miss_of_an_id_is_asked_about_and_a_taken_number_offers_its_fix(operator, learned, lab):
    operator.open(learned)
    operator.drop(lab.betas(5), lab.table(5))
    dialog = operator.dialog()
    operator.type(dialog.number, 4)
    operator.type(dialog.subject.lineEdit(), "S01")
    operator.wait(lambda: "the question about the subject" in dialog.problem.text())
    operator.click(dialog.subject.same_button)
    operator.click(dialog.fix_buttons["replace"])
    assert dialog.number.value() == 4 and "trained on session 4 of s1" in dialog.consequence.text()
    operator.confirm(dialog)
    operator.wait(lambda: learned.decisions() and states(learned) == ["learned"] * 4)
    assert np.array_equal(exported(learned, 4)["betas"], lab.sessions[5].betas)


def test_replace_starts_from_the_sessions_files_and_takes_a_drop(operator, learned, lab):
    operator.open(learned)
    operator.click(operator.page("Quality").replace_button)
    dialog = operator.dialog()
    operator.wait(lambda: dialog.fields["data"].paths == [lab.betas(4)])
    operator.drop(lab.table(5), onto=dialog)
    operator.wait(lambda: dialog.fields["trials"].paths == [lab.table(5)])
    assert dialog.fields["data"].paths == [lab.betas(4)]


def test_what_was_saved_can_be_opened(operator, learned, tmp_path, monkeypatch):
    view = operator.open(learned)
    monkeypatch.setattr(paths.QFileDialog, "getSaveFileName", lambda *_, **__: (str(tmp_path / "r.html"), ""))
    operator.click(operator.page("Quality").report_button)
    operator.wait(view.job_bar.open_button.isVisible)
    assert view.job_bar.open_button.target.read_text().startswith("<!doctype html>")


def test_the_manual_lists_every_page():
    listed = [name for names in PARTS.values() for name in names]
    assert sorted(listed) == sorted(page.stem for page in manual_folder().glob("*.md"))


@pytest.mark.parametrize("page", ["tutorial.md", "scripting.md"])
def test_screenshots_and_long_commands_fit_the_manuals_width(operator, page):
    manual = ManualDialog(operator.window)
    manual.show()
    manual.follow(QUrl(page))
    assert manual.page.document().size().width() <= manual.page.viewport().width()
    manual.close()


def test_the_manual_opens_and_its_links_lead_on(operator):
    manual = ManualDialog(operator.window)
    assert manual.page.toPlainText().startswith("Tutorial")
    manual.follow(QUrl("datasets.md#the-inbox"))
    assert manual.page.textCursor().block().text() == "The inbox"


def test_a_shifted_table_goes_from_its_flag_to_a_learned_session_by_clicks(operator, study, lab):
    lab.add(study, 1, betas=np.roll(lab.sessions[1].betas, 1, 0))
    study.check("s1", 1)
    view = operator.open(study)
    overview = view.pages.by_title["Overview"]
    operator.wait(lambda: overview.task_buttons)
    operator.click(overview.task_buttons[0])
    panel = view.sessions
    assert "off by 1 row" in panel.problems.text()
    operator.click(panel.fix_button)
    dialog = operator.dialog()
    operator.wait(dialog.ok_button.isEnabled)
    assert "moves the table down by 1 row" in dialog.what.text() and len(dialog.images.buttons) == 8
    operator.confirm(dialog)
    operator.wait(lambda: view.live.subject.sessions[0].state == "learned" and not view.live.open_jobs)
    assert study.session("s1", 1).is_good and not panel.fix_button.isVisible()


def test_correct_offers_to_undo_only_a_decision_on_its_own_session(operator, learned, lab):
    learned.set_date("s1", 4, "2025-01-02")
    lab.add(learned, 5, subject="s2")
    learned.set_date("s2", 5, "2025-03-04")
    operator.open(learned)
    panel = operator.page("Quality")
    (undo,) = [action for action in panel.correct_button.menu().actions() if "Undo" in action.text()]
    assert undo.isEnabled() and "s1" in undo.text()
    panel.table.select(3)
    assert not undo.isEnabled()


@pytest.mark.parametrize(("typed", "saved"), [("acc.pdf", "acc.pdf"), ("acc", "acc.png"), ("v1.2", "v1.2.png")])
def test_a_typed_ending_is_kept(operator, tmp_path, monkeypatch, typed, saved):
    monkeypatch.setattr(paths.QFileDialog, "getSaveFileName", lambda *_, **__: (str(tmp_path / typed), "PNG (*.png)"))
    assert paths.ask_to_save(operator.window, "", "", (".png", ".svg")).name == saved
