"""Images become targets."""
