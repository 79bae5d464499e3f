"""What a kernel declares about its arguments, and the check of each call against it.

Machine code receives bare addresses, so an array of the wrong type or size would be a memory
fault. A signature needs no llvmlite, so it also guards code that comes from the disk cache.
"""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from parcpd.base.types import Array, Shape

Extents = Callable[[Any], Shape]  # from the call's integers, which are its argument's attributes
Layout = tuple[np.dtype, Shape, Shape, bool]  # dtype, shape, strides in bytes, and if writeable


@dataclass(frozen=True)
class Operand:
    """An array argument.

    `shape` is the part of it that the kernel may touch, and the array may be larger. `strides`
    count elements, and are those of C order unless given. Indices that the kernel loads from one
    array to use in another are the caller's responsibility.
    """

    dtype: str
    shape: Extents
    strides: Extents | None = None
    written: bool = False

    def check(self, name: str, layout: Layout, integers: SimpleNamespace) -> None:
        dtype, shape, strides, writeable = layout
        if dtype != self.dtype:
            raise TypeError(f"kernel argument {name} must be {self.dtype}, not {dtype}")
        if self.written and not writeable:
            raise ValueError(f"kernel argument {name} is written to, but is read-only")
        needed = self.shape(integers)
        if len(shape) != len(needed) or any(n < m for n, m in zip(shape, needed, strict=True)):
            raise ValueError(f"kernel argument {name} needs shape {needed}, but has {shape}")
        steps = self.strides(integers) if self.strides else _c_strides(needed)
        expected = tuple(step * dtype.itemsize for step in steps)
        used_axes = [axis for axis, length in enumerate(needed) if length > 1]
        if 0 not in needed and any(strides[axis] != expected[axis] for axis in used_axes):
            raise ValueError(f"kernel argument {name} needs strides {expected}, but has {strides}")


@dataclass(frozen=True)
class Signature:
    """A kernel's arguments in order: its arrays, and then its integers, which are not negative."""

    arrays: Mapping[str, Operand]
    integers: Sequence[str]
    arithmetic: str = "float64"  # arrays of another type are converted as they are loaded

    def check(self, layouts: Sequence[Layout], values: Sequence[int]) -> None:
        integers = dict(zip(self.integers, values, strict=True))
        for name, value in integers.items():
            if not isinstance(value, int | np.integer):
                raise TypeError(f"kernel argument {name} must be an integer, not {value!r}")
            if value < 0:
                raise ValueError(f"kernel argument {name} must not be negative, but is {value}")
        for (name, operand), layout in zip(self.arrays.items(), layouts, strict=True):
            operand.check(name, layout, SimpleNamespace(**integers))


class CheckedFunction:
    """Machine code that takes the arguments of `signature`, and releases the GIL while it runs."""

    def __init__(self, signature: Signature, native: Callable[[bytes], None]) -> None:
        self.signature, self._native = signature, native
        self._array_count = len(signature.arrays)
        self._names = [*signature.arrays, *signature.integers]
        self._words = struct.Struct(f"{len(self._names)}q")
        # Sweeps repeat the same few layouts, and the check would outlast a small kernel.
        self._check = lru_cache(maxsize=1024)(signature.check)

    def __call__(self, *arguments: Any) -> None:
        self._native(self._packed(arguments))

    def bind(self, *arguments: Any) -> Callable[[], None]:
        """Check the arguments once, for a call that is repeated on the same arrays."""
        return partial(self._run, self._packed(arguments), arguments)

    def _run(self, words: bytes, kept_alive: object) -> None:
        self._native(words)

    def _packed(self, arguments: tuple[Any, ...]) -> bytes:
        if len(arguments) != len(self._names):
            raise TypeError(f"the kernel takes {self._names}, not {len(arguments)} arguments")
        layouts: list[Layout] = []
        addresses, integers = [], arguments[self._array_count :]
        for array in arguments[: self._array_count]:
            if not isinstance(array, np.ndarray):
                name = self._names[len(layouts)]
                raise TypeError(f"kernel argument {name} must be an array, not {type(array)}")
            layouts.append((array.dtype, array.shape, array.strides, array.flags.writeable))
            addresses.append(address_of(array))
        self._check(tuple(layouts), integers)
        return self._words.pack(*addresses, *integers)


def _c_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _address_from_ctypes(array: Array) -> int:
    return array.ctypes.data


def _address_from_struct(array: Array) -> int:
    """What NumPy's C macro PyArray_DATA reads: the first field after the object's header.

    This is over ten times faster than `array.ctypes.data`, which builds an object on each use.
    """
    return ctypes.c_ssize_t.from_address(id(array) + object.__basicsize__).value


def _fastest_address_reader() -> Callable[[Array], int]:
    sample = np.empty(2)[1:]
    agrees = _address_from_struct(sample) == _address_from_ctypes(sample)
    return _address_from_struct if agrees else _address_from_ctypes


address_of = _fastest_address_reader()
