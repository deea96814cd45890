"""Retrieval, forgetting and scan quality. Arrays in, figures out."""
