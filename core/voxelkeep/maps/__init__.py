"""The noise ceiling, receptive fields and each voxel's contribution, as figures and as maps of the brain."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
