"""The queue of long work, and where its tasks run: here, on several GPUs or on Slurm."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
