"""Finds the picture that each of a table's labels means."""

from collections.abc import Iterable

from voxelkeep.errors import InputError
from voxelkeep.intake.files import some
from voxelkeep.intake.stimuli import Stimuli

_SAY_WHERE_IDS_START = "Say whether the ids count from 0 or from 1 (--ids-from)."


def label_of_id(label: str, ids_from: int, stimuli: Stimuli) -> str:
    """Turns an id, which counts from `ids_from`, into a label by which the stimuli know its picture."""
    if not label.isdecimal() or int(label) < ids_from:
        raise InputError(f"The table's ids were said to count from {ids_from}, but one of them is '{label}'.")
    return stimuli.label_at(int(label) - ids_from)


def _refuse_neighbouring_ids(names: dict[str, str | None], stimuli: Stimuli) -> None:
    """Refuses ids that run off one end of the numbered files by one. Each of them would fetch its neighbour."""
    missing = [int(label) for label, name in names.items() if name is None]
    if missing == [0] and stimuli.find("1"):
        raise InputError(f"The table has the id 0, but the pictures are numbered from 1. {_SAY_WHERE_IDS_START}")
    ids = [int(label) for label in names]
    if missing == [max(ids)] and min(ids) > 0 and stimuli.find("0") and stimuli.find(str(max(ids) - 1)):
        raise InputError(
            f"The table's ids go up to {max(ids)}, but the pictures are numbered from 0 to {max(ids) - 1}. "
            f"{_SAY_WHERE_IDS_START}"
        )


def find_pictures(labels: Iterable[str], stimuli: Stimuli, are_ids_settled: bool) -> dict[str, str | None]:
    """Gives each label's picture by its name, or None where there is none."""
    names = {label: stimuli.find(label) for label in dict.fromkeys(labels) if label}
    if not are_ids_settled and all(label.isdecimal() for label in names):
        _refuse_neighbouring_ids(names, stimuli)
    return names


def refuse_missing(names: dict[str, str | None], stimuli: Stimuli, may_skip: bool) -> None:
    """Refuses labels without a picture. Some may lack one with `may_skip`, but never all."""
    missing = [label for label, name in names.items() if name is None]
    has_any = len(missing) < len(names)
    if not missing or (may_skip and has_any):
        return
    message = (
        f"{len(missing):,} of the table's {len(names):,} images are not in {stimuli.path}: {some(missing)}. "
        f"It holds {len(stimuli.names):,} images, such as {some(stimuli.names[:2]) or 'none'}."
    )
    if has_any:
        message += " Add them, or skip their trials (--skip-missing-images)."
    elif all(label.isdecimal() for label in missing):
        message += f" Numbers may be places among the pictures, in the order of their names. {_SAY_WHERE_IDS_START}"
    raise InputError(message)
