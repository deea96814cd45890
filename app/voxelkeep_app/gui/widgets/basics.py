"""Labels, buttons, icons, layouts and drop-downs. Text that users wrote is always shown as plain text."""

import html
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

from PySide6.QtCore import QByteArray, QMargins, QSettings, QSignalBlocker, Qt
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
    QSizePolicy,
    QSplitter,
    QStackedWidget,
    QVBoxLayout,
    QWidget,
)

from voxelkeep.study import Answer, SubjectStatus, Tone
from voxelkeep_app.gui.theme import TONES
from voxelkeep_resources import icon_font_file

STRETCH = None  # In a row or column, this is empty space that takes up the spare room.
NO_MARGINS = QMargins()
# An item of a row or column. In a pair, the number is the item's share of the spare room.
Part = QWidget | QLayout | tuple[QWidget | QLayout, int] | None
_Options = Sequence[tuple[str, Any]]  # each option's text and value
_Slot = Callable[[], Any]
_Widget = TypeVar("_Widget", bound=QWidget)


class StatusIcon(NamedTuple):
    """An icon that stands for a state, as the arguments of `icon`."""

    name: str
    tone: str


GOOD = StatusIcon("check-circle", "good")
WARNING = StatusIcon("alert", "warning")
UNKNOWN = StatusIcon("help-circle-outline", "muted")
TONE_ICONS: dict[Tone, StatusIcon] = {
    "good": GOOD,
    "warning": WARNING,
    "unknown": UNKNOWN,
    "waiting": StatusIcon("clock-outline", "waiting"),
    "neutral": StatusIcon("information-outline", "plain"),
}


def named(widget: _Widget, name: str) -> _Widget:
    """Gives a widget the name that screen readers announce, and returns the widget."""
    widget.setAccessibleName(name)
    return widget


def label(text: str = "", role: str = "", wrap: bool = True) -> QLabel:
    """Makes a label of plain text. The theme styles it by its `role`."""
    widget = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    widget.setProperty("role", role)
    return widget


def show_text(widget: QLabel, text: str) -> None:
    """Sets a label's text, and hides the label while the text is empty."""
    widget.setText(text)
    widget.setVisible(bool(text))


def tooltip(text: str) -> str:
    """Escapes text for a tooltip, where Qt would otherwise read it as markup. Line breaks are kept."""
    return f"<div style='white-space:pre-wrap'>{html.escape(text)}</div>" if text else ""


@cache
def _icon_font() -> Any:
    """Loads one of QtAwesome's fonts. Loading all of them would delay the window."""
    from qtawesome.iconic_font import IconicFont

    return IconicFont(("mdi6", icon_font_file(".ttf").name, icon_font_file(".json").name))


@cache
def icon(name: str, tone: str = "muted") -> QIcon:
    """Returns the Material Design icon of that name, in one of the theme's tones."""
    coloured_icon: QIcon = _icon_font().icon(f"mdi6.{name}", color=TONES[tone], color_selected="white")
    return coloured_icon


def button(text: str, clicked: _Slot, role: str = "") -> QPushButton:
    """Makes a button that calls `clicked` with no arguments. The theme styles it by its `role`."""
    widget = QPushButton(text, autoDefault=False)
    widget.setProperty("role", role)
    widget.clicked.connect(lambda: clicked())
    return widget


def _fill(layout: QBoxLayout, parts: Iterable[Part], margins: QMargins | None) -> QBoxLayout:
    if margins is not None:
        layout.setContentsMargins(margins)
    for part in parts:
        item, stretch = part if isinstance(part, tuple) else (part, 0)
        if item is STRETCH:
            layout.addStretch(1)
        elif isinstance(item, QLayout):
            layout.addLayout(item, stretch)
        else:
            layout.addWidget(item, stretch)
    return layout


def row(*parts: Part, margins: QMargins | None = None) -> QBoxLayout:
    return _fill(QHBoxLayout(), parts, margins)


def column(*parts: Part, margins: QMargins | None = None) -> QBoxLayout:
    return _fill(QVBoxLayout(), parts, margins)


def as_widget(layout: QLayout, margin: int = 0) -> QWidget:
    """Wraps a layout in a widget, with `margin` pixels on every side."""
    layout.setContentsMargins(margin, margin, margin, margin)
    widget = QWidget()
    widget.setLayout(layout)
    return widget


