"""The pass that measures a model's error."""

from __future__ import annotations

from itertools import product

from parcpd.kernels.cpu import DEPTH, Cpu
from parcpd.kernels.loops.jit import Int, Kernel, Value
from parcpd.kernels.machine_code import compiled


@compiled
def residual_kernel(cpu: Cpu, source: str) -> Kernel:
    """out += the lanes of the sum of (x[i, q] - sum over r of left[i, r] * right[r, q])^2."""
    k = Kernel(cpu, "float64", [source, "float64", "float64", "float64"], 5)
    x, left, right, out = k.arrays
    rows, columns, rank, right_row, chunk = k.integers
    strip, height = DEPTH * k.lanes, cpu.tile_columns

    def tile(top: Int, q: Int, vectors: range, mask: Value) -> None:
        # Rows past the end repeat the last one, and are left out of the sum.
        lines = [(top + i).at_most(rows - 1) for i in range(height)]
        sums = [[k.accumulator() for _ in vectors] for _ in lines]
        for line, v in product(lines, vectors):
            k.prefetch(x + (line + height) * columns + q + v)
        with k.loop(0, rank) as r:
            weights = [k.broadcast(left + line * rank + r) for line in lines]
            for j, v in enumerate(vectors):
                entries = k.load(right + r * right_row + q + v, mask)
                for weight, totals in zip(weights, sums, strict=True):
                    k.add_product(totals[j], entries, weight)
        for i, (line, totals) in enumerate(zip(lines, sums, strict=True)):
            with k.builder.if_then(top + i < rows):
                squares = k.accumulator()
                for v, total in zip(vectors, totals, strict=True):
                    entries = k.load(x + line * columns + q + v, mask)
                    difference = k.builder.fsub(entries, k.builder.load(total))
                    k.add_product(squares, difference, difference)
                k.store(out, k.builder.fadd(k.load(out), k.builder.load(squares)))

    with k.loop(0, columns, chunk) as start, k.loop(0, rows, height) as top:
        stop = (start + chunk).at_most(columns)
        whole = stop - (stop - start) % strip
        with k.loop(start, whole, strip) as q:
            tile(top, q, range(0, strip, k.lanes), None)
        with k.loop(whole, stop, k.lanes) as q:
            tile(top, q, range(1), k.first_lanes(stop - q))
    return k
