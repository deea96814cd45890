"""`Study.maps`. Each method imports its own work, so that the window opens without nibabel and matplotlib."""

from __future__ import annotations

from pathlib import Path

from pydantic import InstanceOf

from voxelkeep import maps
from voxelkeep.arguments import Number, PathLike, PathsLike, as_paths, checks_arguments
from voxelkeep.jobs.client import Jobs
from voxelkeep.maps.slices import MapStyle
from voxelkeep.store.database import Store
from voxelkeep.store.outputs import Output


@checks_arguments
class Maps:
    """A study's noise ceilings and brain maps."""

    def __init__(self, store: Store, jobs: Jobs) -> None:
        self._store = store
        self._jobs = jobs

    def try_measure(
        self, subject: str, model: str | None = None, version: Number | None = None
    ) -> maps.BrainMaps | int:
        """Returns the figures and maps if they are cached, or else the id of the job that is measuring them.

        `subject`, `model` and `version` are as in `measure`.
        """
        from voxelkeep.maps.voxel_maps import maps_or_job

        return maps_or_job(self._store, self._jobs, subject, model, version)

    def measure(self, subject: str, model: str | None = None, version: Number | None = None) -> maps.BrainMaps:
        """Returns the noise ceiling of `subject` and what a model explains of it, as figures and as maps of voxels.

        Without a `model` it takes the headline model, and without a `version` the active one. Until a model has
        been trained, there is only the ceiling.
        """
        return self._jobs.obtain(lambda: self.try_measure(subject, model, version))

    def ceiling(self, subject: str, model: str | None = None, version: Number | None = None) -> maps.Ceiling:
        """Returns the figures alone: of `subject`, each region and each session.

        `model` and `version` are as in `measure`.
        """
        return self.measure(subject, model, version).figures

    def set_anatomy(self, subject: str, files: PathsLike) -> None:
        """Remembers what the maps of `subject` are drawn over.

        `files` is a volume in the betas' space, or a surface for each hemisphere. None forgets it.
        """
        from voxelkeep.maps.brain import set_files

        set_files(self._store, subject, "anatomy", as_paths(files))

    def set_atlas(self, subject: str, files: PathsLike) -> None:
        """Remembers the regions of `subject`. `files` is an atlas, or one for each hemisphere. None forgets it."""
        from voxelkeep.maps.brain import set_files

        set_files(self._store, subject, "atlas", as_paths(files))

    @staticmethod
    def draw(measured: InstanceOf[maps.BrainMaps], name: str = "ceiling", style: MapStyle | None = None) -> bytes:
        """Returns a PNG of the map `name` of `measured`, in the size and colours of `style`."""
        from voxelkeep.maps.drawing import draw_png

        return draw_png(measured.named(name), measured.brain, style or MapStyle())

    def export(
        self, measured: InstanceOf[maps.BrainMaps], out: PathLike, name: str = "ceiling", overwrite: bool = False
    ) -> list[Path]:
        """Writes the map `name` of `measured`, and returns the files written.

        The ending of `out` decides: that of the subject's own files, .npy, .png, or .csv for the tables.
        `overwrite` also replaces a file that the study did not write, or that has been edited.
        """
        from voxelkeep.maps.exports import export_map

        output = Output(self._store, "model", [measured.brain.participant], overwrite)
        return export_map(measured, name, Path(out), output)
