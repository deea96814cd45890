"""Reading a list whose items can be ticked."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QListWidget


def ticked_values(tick_list: QListWidget) -> list[str]:
    """Returns the value that each ticked item holds under Qt's user role, in the order of the list."""
    values = []
    for index in range(tick_list.count()):
        item = tick_list.item(index)
        if item.checkState() == Qt.CheckState.Checked:
            values.append(item.data(Qt.ItemDataRole.UserRole))
    return values
