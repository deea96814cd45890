"""A subject's models: updates, versions, curves, retrieval and inspection."""
