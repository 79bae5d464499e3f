"""A folder with a text matrix for each sample, as instruments export them."""

from __future__ import annotations

import csv
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.progress import in_steps
from parcpd.base.types import Array
from parcpd.io.formats.delimited import column_numbers, find_table, looks_numeric
from parcpd.io.formats.numbers import open_text, unpacked_size
from parcpd.io.members import members
from parcpd.io.objects import Labelled, stacked
from parcpd.io.stored import Source, Stored, Tiled, require_room
from parcpd.model.axis import Axis, axis_from, is_monotonic

BYTES_PER_FILE_BYTE = 8  # a digit and a separator make a float, which is then copied to the stack


def arrays(source: Source) -> list[Stored]:
    files = members(source.path, source.files)
    names = source.modes or ["sample", "", ""]
    if len(names) != 3:
        raise InputError("modes must name three: the files, their rows and their columns")
    require_room(BYTES_PER_FILE_BYTE * sum(map(unpacked_size, files)))
    matrices = [_named(file, source) for file in in_steps("reading", files, len(files))]
    values, axes = stacked(matrices, [file.name for file in files])
    if not any(axis.values or axis.labels for axis in axes) and _begins_with_scales(values):
        scales = values[0, 1:, 0], values[0, 0, 1:]
        values, axes = values[:, 1:, 1:], (Axis(), *(Axis(None, s.tolist()) for s in scales))
    axes = (Axis(labels=[file.stem for file in files]), *axes[1:])
    axes = tuple(replace(axis, name=name or None) for axis, name in zip(axes, names, strict=True))
    array = Tiled(shape=values.shape, dtype=values.dtype, read=values.__getitem__)
    return [replace(array, axes=axes, files=tuple(files))]


def _named(file: Path, source: Source) -> Labelled:
    try:
        return _matrix(file, source.missing_values or [])
    except (InputError, UnicodeError, csv.Error) as error:
        raise InputError(f"{file.name} is not a text matrix: {error}") from None


def _matrix(file: Path, gaps: list[str]) -> Labelled:
    """With a number in its corner it is bare. Otherwise its first row and column are its axes."""
    table = find_table(file)
    with open_text(file, table.encoding) as text:
        lines = islice(text, table.skipped - 1, None)
        reader = csv.reader(lines, delimiter=table.separator)
        rows = [[cell.strip() for cell in row] for row in reader if "".join(row).strip()]
    width, unit = len(table.names), None
    if len(rows) > 1 and not any(rows[1][1:]) and not looks_numeric(rows[1][0]):
        unit = rows.pop(1)[0]
    if len(rows) < 2 or any(len(row) < width or any(row[width:]) for row in rows):
        raise InputError(f"it must have two or more rows, of {width} cells each")
    cells = np.array([row[:width] for row in rows], object)

    def numbers(part: Array) -> Array:
        words = np.where(np.isin(part, gaps), "", part).ravel()
        return column_numbers(words, table.separator, "values").reshape(part.shape)

    def axis(part: Array) -> Axis:
        is_scale = all(looks_numeric(cell) for cell in part)
        return axis_from(None, len(part), numbers(part) if is_scale else part)

    if looks_numeric(cells[0, 0]):
        return Labelled(numbers(cells))
    axes = replace(axis(cells[1:, 0]), unit=unit), axis(cells[0, 1:])
    return Labelled(numbers(cells[1:, 1:]), axes)


def _begins_with_scales(values: Array) -> bool:
    """Some instruments put a 0 in the corner. Their axes are monotonic and in every file."""
    edges = values[:, 1:, 0], values[:, 0, 1:]
    return (
        len(values) > 1
        and min(values.shape[1:]) > 2
        and all((edge == edge[0]).all() and is_monotonic(edge[0]) for edge in edges)
    )
