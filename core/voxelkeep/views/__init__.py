"""Read-only answers about a study, as plain data."""
