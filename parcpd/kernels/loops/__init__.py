"""Compiled loops, and the words that they are written in. Importing one imports LLVM."""
