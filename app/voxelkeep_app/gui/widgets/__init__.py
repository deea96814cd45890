"""Parts that several panels and dialogs use."""
