"""Checks that are too long or too large for the tests. Run each with `make check-NAME`."""
