"""The loop that forms a Khatri-Rao product in the order in which a pass reads it."""

from __future__ import annotations

from parcpd.base.arithmetic import ceil_div
from parcpd.kernels.jit.builder import Kernel
from parcpd.kernels.jit.cpu import Cpu
from parcpd.kernels.jit.machine_code import compiled
from parcpd.kernels.jit.signature import Operand, Signature


def _signature(cpu: Cpu, dtype: str, group: int) -> Signature:
    arrays = {
        "left": Operand(dtype, lambda n: (ceil_div(n.pages * n.columns, n.right_rows), n.rank)),
        "right": Operand(dtype, lambda n: (n.right_rows, n.rank)),
        "table": Operand("int64", lambda n: (n.vectors, 4)),
        "out": Operand(
            dtype,
            lambda n: (1, n.pages * ceil_div(n.columns, group) * n.vectors * cpu.lanes(dtype)),
            written=True,
        ),
    }
    return Signature(arrays, ["pages", "columns", "right_rows", "rank", "vectors"], dtype)


@compiled(_signature)
def packing_kernel(k: Kernel, dtype: str, group: int) -> None:
    """The product of `left` and `right` has `pages` times `columns` rows.

    Each `group` of a page's rows gives one vector for each row of `table`, a `Panel.vectors`.
    """
    left, right, table, out = k.arrays
    pages, columns, right_rows, rank, vectors = k.integers
    groups = (columns + (group - 1)) // group
    with k.loop(0, pages) as p, k.loop(0, groups) as g:
        rows = [p * columns + g * group + i for i in range(group)]
        pairs = [(left + row // right_rows * rank, right + row % right_rows * rank) for row in rows]
        with k.loop(0, vectors) as v:
            r, ranks, tile_start, width = (k.load_index(table + v * 4 + i) for i in range(4))
            masks = [
                k.first_lanes(k.choose(g * group + i < columns, ranks, 0), k.lanes // group)
                for i in range(group)
            ]
            products = [
                k.builder.fmul(k.load(a + r, mask), k.load(b + r, mask))
                for (a, b), mask in zip(pairs, masks, strict=True)
            ]
            place = tile_start * pages * groups + (p * groups + g) * width + (v - tile_start)
            k.store(out + place * k.lanes, k.zipped(*products) if group > 1 else products[0])
