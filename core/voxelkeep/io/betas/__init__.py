"""Readers of single-trial betas. Each offers the ways in which a file could be read."""
