"""How quickly the window answers on a study of 8 subjects x 40 sessions x 750 trials."""

import compileall
import gc
import os
import re
import shutil
import subprocess
import sys
import time
import timeit
from functools import partial
from pathlib import Path
from statistics import median

from PySide6.QtCore import QEventLoop, QTimer
from sqlalchemy import insert, select

from tests.benchmarks.measuring import print_row
from tests.support.lab import Lab, write_tiny_clip
from voxelkeep import Study
from voxelkeep.handover import Handover
from voxelkeep.store.database import Store
from voxelkeep.store.tables import ModelRow, SessionRow, SubjectRow, TrialRow, VersionRow
from voxelkeep_app.gui.application import open_window
from voxelkeep_app.gui.panels.accuracy import AccuracyPanel
from voxelkeep_app.gui.panels.contact_sheet import ContactSheetPanel
from voxelkeep_app.gui.panels.jobs import JobsPanel
from voxelkeep_app.gui.panels.overview import OverviewPanel
from voxelkeep_app.gui.panels.sessions import SessionsPanel
from voxelkeep_app.gui.panels.trial import TrialPanel

_SUBJECTS = 8
_SESSIONS = 40
_SCROLLED_TRIALS = 1000


def _copy_subject(db, name):
    """Copies the first subject's rows under another name, which saves 560 more updates."""

    def copy(kind, where, change):
        rows = [dict(row) for row in db.execute(select(kind.__table__).where(where)).mappings()]
        statement = insert(kind.__table__).returning(kind.id)
        return {row["id"]: db.scalar(statement, row | {"id": None} | change(row)) for row in rows}

    subject = copy(SubjectRow, SubjectRow.id == 1, lambda row: {"name": name})[1]
    sessions = copy(SessionRow, SessionRow.subject_id == 1, lambda row: {"subject_id": subject})
    models = copy(ModelRow, ModelRow.subject_id == 1, lambda row: {"subject_id": subject})
    trials = db.execute(select(TrialRow.__table__).where(TrialRow.session_id.in_(sessions))).mappings().all()
    db.execute(insert(TrialRow.__table__), [{**trial, "session_id": sessions[trial["session_id"]]} for trial in trials])

    def renumbered(row):
        lists = {key: [sessions[old] for old in row[key]] for key in ("sessions", "new_sessions")}
        by_session = {sessions[int(old)]: scores for old, scores in row["by_session"].items()}
        return lists | {"model_id": models[row["model_id"]], "by_session": by_session}

    copy(VersionRow, VersionRow.model_id.in_(models), renumbered)


def _build(folder):
    lab = Lab(
        folder, write_tiny_clip(folder / "clip"), image_count=1000, voxels=30, session_count=_SESSIONS + 1, trials=750
    )
    study = lab.study(folder / "template")
    lab.add(study, *range(1, _SESSIONS + 1))
    study.update()
    with Store.open(study.path).write() as db:
        for number in range(2, _SUBJECTS + 1):
            _copy_subject(db, f"s{number}")


class _Stopwatch:
    """Records the longest gap between iterations of the event loop."""

    def __init__(self):
        self.longest = 0.0
        self._last = time.perf_counter()
        self._timer = QTimer(interval=1)
        self._timer.timeout.connect(self._tick)
        self._timer.start()

    def _tick(self):
        now = time.perf_counter()
        self.longest = max(self.longest, now - self._last)
        self._last = now

    def until(self, condition):
        started = time.perf_counter()
        loop = QEventLoop()
        self._last = started
        connection = self._timer.timeout.connect(lambda: condition() and loop.quit())
        loop.exec()
        self._timer.timeout.disconnect(connection)
        return time.perf_counter() - started

    def rest(self, seconds=1.5):
        end = time.perf_counter() + seconds
        self.until(lambda: time.perf_counter() > end)


def _measure(folder, launched):
    gc.set_threshold(100_000)  # As the `voxelkeep` command does.
    study = Study(folder / "study")
    _, window = open_window()
    watch = _Stopwatch()
    window.show_study(study)
    view = window.view
    watch.until(lambda: view.pages.panel(OverviewPanel).cards)
    print_row("from launch to the overview", f"{time.time() - launched:.2f} s")

    panel = view.pages.show_panel(TrialPanel)
    watch.until(lambda: panel.first.retrieval)
    panel.trials.filters.version.select(("linear", None))
    watch.rest(3)
    times = []
    for place in range(1, 5000, 100):
        started = time.perf_counter()
        panel.trials.table.selectRow(place)
        watch.until(lambda: (panel.first.retrieval.session, panel.first.retrieval.trial) == panel.trials.table.key)
        panel.first.repaint()
        times.append(1000 * (time.perf_counter() - started))
    print_row("a selected trial's images: median, slowest of 50", f"{sorted(times)[25]:.0f} ms, {max(times):.0f} ms")

    sheet = view.pages.show_panel(ContactSheetPanel)
    watch.until(lambda: sheet.strips.rows)
    watch.rest()
    watch.longest = 0.0
    bar = sheet.strips.verticalScrollBar()
    while sheet.strips.place_of(_SCROLLED_TRIALS).top() > 0:
        bar.triggerAction(bar.SliderAction.SliderPageStepAdd)
        watch.rest(0.016)
    scrolled = f"{_SCROLLED_TRIALS:,} of {len(sheet.strips.rows):,} trials"
    print_row(
        f"longest hold while the contact sheet scrolls, a page a frame, through {scrolled}",
        f"{1000 * watch.longest:.0f} ms",
    )

    handover = Handover(subject="s1", number=41, betas=folder / "betas41.npy", trials=folder / "trials41.csv")
    for name, page, start in (
        ("an import", SessionsPanel, lambda: study.start_add(handover)),
        ("an update", AccuracyPanel, lambda: study.start_update("s1")),
        ("a report", JobsPanel, lambda: study.start_report("s1", 41, folder / "report.pdf")),
    ):
        view.pages.show_panel(page)
        watch.rest()
        watch.longest = 0.0
        newest = view.live.jobs[0].id
        view.live.act(start)
        watch.until(lambda newest=newest: view.live.jobs[0].id > newest and not view.live.open_jobs)
        watch.rest(3)
        assert view.live.jobs[0].state == "done"
        print_row(f"longest hold of the event loop during {name}", f"{1000 * watch.longest:.0f} ms")


def main(folder):
    if not (folder := folder / "window").exists():
        _build(folder)
    shutil.rmtree(folder / "study", ignore_errors=True)
    shutil.copytree(folder / "template", folder / "study")
    # As installing does.
    compileall.compile_dir(Path(__file__).parents[2], quiet=2, rx=re.compile(r"/\.|/tests/"))
    environment = ({} if "DISPLAY" in os.environ else {"QT_QPA_PLATFORM": "offscreen"}) | dict(os.environ)
    environment["XDG_CONFIG_HOME"] = str(folder)
    subprocess.run([sys.executable, "-m", __name__, folder, str(time.time())], env=environment, check=True)
    for arguments in (["--help"], ["status", folder / "study"], ["status", "--json", folder / "study"]):
        command = [Path(sys.executable).with_name("voxelkeep"), *arguments]
        seconds = timeit.repeat(partial(subprocess.check_output, command), number=1, repeat=9)
        print_row(f"voxelkeep {' '.join(arguments[:-1] or arguments)}", f"{median(seconds):.2f} s")


if __name__ == "__main__":
    _measure(Path(sys.argv[1]), float(sys.argv[2]))
