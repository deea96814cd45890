"""What an operator decides and corrects, with who, when and why, and how it is undone."""
