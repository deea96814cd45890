"""Compares methods by replaying a subject's sessions. Start at `Comparison`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
