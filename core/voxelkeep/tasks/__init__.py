"""Model work as functions from files to files, with no database."""
