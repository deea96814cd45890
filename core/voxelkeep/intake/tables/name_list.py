"""A list of image names, one a line."""

from pathlib import Path

from voxelkeep.errors import InputError
from voxelkeep.intake.stimuli import nsd_name
from voxelkeep.intake.tables.columns import NSD_IMAGE_COLUMNS, landmarks
from voxelkeep.intake.tables.formats import read_text
from voxelkeep.intake.tables.sheet import column_key


def read_name_list(path: Path) -> list[str]:
    """Reads the names, each once, without comments or a header. Under NSD's header, numbers are NSD's ids."""
    lines = [line.strip().strip("\t,;").strip("\"' ") for line in read_text(path).splitlines()]
    names = [line for line in lines if line and not line.startswith("# ")]

    header = column_key(names[0]) if names else ""
    if header in landmarks(()):
        names = names[1:]
    if header in NSD_IMAGE_COLUMNS:
        names = [nsd_name(int(name) + 1 - NSD_IMAGE_COLUMNS[header]) if name.isdecimal() else name for name in names]

    if not names:
        raise InputError(f"{path.name} names no image.")
    return list(dict.fromkeys(names))
