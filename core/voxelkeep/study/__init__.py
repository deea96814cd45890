"""What a study holds and does: sessions, flags, updates, versions and decisions. `voxelkeep.Study` calls it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
