import re

import pytest
from PIL import Image
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtWidgets import QAbstractButton, QAbstractItemView, QApplication, QComboBox, QHeaderView, QLabel, QToolTip

from voxelkeep.display.charts import Chart, Point, Series
from voxelkeep_app.gui import theme
from voxelkeep_app.gui.panels import VIEWS
from voxelkeep_app.gui.panels.sessions import session_icon


def hover(operator, plot, point, words):
    """Follows a point until its tooltip shows. It moves while the cards around it are still being laid out."""
    places = []

    def shows():
        places.append(plot.mapFromScene(plot.plotItem.getViewBox().mapViewToScene(QPointF(point.x, point.y))))
        operator.qtbot.mouseMove(plot.viewport(), QPoint(1, 1))
        operator.qtbot.mouseMove(plot.viewport(), places[-1])
        return words in QToolTip.text()

    operator.wait(shows)
    return places[-1]


def test_hovering_gives_values_and_a_click_goes_to_the_session(operator, learned):
    view = operator.open(learned)
    plot = operator.page("Accuracy and forgetting").accuracy.plot
    operator.wait(lambda: plot.chart)
    point = plot.chart.series[0].points[1]
    place = hover(operator, plot, point, f"linear, sessions trained on 2\n{plot.chart.y_label}: {point.y:.1%}")
    operator.click(plot.viewport(), pos=place)
    assert view.sessions.isVisible() and view.sessions.table.key == 2


def test_hovering_shows_every_curve_under_the_pointer(operator, learned):
    operator.open(learned)
    plot = operator.page("Accuracy and forgetting").accuracy.plot
    operator.wait(lambda: plot.chart)
    heights = {"below": 0.96, "above": 0.961, "far away": 0.6}
    series = [Series(name, [Point(1, y), Point(2, y)]) for name, y in heights.items()]
    plot.draw(Chart("", "", "Version", "Two-way", series))
    hover(operator, plot, series[0].points[1], "below, version 2")
    assert sorted(re.findall(r"Two-way: ([\d.]+)", QToolTip.text())) == ["96.0", "96.1"]


@pytest.mark.usefixtures("full_lab")
def test_trials_filter_sort_compare_and_enlarge(operator, learned):
    operator.open(learned)
    panel = operator.page("Single trial")
    trials = panel.trials
    expected = [e for e in learned.trials("s1") if e.session == 3 and (e.rank or 0) > 1]
    operator.choose(trials.filters.session, "Session 3")
    operator.choose(trials.filters.result, "Misses")
    operator.wait(lambda: trials.count.text().startswith(f"{len(expected)} trials listed"))
    trials.table.horizontalHeader().setSortIndicator(2, Qt.SortOrder.DescendingOrder)
    worst = max(entry.rank for entry in expected)
    operator.wait(lambda: trials.table.model().index(0, 2).data() == str(worst))
    trials.table.selectRow(0)
    operator.choose(panel.other, "linear v1")
    operator.wait(lambda: f"ranked {worst} of 60" in panel.outcome.text() and panel.second.retrieval)
    assert (panel.second.retrieval.version, panel.second.retrieval.trial) == (1, panel.first.retrieval.trial)

    operator.choose(trials.filters.mode, "Image to brain")
    operator.wait(lambda: "the right trial ranked" in panel.outcome.text())
    operator.click(panel.seen)
    assert operator.dialog().windowTitle() == panel.seen.image.name


@pytest.mark.usefixtures("full_lab")
def test_a_miss_on_the_contact_sheet_opens_with_its_explanation_and_is_exported(operator, learned, tmp_path):
    view = operator.open(learned)
    sheet = operator.page("Contact sheet")
    operator.choose(sheet.filters.session, "Session 3")
    operator.choose(sheet.filters.result, "Misses")
    expected = [(each.trial, each.rank) for each in learned.trials("s1") if each.session == 3 and (each.rank or 0) > 1]
    operator.wait(lambda: [(row.trial, row.rank) for row in sheet.strips.rows] == expected)

    out = operator.will_save_as(tmp_path / "sheet.png")
    operator.click(sheet.export_button)
    dialog = operator.dialog()
    operator.choose(dialog.format, "PNG")
    operator.type(dialog.width_mm, 127)
    operator.confirm(dialog)
    operator.wait(out.exists)
    assert Image.open(out).width == 1500

    operator.click(sheet.strips.viewport(), pos=sheet.strips.place_of(1).center())
    panel = view.pages.by_title["Single trial"]
    operator.wait(lambda: panel.details and panel.details.retrieval.trial == expected[1][0])
    assert panel.outcome.text().startswith(f"Miss: the image shown ranked {expected[1][1]} of 60, with probability")
    assert panel.clues.heading.text() == "Why did it miss?" and panel.evidence.image.jpeg
    plain = panel.first.matches.buttons[0].image
    operator.press(panel.overlay, "Space")
    assert panel.first.matches.buttons[0].image.jpeg != plain.jpeg and 0 < plain.share < 1


