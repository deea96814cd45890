"""Processes on this computer."""

import psutil


def is_running(process_id: int) -> bool:
    """Says whether a process is there. Another user's counts, and one that has ended but is not reaped does not."""
    try:
        return psutil.Process(process_id).status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.AccessDenied)
