"""The compiled loops of a counting sort. Each key is trusted to be less than `length`."""

from __future__ import annotations

from parcpd.kernels.jit.builder import Int, Kernel, Pointer
from parcpd.kernels.jit.cpu import Cpu
from parcpd.kernels.jit.machine_code import compiled
from parcpd.kernels.jit.signature import Operand, Signature

LOOKAHEAD = 16  # entries


def _signature(cpu: Cpu, key_type: str, column_types: tuple[str, ...] = ()) -> Signature:
    arrays = {
        "keys": Operand(key_type, lambda n: (n.count,)),
        "tally": Operand("int64", lambda n: (n.length,), written=True),
    }
    for j, dtype in enumerate(column_types):
        arrays[f"column_{j}"] = Operand(dtype, lambda n: (n.count,))
        arrays[f"sorted_{j}"] = Operand(dtype, lambda n: (n.count,), written=True)
    return Signature(arrays, ["count", "length"])


@compiled(_signature)
def counting_kernel(k: Kernel, key_type: str) -> None:
    """tally[key] += 1, for each key."""
    with k.loop(0, k.integers[0]) as entry:
        k.prefetch(_tally_of(k, entry, LOOKAHEAD))
        _advance(k, _tally_of(k, entry))


@compiled(_signature)
def dealing_kernel(k: Kernel, key_type: str, column_types: tuple[str, ...]) -> None:
    """Each entry goes to the next place for its key, which the tally holds."""
    columns, targets = k.arrays[2::2], k.arrays[3::2]
    with k.loop(0, k.integers[0]) as entry:
        k.prefetch(_tally_of(k, entry, 2 * LOOKAHEAD))
        soon, place = k.load_index(_tally_of(k, entry, LOOKAHEAD)), _advance(k, _tally_of(k, entry))
        for column, target in zip(columns, targets, strict=True):
            k.prefetch(target + soon)
            k.builder.store(k.builder.load((column + entry).value), (target + place).value)


def _tally_of(k: Kernel, entry: Int, ahead: int = 0) -> Pointer:
    entry = (entry + ahead).at_most(k.integers[0] - 1) if ahead else entry
    return k.arrays[1] + k.load_index(k.arrays[0] + entry)


def _advance(k: Kernel, counter: Pointer) -> Int:
    """Add 1 to it, and give what it held."""
    value = k.load_index(counter)
    k.builder.store((value + 1).value, counter.value)
    return value
