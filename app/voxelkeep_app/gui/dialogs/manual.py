"""The manual, from the pages that come with the program."""

import re
from typing import Any

from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import QImage, QTextBlockFormat, QTextCursor
from PySide6.QtWidgets import QLineEdit, QListWidget, QListWidgetItem, QTextBrowser, QWidget

from voxelkeep_app.gui.dialogs.dialog import Dialog
from voxelkeep_app.gui.widgets.basics import column, named, row
from voxelkeep_resources import manual_folder

PARTS = {
    "For operators": ("tutorial", "install", "routine", "inputs", "series", "datasets", "undoing", "study", "cluster"),
    "For researchers": (
        *("methods", "scores", "maps", "outlook", "comparing", "galleries"),
        *("python", "scripting", "reference", "performance"),
    ),
    "For contributors": ("architecture",),
}
_IMAGE_WIDTH = 690


def _anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


class _Page(QTextBrowser):
    """Shows a page of Markdown, with its screenshots and long commands fitted to the width."""

    def show_markdown(self, text: str) -> None:
        self.setMarkdown(text)
        wrapping = QTextBlockFormat()
        wrapping.setNonBreakableLines(False)
        everything = QTextCursor(self.document())
        everything.select(QTextCursor.SelectionType.Document)
        everything.mergeBlockFormat(wrapping)

    def loadResource(self, kind: int, name: QUrl | str) -> Any:
        image = QImage(str(manual_folder() / QUrl(name).path()))
        ratio = self.devicePixelRatio()
        image = image.scaledToWidth(round(_IMAGE_WIDTH * ratio), Qt.TransformationMode.SmoothTransformation)
        image.setDevicePixelRatio(ratio)
        return image


class ManualDialog(Dialog):
    """A list of the manual's pages beside the chosen one, with a field that finds words in it."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, "Voxelkeep manual")
        self.pages = named(QListWidget(self), "Pages")
        self.pages.setWordWrap(True)
        self.pages.setFixedWidth(220)
        self.pages.ensurePolished()  # Otherwise its rows are measured without the theme's padding.
        self._items: dict[str, QListWidgetItem] = {}
        for part, names in PARTS.items():
            self._list_part(part, names)
        self.page = _Page(openLinks=False)
        self.page.document().setDocumentMargin(14)
        self.page.anchorClicked.connect(self.follow)
        self.search = QLineEdit(placeholderText="Find on this page")
        self.search.returnPressed.connect(self._find)
        self.pages.currentItemChanged.connect(lambda item: self.page.show_markdown(item.data(Qt.ItemDataRole.UserRole)))
        self.pages.setCurrentItem(self._items["tutorial"])
        self.setLayout(row(column(self.pages, self.search), (self.page, 1)))
        self.resize(1000, 660)

    def _list_part(self, part: str, names: tuple[str, ...]) -> None:
        heading = QListWidgetItem(part, self.pages)
        heading.setFlags(Qt.ItemFlag.NoItemFlags)
        font = heading.font()
        font.setBold(True)
        heading.setFont(font)
        for name in names:
            text = (manual_folder() / f"{name}.md").read_text("utf-8")
            title = text.partition("\n")[0].removeprefix("# ")
            self._items[name] = QListWidgetItem(title, self.pages)
            self._items[name].setData(Qt.ItemDataRole.UserRole, text)

    def follow(self, link: QUrl) -> None:
        """Goes to the page and the heading that a link names."""
        name = link.fileName().removesuffix(".md")
        if name in self._items:
            self.pages.setCurrentItem(self._items[name])
        block = self.page.document().begin()
        while block.isValid():
            if block.blockFormat().headingLevel() and _anchor(block.text()) == link.fragment():
                self.page.moveCursor(QTextCursor.MoveOperation.End)  # Scrolling up leaves the heading at the top.
                self.page.setTextCursor(QTextCursor(block))
                return
            block = block.next()

    def _find(self) -> None:
        if not self.page.find(self.search.text()):
            self.page.moveCursor(QTextCursor.MoveOperation.Start)
            self.page.find(self.search.text())
