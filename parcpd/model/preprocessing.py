"""The centring and scaling that lie between the data and a model's factors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.partition import within
from parcpd.base.types import Array, Box, Shape, real_array


@dataclass(frozen=True)
class Preprocessing:
    """The factors describe (X - every offset) / every scale.

    Both are listed by mode, in the order in which they were found, and broadcast against X. The
    offset across a mode has length 1 there, and the scale of a mode's slices has it elsewhere.
    """

    offsets: dict[int, Array] = field(default_factory=dict)
    scales: dict[int, Array] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.offsets or self.scales)

    def apply(self, values: Array, box: Box, out: Array) -> None:
        """Write to `out` the preprocessed entries of `box`, given their raw `values`."""
        with np.errstate(over="ignore", invalid="ignore"):  # in entries that a mask hides
            for offset in self.offsets.values():
                values = np.subtract(values, within(offset, box), out=out)
            for scale in self.scales.values():
                values = np.multiply(values, 1 / within(scale, box), out=out)

    def undo(self, values: Array, box: Box) -> None:
        """Bring the entries of `box` back to the data's units, in place."""
        for scale in self.scales.values():
            values *= within(scale, box)
        for offset in self.offsets.values():
            values += within(offset, box)

    def undo_at(self, values: Array, indices: Array) -> None:
        """As `undo`, for the entries with those rows of indices."""
        for scale in self.scales.values():
            values *= scale[*np.minimum(indices, np.array(scale.shape) - 1).T]
        for offset in self.offsets.values():
            values += offset[*np.minimum(indices, np.array(offset.shape) - 1).T]

    def take(self, mode: int, indices: Sequence[int]) -> Preprocessing:
        """That of those slices of a mode."""
        return Preprocessing(
            {k: a if k == mode else a.take(indices, mode) for k, a in self.offsets.items()},
            {k: a.take(indices, mode) if k == mode else a for k, a in self.scales.items()},
        )

    def shared_along(self, mode: int) -> Preprocessing:
        """The parts that are the same for all slices of that mode, and so apply to new ones."""
        return Preprocessing(
            {k: offset for k, offset in self.offsets.items() if k == mode},
            {k: scale for k, scale in self.scales.items() if k != mode},
        )

    def arrays(self) -> dict[str, Array]:
        """By their names in a model file."""
        offsets = {f"offset_{mode}": offset for mode, offset in self.offsets.items()}
        return offsets | {f"scale_{mode}": scale for mode, scale in self.scales.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], shape: Shape) -> Preprocessing:
        """The inverse of `arrays`. They may have lost their axes of length 1, as MATLAB's do."""
        found = cls()
        for name, values in arrays.items():
            kind, _, number = name.partition("_")
            mode, is_offset = int(number), kind == "offset"
            sides = [1 if (k == mode) == is_offset else n for k, n in enumerate(shape)]
            array = real_array(name, values)
            if mode >= len(shape) or array.size != np.prod(sides):
                raise InputError(f"its {name} does not have the shape of its factors")
            (found.offsets if is_offset else found.scales)[mode] = array.reshape(sides)
        return found
