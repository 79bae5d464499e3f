"""Tensors of which only the listed entries are held."""
