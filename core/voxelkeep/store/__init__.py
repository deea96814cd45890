"""The study on disk: SQLite, and files that are written once."""
