"""The manual, from the pages that come with the program."""

import re

from PySide6.QtCore import QUrl
from PySide6.QtGui import QTextCursor
from PySide6.QtWidgets import QLineEdit, QListWidget, QTextBrowser, QWidget

from voxelkeep_app.gui.dialogs.dialog import Dialog
from voxelkeep_app.gui.widgets.basics import column, named, row
from voxelkeep_resources import manual_folder

_FIRST_PAGES = ("routine", "series", "inputs", "undoing", "outlook", "maps", "scores")


def _anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


class ManualDialog(Dialog):
    """A list of the manual's pages beside the chosen one, with a field that finds words in it."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, "Voxelkeep's manual")
        texts = {path.stem: path.read_text("utf-8") for path in sorted(manual_folder().glob("*.md"))}
        self._texts = {name: texts[name] for name in _FIRST_PAGES if name in texts} | texts

        self.pages = named(QListWidget(self), "Pages")
        self.pages.setWordWrap(True)
        self.pages.setFixedWidth(220)
        self.pages.ensurePolished()  # Otherwise its rows are measured without the theme's padding.
        self.pages.addItems([text.partition("\n")[0].removeprefix("# ") for text in self._texts.values()])
        self.page = QTextBrowser(openLinks=False)
        self.page.document().setDocumentMargin(14)
        self.page.anchorClicked.connect(self.follow)
        self.search = QLineEdit(placeholderText="Find on this page")
        self.search.returnPressed.connect(self._find)
        self.pages.currentRowChanged.connect(lambda index: self.page.setMarkdown(list(self._texts.values())[index]))
        self.pages.setCurrentRow(0)
        self.setLayout(row(column(self.pages, self.search), (self.page, 1)))
        self.resize(1000, 660)

    def follow(self, link: QUrl) -> None:
        """Goes to the page and the heading that a link names."""
        name = link.fileName().removesuffix(".md")
        if name in self._texts:
            self.pages.setCurrentRow(list(self._texts).index(name))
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
