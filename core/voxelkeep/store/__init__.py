"""The study on disk: its SQLite tables, their migrations, and files that are written once."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
