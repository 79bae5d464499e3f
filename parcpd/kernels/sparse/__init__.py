"""Passes over a list of entries."""

LOOKAHEAD = 24  # entries, whose rows are fetched early; lists of indices have so many spare
