"""What MATLAB variables mean, whichever version of the file holds them.

A variable is a `Stored` of numbers, a list of strings, a `Record`, or None if it is anything else.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.types import Array
from parcpd.io.formats.entry_lists import listed
from parcpd.io.stored import HoldsModel, Stored
from parcpd.model.axis import Axis, axis_from, is_monotonic
from parcpd.model.cp_model import CPModel
from parcpd.model.model_file import described

MODEL_FIELDS = (("weights", "factors"), ("lambda", "u"), ("lambda", "U"))


@dataclass(frozen=True)
class Record:
    """A file, a struct or an object by field name, or a cell array by column-major position."""

    kind: str
    keys: Sequence[Any]
    fetch: Callable[[Any], Any]

    def get(self, key: Any) -> Any:
        return self.fetch(key) if key in self.keys else None


def file_header(version: str, code: int) -> bytes:
    text = f"MATLAB {version} MAT-file, Created by: parcpd".encode()
    return text.ljust(116) + bytes(8) + code.to_bytes(2, "little") + b"IM"


def arrays_in(file: Record) -> list[Stored]:
    found = list(_arrays(file, ""))
    if not any(len(array.shape) > 2 for array in found) and any(_models(file)):
        raise HoldsModel
    return found


def model_in(file: Record) -> CPModel:
    models = list(_models(file))
    if len(models) != 1:
        raise InputError(
            f"it must hold one ktensor, or weights and a cell of factors, but has {len(models)}"
        )
    weights, cell = models[0]
    text, factors = (
        "".join(file.get("parcpd_metadata") or ["{}"]),
        [cell.get(k).whole() for k in cell.keys],
    )
    others = described(text, factors, lambda name: file.get(name).whole())
    return CPModel(_numbers(weights), factors, **others)


def _models(record: Record) -> Iterator[tuple[Stored, Record]]:
    for names in MODEL_FIELDS:
        weights, cell = map(record.get, names)
        if isinstance(weights, Stored) and isinstance(cell, Record) and cell.kind == "cell":
            yield weights, cell
    for value in map(record.get, record.keys):
        if isinstance(value, Record) and value.kind in ("struct", "ktensor"):
            yield from _models(value)


def _arrays(record: Record, prefix: str) -> Iterator[Stored]:
    values = {key: record.get(key) for key in record.keys}
    vectors = {k: v for k, v in values.items() if isinstance(v, Stored) and _is_vector(v)}
    for key, value in values.items():
        name = f"{prefix}{{{key + 1}}}" if record.kind == "cell" else f"{prefix}.{key}".lstrip(".")
        if isinstance(value, Record) and value.kind in ("struct", "cell"):
            yield from _arrays(value, name)
        array = _unwrapped(value) if isinstance(value, Record) else value
        if isinstance(array, Stored):
            array.name = name
            if len(array.shape) > 2 and not array.axes and record.kind != "cell":
                array.axes = tuple(_axis_beside(n, array, vectors) for n in array.shape)
            yield array


def _unwrapped(record: Record) -> Stored | None:
    if record.kind == "sptensor":
        shape = tuple(int(length) for length in _numbers(record.get("size")))
        indices = _numbers(record.get("subs")).reshape(-1, len(shape))
        return listed(indices, _numbers(record.get("vals")), shape, 1)
    array = record.get("data") if record.kind in ("tensor", "dataset") else None
    if record.kind == "dataset" and isinstance(array, Stored):
        _describe_dataset(record, array)
    return array


def _describe_dataset(record: Record, array: Stored) -> None:
    """A PLS Toolbox dataset keeps each fact in a cell array with a row per mode."""

    def fact(field: str, position: int) -> Any:
        cell = record.get(field)
        return cell.get(position) if isinstance(cell, Record) else None

    axes, kept = [], []
    for mode, length in enumerate(array.shape):
        title = fact("title", mode) or fact("axisscale", len(array.shape) + mode) or [None]
        scales = _numbers(fact("axisscale", mode)), fact("label", mode) or []
        axes.append(axis_from(title[0], length, *scales))
        chosen = fact("includ", mode) or fact("include", mode)
        indices = np.unique(_numbers(chosen)) if chosen else np.arange(1, length + 1)
        if not np.isin(indices, np.arange(1, length + 1)).all():
            raise InputError(f"its includ for mode {mode} has indices outside 1 to {length}")
        kept.append([int(index) - 1 for index in indices])
    array.axes, array.own_selection = tuple(axes), tuple(kept)


def _axis_beside(length: int, array: Stored, vectors: dict[str, Stored]) -> Axis:
    """A strictly monotonic vector is the axis of a mode, if no other of either has its length."""
    fitting = {k: _numbers(v) for k, v in vectors.items() if max(v.shape) == length > 2}
    steady = [k for k, v in fitting.items() if is_monotonic(v)]
    if len(steady) == array.shape.count(length) == 1:
        return axis_from(steady[0], length, fitting[steady[0]])
    return Axis()


def _is_vector(array: Stored) -> bool:
    return len(array.shape) == 2 and min(array.shape) == 1 and array.dtype.kind in "iuf"


def _numbers(value: Any) -> Array:
    return value.whole().ravel() if isinstance(value, Stored) else np.empty(0)
