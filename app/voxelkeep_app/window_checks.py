"""Checks whether the window can open. Qt aborts the process if it lacks a library, so these checks come first."""

from __future__ import annotations

import os
import sys

from voxelkeep import maintenance
from voxelkeep.errors import VoxelkeepError
from voxelkeep_app.system_libraries import ALWAYS, FOR_X11, missing_packages


def has_display() -> bool:
    """Checks that Qt has a display to draw on. Only Linux is checked."""
    if sys.platform != "linux":
        return True
    return any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))


def _install_advice() -> str:
    """Returns the advice on installing the libraries that Qt lacks, or "" if none is missing."""
    default_platform = "wayland" if "WAYLAND_DISPLAY" in os.environ else "xcb"
    uses_x11 = os.environ.get("QT_QPA_PLATFORM", default_platform) == "xcb"
    missing = missing_packages((ALWAYS | FOR_X11) if uses_x11 else ALWAYS)
    return f"On Debian or Ubuntu: sudo apt-get install {' '.join(missing)}" if missing else ""


def require_window() -> None:
    """Raises an error that says what to do if Qt could not start here."""
    if not has_display():
        message = (
            "There is no display, so the window cannot open. You can use the command line instead: voxelkeep --help"
        )
        raise VoxelkeepError("no_display", message)
    if fix := _install_advice():
        raise VoxelkeepError("missing_libraries", f"The window needs system libraries that this computer lacks. {fix}")


def window_finding() -> maintenance.Diagnosis:
    """Checks whether the window can open, for `voxelkeep doctor`."""
    if fix := _install_advice():
        return maintenance.Diagnosis("Window", "Qt lacks system libraries.", fix, is_problem=True)
    if not has_display():
        fix = "Use the command line, a remote desktop, or ssh -X."
        return maintenance.Diagnosis("Window", "There is no display.", fix)
    return maintenance.Diagnosis("Window", "There is a display, and Qt has its system libraries.")
