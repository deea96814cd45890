"""The tabs of the window, one a file."""
