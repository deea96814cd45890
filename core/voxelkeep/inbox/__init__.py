"""Imports sessions as jobs: from the inbox, from the window, or from a whole dataset."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
