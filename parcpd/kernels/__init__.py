"""Arithmetic on one process's block. Nothing here knows about MPI."""
