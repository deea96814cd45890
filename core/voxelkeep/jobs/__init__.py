"""The queue of long work, and the worker that runs it."""
