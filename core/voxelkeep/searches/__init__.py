"""Indexes galleries of images, and searches them with brain responses. Start at `Search`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
