"""The compiled loop that fills gaps."""

from __future__ import annotations

from parcpd.kernels.cpu import Cpu
from parcpd.kernels.loops.jit import Kernel
from parcpd.kernels.machine_code import compiled

GAPS_AHEAD = 24


@compiled
def gap_kernel(cpu: Cpu, stored: str) -> Kernel:
    """The loop of `fill_gaps`."""
    k = Kernel(cpu, "float64", [stored, "int64", "float64", "float64", "float64"], 3)
    x, positions, left, right, sums = k.arrays
    count, columns, rank = k.integers
    scale, totals = k.load_one(sums + 2), [k.accumulator(), k.accumulator()]
    with k.loop(0, count) as gap:
        k.prefetch(x + k.load_index(positions + (gap + GAPS_AHEAD).at_most(count - 1)))
        position, products = k.load_index(positions + gap), k.accumulator()
        row, column = left + position // columns * rank, right + position % columns * rank
        with k.loop(0, rank, k.lanes) as r:
            mask = k.first_lanes(rank - r)
            k.add_product(products, k.load(row + r, mask), k.load(column + r, mask))
        value = k.lane_sum(k.builder.load(products))
        change = k.builder.fsub(value, k.load_one(x + position))
        for total, term in zip(totals, (value, change), strict=True):
            scaled = k.repeat(k.builder.fmul(term, scale), k.lanes)
            k.add_product(total, scaled, scaled)
        k.store_one(x + position, value)
    for index, total in enumerate(totals):
        k.store_one(sums + index, k.first_lane(k.builder.load(total)))
    return k
