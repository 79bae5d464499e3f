"""The loop over register tiles, the blocks of sums that a pass holds in vector registers."""

from __future__ import annotations

from collections.abc import Iterator

from parcpd.kernels.jit.builder import Int, Kernel


def total_columns(width: int, wide: int, tiles: int) -> int:
    """The columns that `column_tiles` covers."""
    return wide * width + (tiles - wide) * (width - 1)


def column_tiles(
    k: Kernel, width: int, wide: Int, tiles: Int, first: int = 0
) -> Iterator[tuple[Int, Int, int]]:
    """Emit loops over `tiles` tiles: `wide` of `width` columns, and the rest of one column fewer.

    Yields the tile's number, its first column and its width.
    """
    with k.loop(first, wide) as tile:
        yield tile, tile * width, width
    if width > 1:
        with k.loop(wide, tiles) as tile:
            yield tile, wide + tile * (width - 1), width - 1
