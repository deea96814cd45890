"""Quality control on arrays: scan quality, the signal test, and misaligned trial tables."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
