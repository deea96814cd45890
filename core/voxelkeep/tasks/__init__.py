"""Model work as functions from files to files. A task needs no database, so it can run on a Slurm node."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
