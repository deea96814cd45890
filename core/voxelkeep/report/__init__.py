"""Reports on a session, a subject or the whole study, as HTML or PDF."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
