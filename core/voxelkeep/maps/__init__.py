"""The noise ceiling and each voxel's contribution: as figures, on the brain, and as files."""
