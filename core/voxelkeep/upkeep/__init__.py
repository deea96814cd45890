"""Looks after a study: backups, pruning, erasing, and clearing up after work that was interrupted."""
