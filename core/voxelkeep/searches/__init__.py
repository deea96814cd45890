"""Indexes galleries of images, and searches them with brain responses. Start at `Search`.

requests     what can be asked for
galleries    indexing a gallery, and its files
search_job   the job that runs a search, with trials, retrieving and scoring as its stages
results      what a search found, and its tables
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
