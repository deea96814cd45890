import numpy as np
import pytest
from PySide6.QtWidgets import QFileDialog

from tests.support.damage import spoil
from tests.support.lab import model
from voxelkeep import Study
from voxelkeep.errors import VoxelkeepError
from voxelkeep_app.gui.dialogs import maintenance
from voxelkeep_app.gui.widgets import paths


def shows_all_its_text(label):
    return label.height() >= label.heightForWidth(label.width())


def restore_the_backup(operator, tmp_path):
    operator.window.restore_backup()
    restore = operator.dialog()
    operator.type(restore.archive, next((tmp_path / "backups").iterdir()))
    operator.type(restore.folder, tmp_path / "restored")
    operator.click(restore.ok_button)
    return restore


def test_back_up_prune_verify_remove_and_restore(operator, learned, tmp_path):
    view = operator.open(learned)

    def use(kind, *arguments):
        for dialog in operator.dialogs():
            dialog.reject()
        kind(view, *arguments).open()
        return operator.dialog()

    backup = use(maintenance.BackupDialog, learned)
    operator.type(backup.folder, tmp_path / "backups")
    operator.click(backup.ok_button)
    operator.wait(lambda: backup.outcome.text().startswith("Wrote"))

    prune = use(maintenance.PruneDialog, learned)
    operator.click(prune.ok_button)
    operator.wait(lambda: prune.use.text().startswith("Freed"))
    assert model(learned, "mlp").versions[0].pruned

    verify = use(maintenance.VerifyDialog, learned)
    operator.click(verify.ok_button)
    operator.wait(lambda: verify.findings.toPlainText() == "The study is sound.")

    events = use(maintenance.HistoryDialog, view.live).table.model()
    operator.wait(lambda: events.rowCount() and events.index(0, 3).data().startswith("Pruned"))

    removal = use(maintenance.RemoveSubjectDialog, learned, view.live.subject)
    operator.type(removal.name, "s1")
    operator.click(removal.ok_button)
    operator.wait(lambda: "no sessions yet" in view.pages.by_title["Overview"].empty.text())

    removal.reject()
    restore_the_backup(operator, tmp_path)
    operator.wait(lambda: operator.view is not view and operator.view.live.subject)
    assert len(operator.view.live.subject.sessions) == 4


def test_the_selected_subject_is_the_one_that_is_named_and_erased(operator, learned, lab):
    lab.add(learned, 5, subject="s2")
    view = operator.open(learned)
    view.sidebar.subjects.setCurrentRow(1)
    view.remove_subject()
    dialog = operator.dialog()
    assert dialog.heading.text() == "Erase s2?" and "the 1 session and 0 model versions of s2" in dialog.warning.text()
    operator.type(dialog.name, "s1")
    operator.click(dialog.ok_button)
    assert "Nothing was erased" in dialog.problem.text() and len(learned.status().subjects) == 2
    operator.wait(lambda: shows_all_its_text(dialog.warning) and shows_all_its_text(dialog.problem))
    operator.type(dialog.name, "s2")
    operator.click(dialog.ok_button)
    operator.wait(lambda: dialog.warning.text().startswith("Removed s2."))
    assert [subject.id for subject in learned.status().subjects] == ["s1"]


def test_a_backup_that_is_not_complete_is_shown_as_a_problem_when_made_and_when_restored(operator, learned, tmp_path):
    spoil(learned, "subjects/1/sessions/3.*")
    maintenance.BackupDialog(operator.open(learned), learned).open()
    backup = operator.dialog()
    operator.type(backup.folder, tmp_path / "backups")
    operator.click(backup.ok_button)
    operator.wait(lambda: "NOT COMPLETE" in backup.problem.text() and shows_all_its_text(backup.problem))
    backup.reject()
    restore = restore_the_backup(operator, tmp_path)
    operator.wait(lambda: restore not in operator.dialogs())
    assert "the betas of s1, session 3" in operator.dialog().text()


def replacement(operator, view, number, betas, table):
    view.add_session(replacing=number)
    dialog = operator.dialog()
    operator.type(dialog.fields["data"], betas)
    operator.type(dialog.fields["trials"], table)
    return dialog


@pytest.mark.usefixtures("full_lab")
def test_a_replacement_asks_about_exclusions_that_do_not_fit(operator, study, lab):
    lab.add(study, 1)
    study.exclude("s1", 1, "asleep", runs=[2])
    dialog = replacement(operator, operator.open(study), 1, lab.betas(2), lab.table(2))
    operator.wait(lambda: "You had excluded run 2" in dialog.problem.text())
    assert dialog.exclusions.isVisible() and not dialog.ok_button.isEnabled()
    operator.choose(dialog.exclusions, "Drop")
    operator.confirm(dialog)
    operator.wait(lambda: study.session("s1", 1).used_trials == 360)


def test_a_refused_replacement_starts_no_update(operator, learned, lab, tmp_path):
    lab.add(learned, 5)
    np.save(tmp_path / "twin.npy", lab.sessions[3].betas)
    dialog = replacement(operator, operator.open(learned), 4, tmp_path / "twin.npy", lab.table(4))
    operator.click(dialog.ok_button)
    operator.wait(lambda: learned.jobs.recent()[0].state == "refused")
    assert learned.jobs.recent()[0].kind == "import" and learned.session("s1", 5).state == "waiting"


@pytest.mark.parametrize(
    ("method", "dialog"),
    [("history", maintenance.HistoryDialog), ("disk_use", maintenance.PruneDialog)],
    ids=["history", "disk"],
)
def test_a_read_that_fails_in_the_background_is_shown(operator, study, monkeypatch, method, dialog):
    def fail(study):
        raise VoxelkeepError("drive_fault", "The drive has gone.")

    monkeypatch.setattr(Study, method, fail)
    view = operator.open(study)
    dialog(view, view.live if method == "history" else study).open()
    operator.wait(lambda: operator.dialog().problem.text() == "The drive has gone.")


def test_saving_adds_the_ending_that_was_not_typed(operator, tmp_path, monkeypatch):
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, **__: (str(tmp_path / "figure"), ""))
    assert paths.ask_to_save(operator.window, "Export", "chart", [".png"]) == tmp_path / "figure.png"