def test_a_trained_trial_says_that_it_proves_nothing(operator, learned):
    operator.open(learned)
    panel = operator.page("Single trial")
    operator.choose(panel.trials.kind, "Training trials")
    operator.wait(lambda: "trained on this trial" in panel.role.text())


@pytest.mark.usefixtures("full_lab")
def test_inside_the_model_is_computed_on_first_sight(operator, learned, tmp_path):
    operator.open(learned)
    panel = operator.page("Inside the model")
    out = operator.will_save_as(tmp_path / "map.npy")
    operator.click(panel.save_button)
    operator.wait(out.exists)
    operator.wait(lambda: panel.voxels.chart)
    assert len(panel.similarity.chart.series) == 40 and len(panel.voxels.chart.series[0].points) == 120


def test_what_users_wrote_is_never_markup(operator, study, lab):
    subject, notes = "<b>=1+1 #被试 &amp;", '<script>alert("$x$")</script>'
    lab.add(study, 1, subject=subject)
    view = operator.open(study)
    operator.type(operator.page("Quality").notes, notes)
    operator.press(view.sessions.notes, "Return")
    operator.wait(lambda: view.sessions.table.model().index(0, 0).data() == "1 ✎")
    assert "&lt;script&gt;" in view.sessions.table.model().index(0, 0).data(Qt.ItemDataRole.ToolTipRole)
    assert view.title.text() == subject and study.session(subject, 1).notes == notes
    assert all(
        label.textFormat() == Qt.TextFormat.PlainText
        for label in view.findChildren(QLabel)
        if label.text() and "<span" not in label.text()
    )


def test_every_page_fits_a_small_screen_and_names_its_controls(operator, learned):
    view = operator.open(learned)
    operator.wait(lambda: view.live.curves)
    for name in (title for view in VIEWS for title in view.pages):
        panel = operator.page(name)
        operator.qtbot.wait(150)
        hint = operator.window.minimumSizeHint()
        assert hint.width() <= 1280 and hint.height() <= 660, name
        for kind in (QComboBox, QAbstractItemView, QAbstractButton):
            for widget in panel.findChildren(kind):
                is_named = widget.accessibleName() or getattr(widget, "text", str)()
                assert is_named or not widget.isVisible() or isinstance(widget, QHeaderView), (name, widget)
    operator.wait(lambda: not view.live.open_jobs)


def test_plots_follow_the_theme_and_the_layout_is_remembered(operator, learned):
    operator.open(learned)
    plot = operator.page("Behaviour").cards[0].plot
    operator.wait(lambda: plot.chart)
    theme.choose("Dark")
    operator.wait(lambda: plot.backgroundBrush().color().lightness() < 60)
    theme.choose("Light")
    assert QApplication.palette().base().color().lightness() > 200

    operator.window.resize(700, 500)
    height = operator.window.height()
    operator.window.close()
    operator.start()
    assert operator.window.height() == height != 720
    operator.window.reset_layout()
    assert operator.window.height() == 720


def test_the_cards_of_an_old_session_speak_of_its_own_version_and_green_is_earned(operator, learned, lab):
    lab.add(learned, 5)
    view = operator.open(learned)
    quality, trend, accuracy = operator.page("Quality").answers
    operator.wait(lambda: quality.answer.text() == "Not checked yet")
    subject = view.live.subject
    assert [session_icon(session).tone for session in subject.sessions] == ["good"] * 4 + ["muted"]

    view.show_session(2)
    score = subject.version(subject.headlines[2]).brain_to_image
    assert quality.answer.text() == "No problems found"
    assert accuracy.answer.text().startswith(f"Top-1: {score.top1:.1%}")
    assert (
        trend.detail.text().startswith("From 1 to 2 sessions")
        and f"{score.trials} test trials of sessions 1–2" in accuracy.detail.text()
    )
