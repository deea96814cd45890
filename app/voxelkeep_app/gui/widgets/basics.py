"""Small widgets. Whatever users wrote is shown as plain text, never as markup."""

import html
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from PySide6.QtCore import QByteArray, QSettings, QSignalBlocker, Qt
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QFrame,
    QHBoxLayout,
    QLabel,
    QLayout,
    QMessageBox,
    QPushButton,
    QScrollArea,
    QSplitter,
    QStackedWidget,
    QVBoxLayout,
    QWidget,
)

from voxelkeep.study import SubjectStatus
from voxelkeep_app.gui.theme import TONES
from voxelkeep_resources import icon_font_file

STRETCH = None  # in a row or column, empty space that takes up the spare room
# What a row or column holds. In a pair, the number is the part's share of the spare room.
Part = QWidget | QLayout | tuple[QWidget | QLayout, int] | None


class Sign(NamedTuple):
    """The arguments of `icon`, for an icon that stands for a state."""

    name: str
    tone: str


def label(text: str = "", role: str = "", wrap: bool = True) -> QLabel:
    """Makes a label of plain text. The theme styles it by its `role`."""
    widget = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    widget.setProperty("role", role)
    return widget


def show_text(widget: QLabel, text: str) -> None:
    """Sets a label's text, and hides the label while it has nothing to say."""
    widget.setText(text)
    widget.setVisible(bool(text))


def tooltip(text: str) -> str:
    """Escapes text for a tooltip, where Qt would otherwise read it as markup. Line breaks are kept."""
    if not text:
        return ""
    return f"<div style='white-space:pre-wrap'>{html.escape(text)}</div>"


@cache
def _icon_font() -> Any:
    """Loads one of QtAwesome's fonts. Loading all of them would delay the window."""
    from qtawesome.iconic_font import IconicFont

    return IconicFont(("mdi6", icon_font_file(".ttf").name, icon_font_file(".json").name))


@cache
def icon(name: str, tone: str = "muted") -> QIcon:
    """Gives the Material Design icon of that name, in one of the theme's tones."""
    coloured_icon: QIcon = _icon_font().icon(f"mdi6.{name}", color=TONES[tone], color_selected="white")
    return coloured_icon


def button(text: str, clicked: Callable[[], Any], role: str = "") -> QPushButton:
    """Makes a button that calls `clicked` with no arguments. The theme styles it by its `role`."""
    widget = QPushButton(text, autoDefault=False)
    widget.setProperty("role", role)
    widget.clicked.connect(lambda: clicked())
    return widget


def _fill(layout: QBoxLayout, parts: Iterable[Part]) -> None:
    for part in parts:
        item, stretch = part if isinstance(part, tuple) else (part, 0)
        if item is STRETCH:
            layout.addStretch(1)
        elif isinstance(item, QLayout):
            layout.addLayout(item, stretch)
        else:
            layout.addWidget(item, stretch)


def row(*parts: Part) -> QHBoxLayout:
    """Lays out parts from left to right."""
    layout = QHBoxLayout()
    _fill(layout, parts)
    return layout


def column(*parts: Part) -> QVBoxLayout:
    """Lays out parts from top to bottom."""
    layout = QVBoxLayout()
    _fill(layout, parts)
    return layout


def holding(layout: QLayout, margin: int = 0) -> QWidget:
    """Wraps a layout in a widget, with `margin` pixels on every side."""
    layout.setContentsMargins(margin, margin, margin, margin)
    widget = QWidget()
    widget.setLayout(layout)
    return widget


def scrolling(layout: QLayout) -> QScrollArea:
    """Wraps a layout in an area that scrolls when the layout does not fit."""
    area = QScrollArea(widgetResizable=True)
    area.setWidget(holding(layout, 2))
    return area


