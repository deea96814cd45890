"""Measurements, not tests: `python -m tests.benchmarks [NAME...]` prints them."""
