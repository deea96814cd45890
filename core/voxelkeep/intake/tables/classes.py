"""A table of true classes, by image or by trial."""

from dataclasses import dataclass
from pathlib import Path

from voxelkeep.errors import InputError
from voxelkeep.intake.files import some
from voxelkeep.intake.stimuli import nsd_name
from voxelkeep.intake.tables.columns import NSD_IMAGE_COLUMNS, landmarks
from voxelkeep.intake.tables.sheet import Sheet, column_key, read_sheet

_CLASS = ("class", "true_class", "class_name", "category", "label")
_TRIAL = ("trial", "trial_number")


@dataclass(frozen=True)
class TrueClasses:
    """One of the two is filled."""

    by_label: dict[str, str]
    by_trial: dict[int, str]

    @property
    def names(self) -> list[str]:
        return sorted({*self.by_label.values(), *self.by_trial.values()}, key=str.casefold)


def _class_column(sheet: Sheet, key: str, wanted: str | None) -> str:
    others = [name for name in sheet.header if name and name != key]
    found = sheet.first(column_key(wanted)) if wanted else sheet.first(*_CLASS) or (len(others) == 1 and others[0])
    if not found:
        raise InputError(
            f"{sheet.path.name} has no column named {wanted or 'class or category'}. It has: {some(sheet.header, 12)}. "
            "Say which holds the classes (--class-column)."
        )
    return found


def read_true_classes(path: Path, column: str | None, has_images: bool) -> TrueClasses:
    sheet = read_sheet(path, {*landmarks(()), *_TRIAL, *_CLASS})
    image = sheet.first(*(key for key in sheet.keys if key in landmarks(()))) if has_images else None
    if (key := image or sheet.first(*_TRIAL)) is None:
        needed = "image or trial" if has_images else "trial, which counts from 1"
        raise InputError(f"{path.name} needs a column named {needed}. It has: {some(sheet.header, 12)}.")
    column = _class_column(sheet, key, column)
    classes: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for row in sheet.rows:
        if name := " ".join(row.text(column).split()):
            if not (label := row.text(key)):
                raise InputError(f"{path.name}, line {row.line} gives the class {name}, but no {key}.")
            if not image or column_key(key) in NSD_IMAGE_COLUMNS:
                if not (number := row.ordinal(key)):
                    raise row.refuse(key, "a number from 1")
                label = nsd_name(number) if image else str(number)
            name = spellings.setdefault(name.casefold(), name)
            if classes.setdefault(label, name) != name:
                raise InputError(f"{path.name}, line {row.line}: {key} {label} is both {classes[label]} and {name}.")
    if not classes:
        raise InputError(f"{path.name} gives no class.")
    return TrueClasses(classes, {}) if image else TrueClasses({}, {int(label): name for label, name in classes.items()})
