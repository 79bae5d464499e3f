"""The arrays and tables of other libraries, with their labels and their missing entries.

An object is known by its library's name, so no library is imported for the asking.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from parcpd.base.devices import on_gpu
from parcpd.base.errors import InputError
from parcpd.base.text import shape_text
from parcpd.base.types import Array, Shape
from parcpd.data.create import as_array, as_tensor, working_dtype
from parcpd.data.sparse.entries import Entries
from parcpd.data.sparse.sparse_tensor import stored_as, suits_sparse
from parcpd.data.tensor import Tensor
from parcpd.io.registry import module_of
from parcpd.io.stored import Stored, require_room
from parcpd.io.tables import frame_values, series_values
from parcpd.model.alignment import order_matching
from parcpd.model.axis import Axis, axis_from, axis_of_index, coordinate_from
from parcpd.model.cp_model import SWAPPED
from parcpd.parallel.group import ALONE


class Labelled(NamedTuple):
    values: Array  # with NaN, or a NumPy mask, where an entry is missing
    axes: tuple[Axis, ...] = ()


def tensor_of(X: Any) -> Tensor:
    """A distributed tensor as it is, or any other as a tensor of the calling process alone."""
    if isinstance(X, Tensor):
        return X
    if listing := sparse_listing(X):
        return stored_as("sparse", ALONE, *listing)
    return as_tensor(*labelled(X))


def sparse_listing(X: Any) -> tuple[Entries, Shape, str] | None:
    """Of a sparse array that is best kept so: its entries, its shape and what the others are."""
    library, unlisted = type(X).__module__.partition(".")[0], "zero"
    if library == "pyttb" and hasattr(X, "subs"):
        indices, values = X.subs.reshape(-1, X.ndims).T, X.vals.ravel()
    elif library in ("scipy", "sparse") and hasattr(X, "nnz"):
        X = X.tocoo() if library == "scipy" else X.asformat("coo")
        indices, values, others = X.coords, X.data, getattr(X, "fill_value", 0)
        if others != 0 and others == others:
            return None
        unlisted = "zero" if others == 0 else "missing"
    elif library == "torch" and getattr(X, "is_sparse", False):
        X = X.detach().cpu().coalesce()
        indices, values = X.indices().numpy(), X.values().double().numpy()
    else:
        return None
    shape = tuple(map(int, X.shape))
    if not suits_sparse(shape, len(values)):
        return None
    working_dtype(values.dtype)  # refuses complex numbers
    return Entries(list(indices), values.astype(float)), shape, unlisted


def labelled(X: Any) -> Labelled:
    if isinstance(X, Labelled):
        return X
    if on_gpu(X) or (type(X) is np.ndarray and X.dtype != object):
        return Labelled(X)
    for kind in type(X).__mro__:
        if convert := CONVERTERS.get(kind.__module__.partition(".")[0]):
            return convert(X)
    if isinstance(X, Mapping):
        stack = stacked(list(X.values()), list(X))
        return Labelled(stack.values, (axis_from(None, len(X), list(X)), *stack.axes[1:]))
    is_cells = isinstance(X, np.ndarray) and X.dtype == object and X.size == max(X.shape, default=0)
    items = list(X.flat) if is_cells else X
    if isinstance(X, tuple) and len(X) == 2 and np.ndim(X[0]) < 2 and _is_factors(X[1]):
        raise InputError(f"expected a tensor, not weights and factors; {SWAPPED}")
    if isinstance(items, list | tuple) and any(getattr(item, "ndim", 0) for item in items):
        return stacked(items, range(len(items)))
    return Labelled(as_array(X))


def _is_factors(items: Any) -> bool:
    return isinstance(items, list) and all(getattr(item, "ndim", 0) == 2 for item in items)


def stacked(items: Sequence[Any], names: Sequence[Any]) -> Labelled:
    """One item for each index of a new first mode, each matched to the first by its labels."""
    if not items:
        raise InputError("the tensor is empty: there is no matrix in it")
    parts = [labelled(item) for item in items]
    shape, axes = parts[0].values.shape, parts[0].axes or (Axis(),) * parts[0].values.ndim
    matched = []
    for name, part in zip(names, parts, strict=True):
        what, first = f"item {name!r}", f"item {names[0]!r}"
        values = matched_values(part, axes, what, first) if part.axes else part.values
        if values.shape != shape:
            shapes = shape_text(values.shape), shape_text(shape)
            raise InputError(f"{what} has shape {shapes[0]}, but {first} has {shapes[1]}")
        matched.append(values)
    stack = np.ma.stack if any(map(np.ma.isMaskedArray, matched)) else np.stack
    return Labelled(stack(matched), (Axis(), *axes))


def matched_values(part: Labelled, axes: Sequence[Axis], what: str, other: str) -> Array:
    """`part` with its modes and indices in the order of `axes`, where both name them.

    A named mode that it lacks gets length 1.
    """
    values, own = part.values, list(part.axes)
    names, wanted = [axis.name for axis in own], [axis.name for axis in axes]
    if all(name and wanted.count(name) == names.count(name) == 1 for name in names):
        absent = [axis for axis in axes if axis.name not in names]
        places = [wanted.index(name) for name in names]
        values = np.moveaxis(values[..., *[None] * len(absent)], range(len(own)), places)
        own = [own[names.index(name)] if name in names else Axis() for name in wanted]
    if len(own) == len(axes):
        for mode, pair in enumerate(zip(own, axes, strict=True)):
            if (order := order_matching(*pair, mode, what, other)) is not None:
                values = values.take(order, mode)
    return values


def _xarray(X: Any) -> Labelled:
    if hasattr(X, "data_vars"):
        names = [name for name, variable in X.data_vars.items() if variable.ndim >= 2]
        if len(names) != 1:
            raise InputError(f"the Dataset holds {names or 'no tensor'}; pass one of its variables")
        X = X[names[0]]
    if X.attrs.keys() & {"_FillValue", "missing_value", "scale_factor", "add_offset"}:
        X = sys.modules["xarray"].decode_cf(X.to_dataset(name="the tensor"))["the tensor"]
    axes, coordinates = [], getattr(X, "coords", {})
    for name, length in X.sizes.items():
        along = {key: c for key, c in coordinates.items() if c.dims == (name,)}
        axis, own = Axis(str(name)), along.pop(name, None)
        if own is not None:
            axis = axis_from(str(name), length, own.values)
            axis = replace(axis, unit=axis.unit or (own.attrs.get("units") and str(own.units)))
        others = {str(key): coordinate_from(c.values) for key, c in along.items()}
        axes.append(replace(axis, coordinates=others or None))
    return Labelled(labelled(X.data).values, tuple(axes))


def _pandas(X: Any) -> Labelled:
    if not hasattr(X, "index"):
        return Labelled(as_array(X))
    if X.ndim == 2 and X.index.nlevels == X.columns.nlevels == 1:
        return Labelled(frame_values(X), (axis_of_index(X.index), axis_of_index(X.columns)))
    return Labelled(*series_values(X if X.ndim == 1 else X.stack(list(range(X.columns.nlevels)))))


def _of_file(format: str) -> Callable[[Any], Labelled]:
    """An open variable is read as `load` would read it."""

    def convert(X: Any) -> Labelled:
        if not hasattr(X, "shape"):
            raise InputError(f"a {type(X).__name__} holds several arrays; pass one of them")
        stored: Stored = module_of(format).open_array(X)
        return Labelled(stored.whole(), stored.axes)

    return convert


def _dense(make: Callable[[Any], Any]) -> Callable[[Any], Labelled]:
    """For an array that is small or lazy until `make` forms it."""

    def convert(X: Any) -> Labelled:
        if hasattr(X, "shape") and not hasattr(X, "factor_matrices"):
            require_room(8 * math.prod(map(int, X.shape)))
            X = make(X)
        return Labelled(as_array(X))

    return convert


def _from_torch(X: Any) -> Array:
    X = X.detach().cpu().to_dense()
    return (X.float() if X.is_floating_point() and X.element_size() < 4 else X).numpy()


CONVERTERS: dict[str, Callable[[Any], Labelled]] = {
    "xarray": _xarray,
    "pandas": _pandas,
    "netCDF4": _of_file("netcdf"),
    "h5py": _of_file("hdf5"),
    "zarr": _of_file("zarr"),
    "dask": _dense(lambda X: X.compute()),
    "torch": _dense(_from_torch),
    "pyttb": _dense(lambda X: X.data if hasattr(X, "data") else X.full().data),
    "scipy": _dense(lambda X: X.toarray()),
    "sparse": _dense(lambda X: X.todense()),
}
