"""The window and the command line: two thin clients of Study."""
