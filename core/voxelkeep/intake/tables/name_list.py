"""A list of image names, one a line."""

from pathlib import Path

from voxelkeep.errors import InputError
from voxelkeep.intake.stimuli import nsd_name
from voxelkeep.intake.tables.columns import NSD_IMAGE_COLUMNS, landmarks
from voxelkeep.intake.tables.sheet import column_key, read_text


def read_name_list(path: Path) -> list[str]:
    lines = [line.strip().strip("\t,;").strip("\"' ") for line in read_text(path).splitlines()]
    names = [line for line in lines if line and not line.startswith("# ")]
    if names and (header := column_key(names[0])) in landmarks(()):
        are_ids = header in NSD_IMAGE_COLUMNS
        names = [nsd_name(int(name)) if are_ids and name.isdecimal() else name for name in names[1:]]
    if not names:
        raise InputError(f"{path.name} names no image.")
    return list(dict.fromkeys(names))
