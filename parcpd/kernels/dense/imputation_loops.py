"""The compiled loops that meet a block's observed entries with a model's, y = left @ right."""

from __future__ import annotations

from collections.abc import Iterator

from parcpd.kernels.dense.model_loops import INTEGERS, halves_operands, rows_of_tiles
from parcpd.kernels.jit.builder import INT32, INT64, Int, Kernel, Value
from parcpd.kernels.jit.cpu import Cpu
from parcpd.kernels.jit.machine_code import compiled
from parcpd.kernels.jit.signature import Operand, Signature


def _signature(stored: str, out: Operand, arithmetic: str = "float64") -> Signature:
    """x is the whole block, flat. Row i of y lies in it from index starts[i] on."""
    arrays = {
        "x": Operand(stored, lambda n: (n.entries,)),
        **halves_operands(arithmetic),
        "missing_bits": Operand("uint8", lambda n: (n.entries // 8 + 8,)),
        "starts": Operand("int64", lambda n: (n.rows,)),
        "out": out,
    }
    return Signature(arrays, [*INTEGERS, "entries"], arithmetic)


def _imputation_signature(cpu: Cpu, stored: str, is_rough: bool) -> Signature:
    out = Operand("float32" if is_rough else stored, lambda n: (n.rows, n.columns), written=True)
    return _signature(stored, out, "float32" if is_rough else "float64")


def _residual_signature(cpu: Cpu, stored: str) -> Signature:
    return _signature(stored, Operand("float64", lambda n: (cpu.lanes("float64"),), written=True))


@compiled(_imputation_signature)
def imputation_kernel(k: Kernel, stored: str, is_rough: bool) -> None:
    """out = x where it is observed, and y where it is missing; in float32 if `is_rough`."""
    x, _, _, _, starts, out = k.arrays
    for row, vectors, mask in _observed_vectors(k):
        out_row = out + (row * k.integers[1] - k.load_index(starts + row))
        for place, missing, y in vectors:
            k.store(out_row + place, k.builder.select(missing, y, k.load(x + place, mask)), mask)


@compiled(_residual_signature)
def observed_residual_kernel(k: Kernel, stored: str) -> None:
    """Add the sum of (x - y)^2 over the observed entries, spread over a vector's lanes, to out."""
    x, out = k.arrays[0], k.arrays[-1]
    for _, vectors, mask in _observed_vectors(k):
        squares = k.accumulator()
        for place, missing, y in vectors:
            difference = k.builder.fsub(k.load(x + place, mask), y)
            difference = k.builder.select(missing, k.zero, difference)
            k.add_product(squares, difference, difference)
        k.store(out, k.builder.fadd(k.load(out), k.builder.load(squares)))


def _observed_vectors(k: Kernel) -> Iterator[tuple[Int, list[tuple[Int, Value, Value]], Value]]:
    """For a row of a register tile: each vector's index into x, its missing lanes, and y there."""
    bits, starts, builder = k.arrays[3], k.arrays[4], k.builder
    for row, places, entries, mask in rows_of_tiles(k, lambda row: k.load_index(starts + row)):
        address = builder.bitcast((bits + places[0] // 8).value, INT64.as_pointer())
        flags = builder.lshr(builder.load(address, align=1), (places[0] % 8).value)
        if len(places) * k.lanes <= 32 and k.dtype == "float32":  # as wide as an entry
            flags = builder.trunc(flags, INT32)
        repeated, top = k.repeat(flags, k.lanes), flags.type.width - 1
        vectors = []
        for number, (place, y) in enumerate(zip(places, entries, strict=True)):
            # Each lane's bit becomes its sign, which is what a blend reads.
            shifts = repeated.type([top - number * k.lanes - lane for lane in range(k.lanes)])
            missing = builder.icmp_signed("<", builder.shl(repeated, shifts), repeated.type(None))
            vectors.append((place, missing, y))
        yield row, vectors, mask