class SideBySide(QSplitter):
    """Two widgets with a divider that can be dragged. Its position is remembered under `name`."""

    def __init__(self, name: str, left: QWidget, right: QWidget, widths: list[int]) -> None:
        super().__init__(Qt.Orientation.Horizontal, childrenCollapsible=False)
        self._settings_key = f"layout/{name}"
        self._default_widths = widths
        self.addWidget(left)
        self.addWidget(right)
        self.reset()
        saved_state = QSettings().value(self._settings_key)
        if isinstance(saved_state, QByteArray):
            self.restoreState(saved_state)
        self.splitterMoved.connect(self._remember)

    def reset(self) -> None:
        """Puts the divider back in its default position."""
        self.setSizes(self._default_widths)

    def _remember(self) -> None:
        QSettings().setValue(self._settings_key, self.saveState())


class Placeholder(QStackedWidget):
    """A text that says what to do, and gives way to the content once there is something to show."""

    def __init__(self, text: str, content: QWidget | None = None) -> None:
        super().__init__()
        self.empty = label(text, "muted")
        self.empty.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.addWidget(self.empty)
        if content:
            self.addWidget(content)

    def show_content(self, shown: bool) -> None:
        """Switches to the content, or back to the text."""
        self.setCurrentIndex(1 if shown else 0)


class Card(QFrame):
    """A framed column of parts."""

    def __init__(self, *parts: Part) -> None:
        super().__init__()
        self.setProperty("role", "card")
        self.setLayout(column(*parts))


class Choice(QComboBox):
    """A drop-down of values, which keeps its selection when they are offered anew."""

    def __init__(self, name: str, changed: Callable[[], Any], options: Sequence[tuple[str, Any]] = ()) -> None:
        super().__init__(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.setAccessibleName(name)
        self.setToolTip(name)
        self.setMaximumWidth(260)
        self._options: list[tuple[str, Any]] = []
        self.offer(options)
        self.currentIndexChanged.connect(lambda _: changed())

    @property
    def value(self) -> Any:
        """The value of the selected option, or None if there are no options."""
        if not self._options:
            return None
        _, value = self._options[self.currentIndex()]
        return value

    def offer(self, options: Sequence[tuple[str, Any]]) -> None:
        """Replaces the options, each a text and its value, without signalling a change."""
        if list(options) == self._options:
            return
        # None can be an option's value, so it cannot stand for "nothing was selected".
        selected_before = self.value if self._options else object()
        with QSignalBlocker(self):
            self._options = list(options)
            self.clear()
            self.addItems([text for text, _ in options])
            self.select(selected_before)

    def select(self, value: Any) -> None:
        """Selects the option that has `value`, or else the first."""
        values = [option_value for _, option_value in self._options]
        self.setCurrentIndex(values.index(value) if value in values else 0)


def show_message(parent: QWidget, title: str, text: str, details: str = "") -> None:
    """Opens a warning box, and returns without waiting for it to be closed."""
    box = QMessageBox(QMessageBox.Icon.Warning, title, text, QMessageBox.StandardButton.Ok, parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setDetailedText(details)
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    box.open()


class VersionChoice(Choice):
    """A choice whose value is a model's name and a version's number, which is None to follow the active one.

    `nothing` is the text of a first option that chooses no model, and whose value is None.
    """

    def __init__(self, name: str, changed: Callable[[], Any], nothing: str | None = None) -> None:
        super().__init__(name, changed)
        self._nothing = nothing

    def offer_versions(self, subject: SubjectStatus) -> None:
        """Offers each model's active version, the best first, and then the other versions, the newest first."""
        options: list[tuple[str, Any]] = []
        if self._nothing:
            options.append((self._nothing, None))
        best_first = sorted(subject.models, key=lambda model: model.name != subject.best_model)
        for model in best_first:
            if model.active:
                note = "headline" if model.name == subject.best_model else "active"
                options.append((f"{model.name} v{model.active_version} ({note})", (model.name, None)))
        for model in subject.models:
            for version in reversed(model.versions):
                if version.version != model.active_version:
                    options.append((f"{model.name} v{version.version}", (model.name, version.version)))

        # Whoever was on the first option goes on following the best model, even if that is now another.
        followed_best = self.currentIndex() == 0
        self.offer(options)
        if followed_best and self.currentIndex() != 0:
            self.setCurrentIndex(0)
