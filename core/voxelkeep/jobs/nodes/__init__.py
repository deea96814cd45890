"""Runs tasks outside the worker, on other GPUs or on Slurm. A node reads and writes files only."""
