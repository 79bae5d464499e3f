"""Compiled loops that NumPy cannot vectorise."""

from __future__ import annotations

from parcpd.kernels.cpu import Cpu
from parcpd.kernels.jit import Int, Kernel, Pointer, Value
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


@compiled
def descent_kernel(cpu: Cpu, system_per_row: bool) -> Kernel:
    """The loop of `descend`. Each vector lane takes one row, so rows run fastest."""
    k = Kernel(cpu, "float64", ["float64"] * 4, 3)
    z, step, m, a = k.arrays
    rows, rank, rounds = k.integers
    with k.loop(0, rows, k.lanes) as i:
        mask = k.first_lanes(rows - i)

        def of_system(array: Pointer, index: Int) -> Value:
            if system_per_row:
                return k.load(array + index * rows + i, mask)
            return k.broadcast(array + index)

        with k.loop(0, rounds), k.loop(0, rank) as r:
            total, place = k.accumulator(), a + r * rows + i
            with k.loop(0, rank) as s:
                k.add_product(total, of_system(z, r * rank + s), k.load(a + s * rows + i, mask))
            slope = k.builder.fsub(k.builder.load(total), k.load(m + r * rows + i, mask))
            new = k.builder.fsub(k.load(place, mask), k.builder.fmul(slope, of_system(step, r)))
            k.store(
                place, k.builder.select(k.builder.fcmp_ordered(">", new, k.zero), new, k.zero), mask
            )
    return k
