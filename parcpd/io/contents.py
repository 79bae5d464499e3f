"""What one process finds in a file: its arrays, and the one that is meant."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from parcpd.base.checks import whole_numbers
from parcpd.base.errors import InputError
from parcpd.base.files import PathLike, as_path
from parcpd.base.text import abridged, shape_text
from parcpd.data.create import working_dtype
from parcpd.data.sparse.sparse_tensor import check_storage, suits_sparse
from parcpd.io.detect import detect, detect_several
from parcpd.io.members import named_files
from parcpd.io.registry import FORMATS, module_of, reading
from parcpd.io.selection import as_slices, by_position, narrowed, shape_of
from parcpd.io.stored import Listed, Source, Stored
from parcpd.parallel.memory import memory_for_one_process

NAMES_SHOWN = 20


def source_of(path: Any, **options: Any) -> Source:
    """Check what the user says of a file, and settle its format."""
    files = named_files(path)
    is_list = isinstance(path, list | tuple)
    source = Source(Path(name_of(path)) if is_list else as_path(path), files=files, **options)
    for name, choices in ("format", tuple(FORMATS)), ("order", ("C", "F")), ("index_base", (0, 1)):
        if (value := getattr(source, name)) not in (None, *choices):
            raise InputError(f"{name} must be one of {', '.join(map(str, choices))}; got {value!r}")
    check_storage(source.storage, source.unlisted, "streamed")
    shape = None if source.shape is None else whole_numbers("shape", source.shape, 1)
    with reading(name_of(path)):
        found = detect_several(files[0]) if files and not source.format else source.format
        format = found or detect(source.path, shape is not None)
        if files and format not in ("matrices", "stack"):
            raise InputError(f"{FORMATS[format].title} cannot be read from a list or a pattern")
        if format == "mat" and detect(source.path) == "mat73":
            format = "mat73"
        for name, value in options.items():
            if value is not None and name not in ("format", "storage", *FORMATS[format].options):
                raise InputError(f"{name} does not apply to {FORMATS[format].title}")
    modes, gaps = (texts_of(name, options.get(name)) for name in ("modes", "missing_values"))
    return replace(source, format=format, shape=shape, modes=modes, missing_values=gaps)


def name_of(path: Any) -> str:
    """For a list of files, the first and how many follow."""
    return (
        f"{path[0]} and {len(path) - 1} more"
        if isinstance(path, list | tuple) and path
        else str(path)
    )


def texts_of(name: str, given: Any) -> list[str] | None:
    if given is None or isinstance(given, str):
        return None if given is None else [given]
    if not isinstance(given, Iterable):
        raise InputError(f"{name} must be a list of text; got {given!r}")
    return [str(item) for item in given]


def arrays_of(source: Source) -> list[Stored]:
    return module_of(str(source.format)).arrays(source)


def reading_source(source: Source) -> Any:
    return reading(source.path, FORMATS[str(source.format)].title)


def candidates(arrays: list[Stored], variable: str | None) -> list[Stored]:
    """The arrays that may be meant: the one named, else the tensors, else the matrices."""
    if variable is not None:
        return [array for array in arrays if array.name == str(variable).lstrip("/")]
    if len(arrays) == 1:
        return arrays
    numeric = [array for array in arrays if array.dtype.kind in "biufc" and 0 not in array.shape]
    matrices = [array for array in numeric if len(array.shape) == 2 and min(array.shape) > 1]
    return [array for array in numeric if len(array.shape) > 2] or matrices


def choose(arrays: list[Stored], variable: str | None) -> Stored:
    found = candidates(arrays, variable)
    if len(found) == 1:
        return found[0]
    names = [f"{a.name} ({shape_text(shape_of(a.kept)) or 'a scalar'})" for a in found or arrays]
    listing = abridged(names, NAMES_SHOWN)
    if found:
        raise InputError(f"it holds {listing}; choose one with variable (--variable)")
    wanted = "tensor or matrix" if variable is None else f"array of numbers named {variable!r}"
    others = f", only {listing}" if names else ""
    raise InputError(f"it holds no {wanted}{others}")


def describe(path: PathLike, select: Any = None, **options: Any) -> dict[str, Any]:
    """The file's arrays, and the facts of the one that `load` would take, without loading it."""
    source = source_of(path, **options)
    with reading_source(source), source.closing:
        arrays = arrays_of(source)
        facts: dict[str, Any] = {"kind": "tensor", "format": source.format}
        if any(array.name for array in arrays):
            facts["variables"] = [
                {"name": array.name, "shape": shape_of(array.kept), "dtype": array.dtype.name}
                for array in arrays
            ]
        if source.variable is None and select is None and len(candidates(arrays, None)) > 1:
            return facts
        array = choose(arrays, source.variable)
        selection = narrowed(array.kept, by_position(as_slices(select), array.kept, array.axes))
        shape = shape_of(selection)
        memory = math.prod(shape) * working_dtype(array.dtype).itemsize
        countable = (
            isinstance(array, Listed) or max(memory, array.spare) <= memory_for_one_process()
        )
        if isinstance(array, Listed):
            count = len(array.selected(selection).values)
            storage = source.storage or ("sparse" if suits_sparse(shape, count) else "dense")
            facts |= {"listed": count, "unlisted": array.unlisted, "storage": storage}
            if storage == "sparse":
                memory = (
                    sum(a.nbytes for a in (*array.indices, array.values))
                    * count
                    // max(1, len(array.values))
                )
        return facts | {
            "variable": array.name or None,
            "shape": shape,
            "stored_shape": array.shape if array.shape != shape else None,
            "modes": [a.name for a in array.axes] if any(a.name for a in array.axes) else None,
            "dtype": array.dtype.name,
            "order": "F" if array.fortran else "C",
            "missing": array.count_missing(selection) if countable else None,
            "memory": memory,
        }
