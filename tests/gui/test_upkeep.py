from tests.lab import model
from voxelkeep_app.gui.dialogs import history, upkeep


def test_back_up_prune_verify_remove_and_restore(operator, learned, tmp_path):
    view = operator.open(learned)

    def use(kind, *arguments):
        for dialog in operator.dialogs():
            dialog.reject()
        kind(view, *arguments).open()
        return operator.dialog()

    backup = use(upkeep.BackupDialog, learned)
    operator.type(backup.folder, tmp_path / "backups")
    operator.click(backup.ok_button)
    operator.wait(lambda: backup.outcome.text().startswith("Wrote"))

    prune = use(upkeep.PruneDialog, learned)
    operator.click(prune.ok_button)
    operator.wait(lambda: prune.use.text().startswith("Freed"))
    assert model(learned, "mlp").versions[0].pruned

    verify = use(upkeep.VerifyDialog, learned)
    operator.click(verify.ok_button)
    operator.wait(lambda: verify.findings.toPlainText() == "The study is sound.")

    events = use(history.HistoryDialog, learned).table.model()
    operator.wait(lambda: events.rowCount() and events.index(0, 3).data().startswith("Pruned"))

    removal = use(upkeep.RemoveSubjectDialog, learned)
    operator.type(removal.name, "s1")
    operator.confirm(removal)
    operator.wait(lambda: "no session yet" in view.sessions.empty.text())

    restore = use(upkeep.RestoreDialog)
    restore.succeeded.connect(operator.window.show_study)
    operator.type(restore.archive, next((tmp_path / "backups").iterdir()))
    operator.type(restore.folder, tmp_path / "restored")
    operator.click(restore.ok_button)
    operator.wait(lambda: operator.view is not view and operator.view.live.subject)
    assert len(operator.view.live.subject.sessions) == 4
