"""One set of facts and figures, rendered as a report."""
