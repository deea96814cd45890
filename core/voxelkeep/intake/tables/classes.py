"""A table of true classes, by image or by trial."""

from dataclasses import dataclass
from pathlib import Path

from voxelkeep.errors import InputError
from voxelkeep.intake.files import some
from voxelkeep.intake.stimuli import nsd_name
from voxelkeep.intake.tables.columns import NSD_IMAGE_COLUMNS, landmarks
from voxelkeep.intake.tables.sheet import Row, Sheet, column_key, is_missing, read_sheet

_CLASS = ("class", "true_class", "class_name", "category", "label")
_WORDS_THAT_MAY_BE_CLASSES = ("none", "null")
_TRIAL = ("trial", "trial_number")


@dataclass(frozen=True)
class TrueClasses:
    """The class of each image, by its label, or of each trial, by its number. One of the two is filled."""

    by_label: dict[str, str]
    by_trial: dict[int, str]

    @property
    def names(self) -> list[str]:
        """The classes, each once, in alphabetical order."""
        return sorted({*self.by_label.values(), *self.by_trial.values()}, key=str.casefold)


def _class_column(sheet: Sheet, label_column: str, wanted: str | None) -> str:
    """Finds the column of classes: the one `wanted`, else one with a known name, else the only other one."""
    if wanted:
        column = sheet.first(column_key(wanted))
    else:
        column = sheet.first(*_CLASS)
        others = [name for name in sheet.header if name and name != label_column]
        if not column and len(others) == 1:
            column = others[0]
    if not column:
        raise InputError(
            f"{sheet.path.name} has no column named {wanted or 'class or category'}. It has: {some(sheet.header, 12)}. "
            "Say which holds the classes (--class-column)."
        )
    return column


def _label(row: Row, column: str, is_by_image: bool) -> str:
    """Reads what a row gives the class of: an image's label, or a trial's number as text."""
    if is_by_image and column_key(column) not in NSD_IMAGE_COLUMNS:
        return row.text(column)
    first = NSD_IMAGE_COLUMNS.get(column_key(column), 1)
    number = row.ordinal(column)
    if number is None or number < first:
        raise row.refuse(column, f"a number from {first}")
    return nsd_name(number + 1 - first) if is_by_image else str(number)


def _read_classes(sheet: Sheet, label_column: str, class_column: str, is_by_image: bool) -> dict[str, str]:
    """Reads each label's class. Classes that differ only in letter case are one, spelled as it first was."""
    classes: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for row in sheet.rows:
        name = " ".join(row.written(class_column).split())
        if is_missing(name) and name.casefold() not in _WORDS_THAT_MAY_BE_CLASSES:
            continue
        where = f"{sheet.path.name}, line {row.line}"
        if not row.text(label_column):
            raise InputError(f"{where} gives the class {name}, but no {label_column}.")
        label = _label(row, label_column, is_by_image)
        name = spellings.setdefault(name.casefold(), name)
        if label in classes and classes[label] != name:
            raise InputError(f"{where}: {label_column} {label} is both {classes[label]} and {name}.")
        classes[label] = name
    return classes


def read_true_classes(path: Path, column: str | None, has_images: bool) -> TrueClasses:
    """Reads classes by image, if the trials have images and the table names them, and otherwise by trial.

    `column` names the column of classes, where it cannot be recognised.
    """
    image_keys = landmarks(())
    sheet = read_sheet(path, {*image_keys, *_TRIAL, *_CLASS})
    image_column = None
    if has_images:
        image_column = sheet.first(*(key for key in sheet.keys if key in image_keys))
    label_column = image_column or sheet.first(*_TRIAL)
    if label_column is None:
        needed = "image or trial" if has_images else "trial, which counts from 1"
        raise InputError(f"{path.name} needs a column named {needed}. It has: {some(sheet.header, 12)}.")
    class_column = _class_column(sheet, label_column, column)

    classes = _read_classes(sheet, label_column, class_column, is_by_image=bool(image_column))
    if not classes:
        raise InputError(f"{path.name} gives no class.")
    if image_column:
        return TrueClasses(by_label=classes, by_trial={})
    return TrueClasses(by_label={}, by_trial={int(label): name for label, name in classes.items()})
