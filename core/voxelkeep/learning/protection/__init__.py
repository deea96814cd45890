"""Ways not to forget, one a file."""
