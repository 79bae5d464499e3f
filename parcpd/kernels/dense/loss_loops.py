"""The compiled loops that make a tile's model, y = left @ right, and its loss, in registers."""

from __future__ import annotations

from collections.abc import Iterator

from parcpd.kernels.dense.model_loops import INTEGERS, halves_operands, rows_of_tiles
from parcpd.kernels.entry_losses import LOSSES
from parcpd.kernels.jit.builder import Int, Kernel, Value
from parcpd.kernels.jit.cpu import Cpu
from parcpd.kernels.jit.machine_code import compiled
from parcpd.kernels.jit.signature import Extents, Operand, Signature
from parcpd.kernels.jit.vector_maths import Vector, VectorMaths


def _signature(stored: str, outputs: Extents) -> Signature:
    """`numbers` are the factor that brings x to y's scale, and the loss's threshold."""
    arrays = {
        "x": Operand(stored, lambda n: (n.rows, n.columns)),
        **halves_operands(),
        "weights": Operand("float64", lambda n: (n.rows, n.columns)),
        "numbers": Operand("float64", lambda n: (2,)),
        "first": Operand("float64", outputs, written=True),
        "second": Operand("float64", outputs, written=True),
    }
    return Signature(arrays, INTEGERS)


@compiled(lambda cpu, name, stored, weighted: _signature(stored, lambda n: (n.rows, n.columns)))
def slopes_kernel(k: Kernel, name: str, stored: str, weighted: bool) -> None:
    """Write each entry's weighted derivative to `first`, and its curvature to `second`."""
    maths = VectorMaths(k)
    threshold = maths.of(k.broadcast(k.arrays[4] + 1))
    for place, mask, x, y, weight in _entries(k, maths, weighted):
        for out, value in zip(
            k.arrays[5:], LOSSES[name]().slopes(x, y, threshold, maths), strict=True
        ):
            k.store(out + place, (value * weight if weighted else value).value, mask)


def _totals_signature(cpu: Cpu, name: str, stored: str, weighted: bool) -> Signature:
    return _signature(stored, lambda n: (cpu.lanes("float64"),))


@compiled(_totals_signature)
def totals_kernel(k: Kernel, name: str, stored: str, weighted: bool) -> None:
    """Sum the weighted excess in the lanes of `first`, and the squared residual in `second`'s."""
    maths, loss, sums = VectorMaths(k), LOSSES[name](), [k.accumulator(), k.accumulator()]
    threshold = maths.of(k.broadcast(k.arrays[4] + 1))
    for _, mask, x, y, weight in _entries(k, maths, weighted):
        excess, residual = loss.excess(x, y, threshold, maths), x - loss.mean(y, maths)
        if weighted:  # lanes past a row's end have no weight
            excess, residual = excess * weight, maths.where(weight > 0, residual, 0)
        elif mask is not None:
            excess, residual = maths.where(mask, excess, 0), maths.where(mask, residual, 0)
        for total, value in zip(sums, (excess, residual * residual), strict=True):
            k.builder.store((maths.of(k.builder.load(total)) + value).value, total)
    for out, total in zip(k.arrays[5:], sums, strict=True):
        k.store(out, k.builder.load(total))


def _entries(
    k: Kernel, maths: VectorMaths, weighted: bool
) -> Iterator[tuple[Int, Value, Vector, Vector, Vector]]:
    """For each vector: its index, its lanes' mask, and x, y and any weights there."""
    x, _, _, weights, numbers = k.arrays[:5]
    scale = maths.of(k.broadcast(numbers))
    for _, places, entries, mask in rows_of_tiles(k, lambda row: row * k.integers[1]):
        for place, y in zip(places, entries, strict=True):
            weight = maths.of(k.load(weights + place, mask) if weighted else k.zero)
            yield place, mask, maths.of(k.load(x + place, mask)) * scale, maths.of(y), weight
