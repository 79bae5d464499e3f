"""A dense tensor, one block on each process."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from parcpd.base.devices import on_gpu, to_host
from parcpd.base.errors import InputError
from parcpd.base.files import PathLike
from parcpd.base.partition import box_shape, windows
from parcpd.base.text import shape_text
from parcpd.base.types import Array, Box, Shape
from parcpd.data.subset import excluded_indices, taken
from parcpd.data.summary import summarise
from parcpd.model.axis import Axis
from parcpd.model.labelled import data_array
from parcpd.parallel.grid import Grid
from parcpd.parallel.group import ALONE
from parcpd.parallel.guard import collective
from parcpd.parallel.memory import require_memory
from parcpd.parallel.threads import sized_threads


class Tensor:
    """Made by `load`, `distribute`, `from_function` and the like. Calls on it are collective.

    `block` is this process's part, `X[slices]`, contiguous in C or Fortran order and read-only.
    Where `device` is "gpu" it is a CuPy array, which must not be changed.
    """

    storage = "dense"

    def __init__(
        self, layout: Grid, block: Array, axes: Sequence[Axis] = (), source: str | None = None
    ) -> None:
        self._place(layout, axes, source)
        self.block = block.view()
        self.device = "gpu" if on_gpu(block) else "cpu"
        if self.device == "cpu":
            self.block.flags.writeable = False
        self.use_device()
        with sized_threads(layout.group):
            self.summary = summarise(layout, block)

    def _place(self, layout: Grid, axes: Sequence[Axis], source: str | None) -> None:
        self.layout, self.source = layout, source
        self.axes = tuple(axes) or (Axis(),) * len(layout.shape)
        self.serial_number = next(layout.group.serial_numbers)  # the same on every process
        self.source_files: Sequence[PathLike] = ()  # those that `source` refers to
        self.read_options: dict[str, Any] = {}  # with `source`, what `load` needs to read it again
        self.crops: dict[Shape, Any] = {}  # the indices it kept of each shape that it had before

    @property
    def held_entries(self) -> int:
        """About how many dense entries would take as long to read."""
        return self.size

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.block.dtype

    @property
    def grid(self) -> Shape:
        """The number of processes along each mode."""
        return self.layout.dims

    @property
    def slices(self) -> Box:
        return self.layout.box

    def __repr__(self) -> str:
        device = ", device='gpu'" if self.device == "gpu" else ""
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, grid={self.grid}{device})"

    def use_device(self) -> None:
        """Each thread has its own current GPU, which must be the block's."""
        if self.device == "gpu":
            cast(Any, self.block).device.use()

    def on_host(self) -> Tensor:
        """Collective: itself, or a copy if it is on a GPU."""
        if self.device == "cpu":
            return self
        require_memory(self.layout.group, self.block.nbytes, "copying the tensor from the GPU")
        return Tensor(self.layout, to_host(self.block), self.axes, self.source)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._whole("an array"), dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return _alone, (self._whole("a pickle"), self.axes), self._origin()

    def _origin(self) -> dict[str, Any]:
        return {
            key: getattr(self, key) for key in ("source", "source_files", "read_options", "crops")
        }

    def _whole(self, form: str) -> Array:
        self._require_alone(form)
        return to_host(self.block)

    def _require_alone(self, form: str) -> None:
        if (count := self.layout.group.size) > 1:
            raise InputError(
                f"a tensor that is spread over {count} processes cannot become {form}; "
                "gather() gives process 0 the whole array"
            )

    def dense(self) -> Tensor:
        """Collective: itself, or a dense copy if it is sparse."""
        return self

    def take(self, mode: int, indices: Sequence[int]) -> Tensor:
        """Collective: a copy of those slices, whose indices rise."""
        return Tensor(*taken(self.layout, self.block, mode, indices), self._axes_of(mode, indices))

    def _axes_of(self, mode: int, indices: Sequence[int]) -> list[Axis]:
        return [axis.take(indices) if k == mode else axis for k, axis in enumerate(self.axes)]

    def to_xarray(self) -> Any:
        """A copy as a labelled DataArray. The tensor must be on one process."""
        return data_array(self._whole("a DataArray").copy(), self.axes)

    def without(self, names: Any) -> Tensor:
        """Collective: a copy that lacks some slices, such as outlying samples.

        Parameters
        ----------
        names : list or dict
            Labels, each of which only one mode has; or for each of some modes its labels, its
            values or, if it has neither, its indices. The others keep their indices as values.

        Examples
        --------
        >>> parcpd.distribute(np.ones((4, 3))).without({0: [1, 2]}).axes[0].values
        [0.0, 3.0]
        """
        with collective(self.layout.group, X=self, exclude=names):
            tensor, axes = self, list(self.axes)
            crops = self.crops | {self.shape: tuple(map(range, self.shape))}
            record = dict(self.read_options.get("exclude", {}))
            for mode, left_out in excluded_indices(axes, self.shape, names).items():
                length, axis = self.shape[mode], axes[mode]
                if not (axis.labels or axis.values):
                    axis = replace(axis, values=list(map(float, range(length))))
                kept = [index for index in range(length) if index not in left_out]
                tensor = tensor.take(mode, kept)
                axes[mode], scale = axis.take(kept), axis.labels or axis.values or []
                record[str(mode)] = record.get(str(mode), []) + [scale[i] for i in sorted(left_out)]
                crops = {
                    shape: (*spans[:mode], [spans[mode][i] for i in kept], *spans[mode + 1 :])
                    for shape, spans in crops.items()
                }
            if tensor is self:
                return self
        tensor.axes, tensor.source = tuple(axes), self.source
        tensor.source_files, tensor.crops = self.source_files, crops
        tensor.read_options = self.read_options | ({"exclude": record} if record else {})
        return tensor

    def gather(self) -> Array | None:
        """The whole array on process 0, and None elsewhere.

        Examples
        --------
        >>> parcpd.distribute(np.eye(2)).gather().tolist()
        [[1.0, 0.0], [0.0, 1.0]]
        """
        with collective(self.layout.group, X=self):
            return self._gathered()

    def _gathered(self) -> Array | None:
        group = self.layout.group
        share = self.size * self.dtype.itemsize / group.neighbours[0]
        require_memory(group, share, f"gathering a {shape_text(self.shape)} tensor")
        if group.index != 0:
            for window in windows(self.block.shape):
                group.send(to_host(self.block[window]), 0)
            return None
        whole = np.empty(self.shape, self.dtype)
        whole[self.slices] = to_host(self.block)
        for process in range(1, group.size):
            box = self.layout.box_of(process)
            for window in windows(box_shape(box)):
                group.receive(whole[box][window], process)
        return whole


def _alone(array: Array, axes: Sequence[Axis]) -> Tensor:
    return Tensor(Grid(ALONE, array.shape), array, axes)
