"""Models that tell which image a brain response belongs to. Start at `EncodingModel` and `ContinualNetwork`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
