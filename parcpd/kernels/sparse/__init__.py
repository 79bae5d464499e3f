"""Passes over a list of entries."""

BATCH = 64  # entries, whose products wait in the level-1 cache while a row's system is summed


def systems_room(rank: int) -> int:
    """The numbers in two batches and one system, with rows padded to the widest vectors."""
    return (2 * BATCH + rank + 8) * (rank + 8)
