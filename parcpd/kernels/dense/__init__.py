"""Passes over a dense block. Importing one of the `_loops` modules imports LLVM."""
