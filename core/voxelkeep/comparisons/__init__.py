"""Comparisons of methods: their plan, their replays, and the summary and report of how each did."""
