"""Voxelkeep's engine. `Study` is its one door."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from voxelkeep.study import Study

__all__ = ["Study"]


def __getattr__(name: str) -> object:
    # On demand, so that `voxelkeep.learning` also imports on a host without the database's libraries.
    if name == "Study":
        from voxelkeep.study import Study

        return Study
    raise AttributeError(name)
