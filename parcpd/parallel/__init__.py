"""Processes, their grid and their threads. The only package that imports mpi4py."""
