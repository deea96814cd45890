"""Runs tasks here, on several GPUs or on Slurm, and gathers what they need from the database."""
