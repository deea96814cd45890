"""Losses, the training loop and the linear decoder. Tensors in, tensors out."""
