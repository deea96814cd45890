"""Galleries of images: indexing and searching them, and the classes and likeness of what is found."""
