"""Binary files, one for each time step or run, as one tensor."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.progress import in_steps
from parcpd.base.text import shape_text
from parcpd.base.types import Array
from parcpd.data.create import working_dtype
from parcpd.io.contents import arrays_of, choose, reading_source, source_of
from parcpd.io.members import members
from parcpd.io.selection import Selection, between
from parcpd.io.stored import Header, Source, Stored
from parcpd.model.alignment import require_aligned
from parcpd.model.axis import Axis, mode_number


@dataclass(kw_only=True)
class Stack(Stored):
    """It holds no open file, so one process looks at them all and the others open only theirs."""

    variable: str | None
    parts: tuple[Path, ...]
    mode: int | None  # along which they are joined; None for a new first one
    starts: list[int]

    def header(self) -> Header:
        return self

    def read_into(self, selection: Selection, out: Array) -> None:
        for stored, own, place in self._needed(selection):
            stored.read_into(own, out[place])

    def count_missing(self, selection: Selection) -> int:
        return sum(stored.count_missing(own) for stored, own, _ in self._needed(selection))

    def _needed(self, selection: Selection) -> Iterator[tuple[Stored, Selection, tuple]]:
        mode = self.mode or 0
        for file, (start, stop) in zip(self.parts, pairwise(self.starts), strict=True):
            place, indices = between(selection[mode], start, stop)
            if indices:
                with _opened(file, self.variable) as stored:
                    if self.mode is None:
                        yield stored, selection[1:], (place.start,)
                    else:
                        own = (*selection[:mode], indices, *selection[mode + 1 :])
                        yield stored, own, (*[slice(None)] * mode, place)


def arrays(source: Source) -> list[Stored]:
    files, headers = members(source.path, source.files), []
    for file in in_steps("reading", files, len(files)):
        with _opened(file, source.variable) as stored:
            if stored.unlisted or stored.own_selection:
                raise InputError("only plain, dense arrays can be joined")
            headers.append(
                replace(stored.header(), axes=stored.axes or (Axis(),) * len(stored.shape))
            )
    first = headers[0]
    mode = None if source.concat is None else mode_number(first.axes, source.concat, "concat")
    names = _names(files)
    for name, header in zip(names, headers, strict=True):
        _require_alike(header, first, mode, name, names[0])
    if mode is not None and all(header.axes[mode].dates for header in headers):
        order = _by_date([header.axes[mode] for header in headers], names)
        files, headers = [files[k] for k in order], [headers[k] for k in order]
    starts = list(accumulate((1 if mode is None else h.shape[mode] for h in headers), initial=0))
    shape, axes = list(first.shape), list(first.axes)
    if mode is None:
        shape, axes = (
            [len(files), *shape],
            [Axis(labels=[os.path.splitext(name)[0] for name in names]), *axes],
        )
    else:
        shape[mode], axes[mode] = starts[-1], _joined([header.axes[mode] for header in headers])
    stack = Stack(
        name=first.name,
        shape=tuple(shape),
        dtype=np.result_type(*{working_dtype(header.dtype) for header in headers}),
        axes=tuple(axes),
        by_block=True,
        chunks=first.chunks and ((1, *first.chunks) if mode is None else first.chunks),
        files=(*files, *(file for header in headers for file in header.files)),
        spare=max(header.spare for header in headers),
        variable=source.variable,
        parts=tuple(files),
        mode=mode,
        starts=starts,
    )
    return [stack]


@contextmanager
def _opened(file: Path, variable: str | None) -> Iterator[Stored]:
    with ExitStack() as closing:
        source = replace(source_of(file, variable=variable), closing=closing)
        with reading_source(source):
            yield choose(arrays_of(source), variable)


def _require_alike(header: Header, first: Header, mode: int | None, name: str, other: str) -> None:
    if header.name != first.name and not name.lower().endswith(".mat"):  # whose names are free
        raise InputError(f"{name} holds {header.name!r}, but {other} holds {first.name!r}")
    for own, wanted in zip(header.axes, first.axes, strict=False):
        if own.unit != wanted.unit:
            units = f"in {own.unit!r} in {name}, but in {wanted.unit!r} in {other}"
            raise InputError(f"{own.name or 'an axis'} is {units}")
    shared = [k for k in range(len(first.shape)) if k != mode]
    try:
        lengths = zip(header.shape, first.shape, strict=False)
        differs = [k for k, (own, wanted) in enumerate(lengths) if own != wanted and k != mode]
        if differs or len(header.shape) != len(first.shape):
            shapes = shape_text(header.shape), shape_text(first.shape)
            raise InputError(f"{name} has shape {shapes[0]}, but {other} has {shapes[1]}")
        require_aligned(name, header.axes, first.axes, shared, other)
    except InputError as error:
        advice = ". To join the files along a mode, name it with concat (--concat)"
        raise InputError(f"{error}{advice * (mode is None)}") from None


def _names(files: list[Path]) -> list[str]:
    """With as much of their folders as tells them apart."""
    if len({file.name for file in files}) == len(files):
        return [file.name for file in files]
    common = os.path.commonpath([file.absolute().parent for file in files])
    return [file.absolute().relative_to(common).as_posix() for file in files]


def _by_date(axes: list[Axis], names: list[str]) -> list[int]:
    """The order of the files, which must not overlap."""
    times = [np.array(axis.labels, "datetime64") for axis in axes]
    order = sorted(range(len(axes)), key=lambda k: times[k].min())
    for earlier, later in pairwise(order):
        if times[later].min() <= times[earlier].max():
            raise InputError(f"the dates of {names[earlier]} and {names[later]} overlap")
    return order


def _joined(axes: list[Axis]) -> Axis:
    """With what all the files say of their indices."""

    def chained(lists: list) -> list | None:
        return [item for items in lists for item in items] if all(lists) else None

    known = [axis.coordinates or {} for axis in axes]
    others = {name: chained([own.get(name) for own in known]) for name in known[0]}
    return replace(
        axes[0],
        values=chained([axis.values for axis in axes]),
        labels=(labels := chained([axis.labels for axis in axes])),
        dates=bool(labels) and all(axis.dates for axis in axes),
        coordinates={name: items for name, items in others.items() if items} or None,
    )
