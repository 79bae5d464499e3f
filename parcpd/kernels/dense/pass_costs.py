"""The seconds that one pass over a block should take, from its bytes and its arithmetic.

The speeds are nominal and nothing is timed, so the same problem always gets the same plan. They are
those of a core with AVX-512. scripts/experiments/pass_costs.py derives them on any machine.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from parcpd.base.arithmetic import ceil_div
from parcpd.kernels.dense import tiling
from parcpd.kernels.jit.cpu import DEPTH, LINE_BYTES

type View = tuple[int, int, int]  # pages, length and columns

GPU_BYTES_PER_SECOND, GPU_FLOPS = 3e12, 55e12  # an H100's; only their ratio decides a plan
TILE_ROWS = 8  # of the outer pass, to which a length is rounded up
OVERLAP = 6  # a norm that is a smooth maximum, as equal reading and arithmetic overlap imperfectly


@dataclass(frozen=True)
class PassCosts:
    seconds_per_byte: float = 1 / 32e9
    seconds_per_product: float = 1 / 8e9  # one fused multiply-add on a cache line of numbers

    # BLAS packs the block, multiplies and writes the result, one after another.
    blas_reads: float = 2.2  # of the block, in packing it
    blas_products: float = 1.1  # their time, over a kernel's
    blas_writes: float = 2  # of the result
    blas_row_columns: float = 4  # that the start of each row is worth
    blas_page_seconds: float = 2.5e-7

    # The outer kernel.
    outer_least_vectors: float = 1.15  # for each entry; with fewer, the loads are the limit
    outer_row_columns: float = 2  # that the start of each row is worth
    outer_store_columns: float = 8  # that storing a tile's sums is worth
    outer_paged_reads: float = 1.05  # of the block, where its rows are on several pages
    outer_row_bytes: float = 80  # read in vain at the end of each such row

    # The middle kernel.
    middle_band_rows: float = 4  # that loading and storing a band's sums is worth
    middle_reads: float = 1.1  # of the block, in whole rows
    middle_chunked_reads: float = 1.25
    middle_row_bytes: float = 20  # read in vain at the end of each row

    def on_blas(self, view: View, keeps_middle: bool, itemsize: int, rank: int) -> float:
        pages, length, columns = view
        if keeps_middle and pages > 1:  # not one matrix product
            return math.inf
        size = math.prod(view) * itemsize
        packing = (self.blas_reads if rank > 1 else 1) * size * self.seconds_per_byte
        products = self.blas_products * size / LINE_BYTES * rank * self.seconds_per_product
        written = self.blas_writes * size * rank / (columns if keeps_middle else length)
        return (
            (1 + self.blas_row_columns / columns) * (packing + products)
            + written * self.seconds_per_byte
            + pages * self.blas_page_seconds
        )

    def on_kernel(self, view: View, keeps_middle: bool, itemsize: int, rank: int) -> float:
        """A kernel reads while it multiplies, so its time is near the greater of the two."""
        reads, products = (self._outer if keeps_middle else self._middle)(view, itemsize, rank)
        reading = math.prod(view) * itemsize * reads * self.seconds_per_byte
        multiplying = products * self.seconds_per_product
        return (reading**OVERLAP + multiplying**OVERLAP) ** (1 / OVERLAP)

    def _outer(self, view: View, itemsize: int, rank: int) -> tuple[float, float]:
        """The times that the block is read, and the products."""
        (pages, length, columns), lanes = view, LINE_BYTES // itemsize
        band, chunk, *_ = tiling.outer_patch(pages, columns, itemsize, rank)
        stores = ceil_div(pages, band) * ceil_div(columns, chunk)
        group = tiling.best_group(rank, lanes)
        vectors = max(
            self.outer_least_vectors / group, tiling.vectors_per_entry(rank, lanes, group)
        )
        along = (
            pages * (columns + self.outer_row_columns) + self.outer_store_columns * group * stores
        )
        paged = self.outer_paged_reads + self.outer_row_bytes / (columns * itemsize)
        reads = (1 if pages == 1 else paged) + stores * rank / (pages * columns)
        return reads, ceil_div(length, TILE_ROWS) * TILE_ROWS * vectors * along

    def _middle(self, view: View, itemsize: int, rank: int) -> tuple[float, float]:
        (pages, length, columns), lanes = view, LINE_BYTES // itemsize
        row_bytes = columns * itemsize
        band, chunk, *_ = tiling.middle_patch(length, columns, row_bytes, itemsize, rank)
        vectors = ceil_div(columns, DEPTH // 2 * lanes) * DEPTH // 2
        rows = length + self.middle_band_rows * ceil_div(length, band)
        reads = self.middle_reads if chunk == columns else self.middle_chunked_reads
        return (
            reads + self.middle_row_bytes / row_bytes + rank / length,
            pages * rows * vectors * rank,
        )


COSTS = PassCosts()


def gpu_seconds(view: View, keeps_middle: bool, itemsize: int, rank: int, work_bytes: int) -> float:
    """The weights and the partial result are each written once and read about twice."""
    entries = math.prod(view)
    crossings = 4 if keeps_middle and view[0] > 1 else 1  # pages are first copied into one matrix
    reading = crossings * entries * itemsize / GPU_BYTES_PER_SECOND
    return max(reading, 2 * entries * rank / GPU_FLOPS) + 3 * work_bytes / GPU_BYTES_PER_SECOND
