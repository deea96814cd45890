"""Reads a lab's files: betas, time series, trial tables, masks and stimuli. Start at `read_session`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
