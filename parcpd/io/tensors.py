"""`load` and `save`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from numpy.typing import DTypeLike

from parcpd.errors import InputError
from parcpd.files import PathLike, explained
from parcpd.io import npy
from parcpd.kernels.buffers import aligned_empty
from parcpd.parallel.group import group_of
from parcpd.parallel.shared_file import replacing_together
from parcpd.tensor.create import as_tensor, lay_out, working_dtype
from parcpd.tensor.dense import Tensor


def load(
    path: PathLike, *, comm: Any = None, grid: Any = None, dtype: DTypeLike | None = None
) -> Tensor:
    """A distributed tensor from an .npy file. Each process reads only its block."""
    group = group_of(comm)
    with group.sharing_failure(), explained("read", path):
        stored = npy.read_header(Path(path))
    dtype = working_dtype(stored.dtype, dtype)
    layout = lay_out(group, stored.shape, grid, dtype, stored.fortran)
    with group.sharing_failure(), explained("read", path):
        block = aligned_empty(layout.block_shape, dtype, stored.fortran)
        stored.read_into(layout.box, block)
    return Tensor(layout, block, source=str(path))


def save(path: PathLike, X: Any) -> None:
    """Write a tensor as .npy, each process its own block."""
    check_tensor_output(path)
    tensor = as_tensor(X)
    with replacing_together(tensor.layout.group, path) as temporary:
        npy.write(temporary, tensor)


def check_tensor_output(path: PathLike) -> None:
    if Path(path).suffix.lower() != ".npy":
        raise InputError(f"cannot write {path}: the name of a tensor file must end in .npy")
