"""The light and dark themes. The window follows the system unless the user chooses one."""

from PySide6.QtCore import QSettings, Qt
from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QApplication

CHOICES = ("System", "Light", "Dark")

_Role = QPalette.ColorRole
# The colour of each role in the light theme and in the dark theme.
_COLOURS = {
    (_Role.Window,): ("#f3f5f8", "#1c2128"),
    (_Role.Base, _Role.ToolTipBase, _Role.Light): ("#ffffff", "#252b34"),
    (_Role.AlternateBase,): ("#f7f9fb", "#2a313b"),
    (_Role.Button,): ("#fbfcfd", "#333b47"),
    (_Role.WindowText, _Role.Text, _Role.ButtonText, _Role.ToolTipText): ("#1d2430", "#e6eaf0"),
    (_Role.PlaceholderText,): ("#5b6575", "#a3adbb"),
    (_Role.Mid, _Role.Dark, _Role.Midlight): ("#d3d9e2", "#414a58"),
    (_Role.Highlight, _Role.Accent): ("#0b6aa8", "#2176b0"),
    (_Role.Link,): ("#0b6aa8", "#6cbcf0"),
    (_Role.HighlightedText,): ("#ffffff", "#ffffff"),
}
TONES = {"good": "#009E73", "warning": "#D55E00", "waiting": "#E69F00", "plain": "#3d95cf", "muted": "#8a94a3"}

_STYLE = """
QLabel[role="title"] { font-size: 16pt; font-weight: 600; }
QLabel[role="heading"] { font-weight: 600; }
QLabel[role="answer"] { font-size: 12pt; font-weight: 600; }
QLabel[role="muted"] { color: palette(placeholder-text); }
QLabel[role="notice"] { color: palette(placeholder-text); font-size: 11pt; padding: 10px; }
QLabel[role="banner"] { background: rgba(230, 159, 0, 0.22); border-radius: 4px; padding: 3px 9px; }
QFrame[role="problem"] { background: rgba(213, 94, 0, 0.16); border-radius: 6px; }
QLabel[role="problem"] { padding: 7px 9px; }
QFrame[role="card"] { background: palette(base); border: 1px solid palette(mid); border-radius: 6px; }
QFrame[role="sidebar"] { background: palette(base); border: 0; border-right: 1px solid palette(mid); }
QFrame[role="sidebar"] QListWidget { border: 0; outline: 0; background: transparent; }
QFrame[role="sidebar"] QListWidget::item { padding: 5px 6px; border-radius: 6px; }
QFrame[role="sidebar"] QListWidget::item:selected { background: palette(highlight); color: palette(highlighted-text); }
QPushButton[role="view"] { border: 1px solid transparent; border-radius: 6px; padding: 7px 8px; text-align: left; }
QPushButton[role="view"]:hover { background: palette(window); }
QPushButton[role="view"]:checked { background: rgba(61, 149, 207, 0.2); font-weight: 600; }
QPushButton[role="view"]:focus { outline: 0; border-color: rgba(61, 149, 207, 0.5); }
QPushButton[role="primary"] {
    background: palette(highlight); color: palette(highlighted-text); font-weight: 600;
    border: 2px solid transparent; border-radius: 5px; padding: 4px 16px;
}
QPushButton[role="primary"]:focus { border-color: palette(text); }
QPushButton[role="primary"]:disabled { background: palette(mid); color: palette(placeholder-text); }
QTabWidget::pane { border: 0; border-top: 1px solid palette(mid); }
QTabBar::tab { padding: 6px 12px; border: 0; border-bottom: 3px solid transparent; color: palette(placeholder-text); }
QTabBar::tab:selected { border-bottom-color: palette(link); color: palette(text); }
QTableView { border: 1px solid palette(mid); border-radius: 4px; }
QHeaderView::section {
    background: palette(base); color: palette(placeholder-text);
    border: 0; border-bottom: 1px solid palette(mid); padding: 4px;
}
QSplitter::handle { background: transparent; }
QCheckBox::indicator:unchecked, QListWidget::indicator:unchecked {
    width: 12px; height: 12px; border: 1px solid palette(placeholder-text); background: palette(base);
}
QListWidget::item { padding: 6px 4px; }
QScrollArea, QScrollArea > QWidget > QWidget { border: 0; background: transparent; }
"""


def current_choice() -> str:
    return str(QSettings().value("theme", CHOICES[0]))


def _palette(is_dark: bool) -> QPalette:
    palette = QPalette()
    for roles, (light, dark) in _COLOURS.items():
        for role in roles:
            palette.setColor(role, QColor(dark if is_dark else light))
    for role in (_Role.WindowText, _Role.Text, _Role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, role, QColor(TONES["muted"]))
    return palette


def choose(choice: str) -> None:
    """Remembers one of `CHOICES`, and colours the application to suit it."""
    QSettings().setValue("theme", choice)
    application = QApplication.instance()
    assert isinstance(application, QApplication)
    system_is_dark = application.styleHints().colorScheme() == Qt.ColorScheme.Dark
    is_dark = choice == "Dark" or (choice == "System" and system_is_dark)
    palette = _palette(is_dark)

    application.setStyleSheet("")  # A style sheet keeps the palette that was current when it was set.
    application.setPalette(palette)
    application.setStyleSheet(_STYLE)


def install(application: QApplication) -> None:
    """Applies the remembered theme, and applies it again whenever the system turns light or dark."""
    application.setStyle("Fusion")
    application.styleHints().colorSchemeChanged.connect(lambda _: choose(current_choice()))
    choose(current_choice())
