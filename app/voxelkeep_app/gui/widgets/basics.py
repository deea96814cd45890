"""Small widgets. Whatever users wrote is shown as plain text, never as markup."""

import html
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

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

from voxelkeep_app.gui.theme import TONES
from voxelkeep_resources import icon_font_file

STRETCH = None
Part = QWidget | QLayout | tuple[QWidget | QLayout, int] | None


def label(text: str = "", role: str = "", wrap: bool = True) -> QLabel:
    widget = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    widget.setProperty("role", role)
    return widget


def show_text(widget: QLabel, text: str) -> None:
    """Hides the label while it has nothing to say."""
    widget.setText(text)
    widget.setVisible(bool(text))


def tooltip(text: str) -> str:
    return f"<div style='white-space:pre-wrap'>{html.escape(text)}</div>" if text else ""


@cache
def _icon_font() -> Any:
    """One of QtAwesome's fonts. Loading all of them would delay the window."""
    from qtawesome.iconic_font import IconicFont

    return IconicFont(("mdi6", icon_font_file(".ttf").name, icon_font_file(".json").name))


@cache
def icon(name: str, tone: str = "muted") -> QIcon:
    made: QIcon = _icon_font().icon(f"mdi6.{name}", color=TONES[tone])
    return made


def button(text: str, clicked: Callable[[], Any], role: str = "") -> QPushButton:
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
    _fill(layout := QHBoxLayout(), parts)
    return layout


def column(*parts: Part) -> QVBoxLayout:
    _fill(layout := QVBoxLayout(), parts)
    return layout


def holding(layout: QLayout, margin: int = 0) -> QWidget:
    layout.setContentsMargins(margin, margin, margin, margin)
    widget = QWidget()
    widget.setLayout(layout)
    return widget


def scrolling(layout: QLayout) -> QScrollArea:
    area = QScrollArea(widgetResizable=True)
    area.setWidget(holding(layout, 2))
    return area


class SideBySide(QSplitter):
    """Its position is remembered under `name`."""

    def __init__(self, name: str, left: QWidget, right: QWidget, widths: list[int]) -> None:
        super().__init__(Qt.Orientation.Horizontal, childrenCollapsible=False)
        self._key, self._widths = f"layout/{name}", widths
        self.addWidget(left)
        self.addWidget(right)
        self.reset()
        if isinstance(state := QSettings().value(self._key), QByteArray):
            self.restoreState(state)
        self.splitterMoved.connect(self._remember)

    def reset(self) -> None:
        self.setSizes(self._widths)

    def _remember(self) -> None:
        QSettings().setValue(self._key, self.saveState())


class Placeholder(QStackedWidget):
    """Says what to do until there is something to show."""

    def __init__(self, text: str, content: QWidget | None = None) -> None:
        super().__init__()
        self.empty = label(text, "muted")
        self.empty.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.addWidget(self.empty)
        if content:
            self.addWidget(content)

    def show_content(self, shown: bool) -> None:
        self.setCurrentIndex(int(shown))


class Card(QFrame):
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
        return self._options[self.currentIndex()][1] if self._options else None

    def offer(self, options: Sequence[tuple[str, Any]]) -> None:
        if list(options) != self._options:
            before = self.value if self._options else object()
            with QSignalBlocker(self):
                self._options = list(options)
                self.clear()
                self.addItems([text for text, _ in options])
                self.select(before)

    def select(self, value: Any) -> None:
        self.setCurrentIndex(next((place for place, (_, known) in enumerate(self._options) if known == value), 0))


def show_message(parent: QWidget, title: str, text: str, details: str = "") -> None:
    box = QMessageBox(QMessageBox.Icon.Warning, title, text, QMessageBox.StandardButton.Ok, parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setDetailedText(details)
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    box.open()
