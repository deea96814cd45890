"""Voxelkeep's engine: a library on arrays, and `Study`, the application above it."""

import lazy_loader

# Every package lists its public names in `__init__.pyi`, and imports each at its first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
