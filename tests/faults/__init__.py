"""Interrupts real work at every step that writes: `python -m tests.faults`."""
