"""The queue of long work, and where its tasks run: here, on several GPUs or on Slurm.

`client.py` queues and follows jobs, `queue.py` keeps their table, and `scheduling.py` chooses which one runs next.
A running job has a `Lease` and a `JobContext`. `dispatch.py` runs its tasks, in the worker or through `node.py`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
