"""Passes over a list of entries."""
