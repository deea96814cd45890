"""Quality control on arrays: scan quality, the signal test, and misaligned trial tables.

Every check returns data. What it finds wrong is a `Problem`, which a study words in `study/flag_messages.py`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
