"""Some slices of a distributed tensor, spread evenly over the same grid."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from itertools import product
from typing import Any

import numpy as np

from parcpd.base.devices import on_gpu, require_cpu
from parcpd.base.errors import InputError
from parcpd.base.partition import share
from parcpd.base.types import Array, Shape
from parcpd.kernels.buffers import aligned_empty
from parcpd.model.axis import Axis, mode_name, mode_number
from parcpd.parallel.grid import Grid
from parcpd.parallel.memory import INTERPRETER_BYTES, require_memory

RUN_ENTRIES = 1 << 21  # that are copied or sent at once, unless one slice has more


def taken(layout: Grid, block: Array, mode: int, indices: Sequence[int]) -> tuple[Grid, Array]:
    """Collective: the grid and this process's block of those slices, whose indices rise."""
    require_cpu("gpu" if on_gpu(block) else "cpu", "splitting or leaving slices out")
    shape, fiber = layout.shape, layout.fibers[mode]
    size = block.nbytes * (1 + len(indices) / shape[mode]) + INTERPRETER_BYTES
    require_memory(layout.group, size, "copying part of the tensor")
    result = Grid(layout.group, (*shape[:mode], len(indices), *shape[mode + 1 :]), layout.dims)
    result.chosen = layout.chosen
    out = aligned_empty(result.block_shape, block.dtype, block.flags.fnc)
    source, target = np.moveaxis(block, mode, 0), np.moveaxis(out, mode, 0)
    step = max(1, RUN_ENTRIES // max(1, int(np.prod(source.shape[1:]))))
    # Every process takes the pairs in the same order, so none waits for one that waits for it.
    for sender, receiver in product(range(fiber.size), repeat=2):
        if fiber.index not in (sender, receiver):
            continue
        wanted = np.array(indices[share(len(indices), fiber.size, receiver)], int)
        held = share(shape[mode], fiber.size, sender)
        first, last = np.searchsorted(wanted, [held.start, held.stop]).tolist()
        for start in range(first, last, step):
            run = slice(start, min(start + step, last))
            if fiber.index != sender:
                fiber.receive(target[run], sender)
            elif sender == receiver:
                target[run] = source[wanted[run] - held.start]
            else:
                fiber.send(source[wanted[run] - held.start], receiver)
    return result, out


def excluded_indices(axes: Sequence[Axis], shape: Shape, names: Any) -> dict[int, set[int]]:
    """By mode. `names` maps modes to their labels, or lists labels that are each in one mode."""
    if isinstance(names, Mapping):
        pairs = [(mode_number(axes, k, "exclude"), n) for k in names for n in _listed(names[k])]
    else:
        pairs = [(_mode_with(axes, name), name) for name in _listed(names)]
    found: dict[int, set[int]] = {}
    for mode, name in pairs:
        indices = axes[mode].indices_of(name, shape[mode])
        if not indices:
            raise InputError(f"{mode_name(axes, mode)} has no {name!r}{_hint(name, [axes[mode]])}")
        found.setdefault(mode, set()).update(indices)
        if len(found[mode]) == shape[mode]:
            raise InputError(f"that would leave out all of {mode_name(axes, mode)}")
    return found


def _listed(names: Any) -> list[Any]:
    is_several = isinstance(names, Iterable) and not isinstance(names, str)
    return [
        getattr(name, "item", lambda n=name: n)() for name in (names if is_several else [names])
    ]


def _mode_with(axes: Sequence[Axis], name: Any) -> int:
    modes = [mode for mode, axis in enumerate(axes) if str(name) in (axis.labels or ())]
    if len(modes) != 1:
        fault = f"no mode has the label {name!r}" if not modes else f"several modes have {name!r}"
        hint = "" if modes else _hint(name, axes)
        raise InputError(
            fault + (hint or "; name the mode, as in {mode: [...]} or --exclude MODE=...")
        )
    return modes[0]


def _hint(name: Any, axes: Sequence[Axis]) -> str:
    close = get_close_matches(str(name), [label for a in axes for label in a.labels or ()], 1)
    return f"; did you mean {close[0]!r}?" if close else ""
