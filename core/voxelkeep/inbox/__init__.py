"""Takes sessions in as jobs: those that arrive in the inbox, and those that the window hands over."""
