"""Files of a lab become a checked session."""