def scrolling(layout: QLayout) -> QScrollArea:
    """Wraps a layout in an area that scrolls when the layout does not fit."""
    area = QScrollArea(widgetResizable=True)
    area.setWidget(as_widget(layout, 2))
    return area


class Splitter(QSplitter):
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
        self.setSizes(self._default_widths)

    def _remember(self) -> None:
        QSettings().setValue(self._settings_key, self.saveState())


class Placeholder(QStackedWidget):
    """A message that says what to do, which is replaced by the content once there is something to show.

    With the name of a `symbol`, that icon stands above the message. Any `actions` stand below it.
    """

    def __init__(self, text: str, content: QWidget | None = None, symbol: str = "", *actions: QWidget) -> None:
        super().__init__()
        self.empty = label(text, "notice")
        self.empty.setAlignment(Qt.AlignmentFlag.AlignCenter)
        sign = QLabel(alignment=Qt.AlignmentFlag.AlignCenter)
        if symbol:
            sign.setPixmap(icon(symbol, "plain").pixmap(96))
        self.addWidget(as_widget(column(STRETCH, sign, self.empty, row(STRETCH, *actions, STRETCH), STRETCH)))
        if content:
            self.addWidget(content)

    def show_content(self, shown: bool) -> None:
        self.setCurrentIndex(1 if shown else 0)


class Card(QFrame):
    """A framed column of parts."""

    def __init__(self, *parts: Part) -> None:
        super().__init__()
        self.setProperty("role", "card")
        self.setLayout(column(*parts))


class AnswerCard(Card):
    """A card with a question, a short answer beside an icon, and a line of detail."""

    def __init__(self) -> None:
        self.question = label(role="muted")
        self.icon_label = QLabel()
        self.answer = label(role="answer")
        self.detail = label(role="muted")
        super().__init__(self.question, row(self.icon_label, (self.answer, 1)), self.detail, STRETCH)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)

    def show_answer(self, answer: Answer) -> None:
        self.question.setText(answer.question)
        self.icon_label.setPixmap(icon(*TONE_ICONS[answer.tone]).pixmap(22))
        self.answer.setText(answer.headline)
        self.detail.setText(answer.detail)


class Choice(QComboBox):
    """A drop-down of values, which keeps its selection when its options are replaced."""

    def __init__(self, name: str, changed: _Slot | None = None, options: _Options = (), max_width: int = 260) -> None:
        super().__init__(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.setAccessibleName(name)
        self.setToolTip(name)
        self.setMaximumWidth(max_width)
        self._options: list[tuple[str, Any]] = []
        self.offer(options)
        if changed:
            self.currentIndexChanged.connect(lambda _: changed())

    @property
    def value(self) -> Any:
        """The value of the selected option, or None if there are no options."""
        return self._options[self.currentIndex()][1] if self._options else None

    def offer(self, options: _Options) -> None:
        """Replaces the options without signalling a change."""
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


class VersionChoice(Choice):
    """A choice of (model name, version number). The number is None to follow the active version.

    `nothing` is the text of an optional first entry that chooses no model, and whose value is None.
    """

    def __init__(self, name: str, changed: _Slot | None = None, nothing: str | None = None) -> None:
        super().__init__(name, changed)
        self._nothing = nothing

    def offer_versions(self, subject: SubjectStatus) -> None:
        """Offers each model's active version, the best first, and then the other versions, the newest first."""
        options: list[tuple[str, Any]] = [(self._nothing, None)] if self._nothing else []
        best_first = sorted(subject.models, key=lambda model: model.name != subject.best_model)
        for model in best_first:
            if model.active:
                note = "best" if model.name == subject.best_model else "active"
                options.append((f"{model.name} v{model.active_version} ({note})", (model.name, None)))
        for model in subject.models:
            for version in reversed(model.versions):
                if version.version != model.active_version:
                    options.append((f"{model.name} v{version.version}", (model.name, version.version)))

        # If the first option was selected, the selection follows the best model, even when that changes.
        followed_best = self.currentIndex() == 0
        self.offer(options)
        if followed_best and self.currentIndex() != 0:
            self.setCurrentIndex(0)


def show_message(parent: QWidget, title: str, text: str, details: str = "") -> None:
    """Opens a warning box, and returns without waiting for it to be closed."""
    box = QMessageBox(QMessageBox.Icon.Warning, title, text, QMessageBox.StandardButton.Ok, parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setDetailedText(details)
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    box.open()
