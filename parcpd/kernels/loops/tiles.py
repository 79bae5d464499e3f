"""What the two passes share. Each holds a tile of sums in vector registers."""

from __future__ import annotations

from collections.abc import Iterator

from parcpd.kernels.loops.jit import Int, Kernel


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
