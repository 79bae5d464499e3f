"""Tensors that stay in their files, and are read again in each pass."""
