"""Passes over a dense block on an NVIDIA GPU, through CuPy."""
