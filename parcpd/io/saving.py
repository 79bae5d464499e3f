"""Saving a tensor in the format that its file's extension names."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from parcpd.base.errors import InputError
from parcpd.base.files import PathLike, as_path, check_writable, discard, reserve_beside
from parcpd.data.sparse.sparse_tensor import SparseTensor
from parcpd.data.tensor import Tensor
from parcpd.io.detect import is_zarr
from parcpd.io.formats import planc
from parcpd.io.objects import tensor_of
from parcpd.io.registry import TENSOR_SUFFIXES, module_of, output_format
from parcpd.io.sparse_output import write_entries
from parcpd.parallel.guard import collective
from parcpd.parallel.shared_file import replacing_together, write_alone

MAT5_BYTES = 2**31 - 1024  # MATLAB's limit for a variable, less its tags


def save(path: PathLike, X: Any) -> None:
    """Write a tensor to a file, each process its own block. Collective if X is distributed.

    The file appears whole or not at all.

    Parameters
    ----------
    path : str or os.PathLike
        The extension chooses the format: .npy, .h5, .hdf5, .nc, .zarr, .mat, .tns, .txt, .dntn or
        .bin. A sparse tensor stays sparse in .tns, .tns.gz and .txt.
    X : Tensor or array_like
        A distributed tensor, or an array that the calling process writes alone.

    Examples
    --------
    >>> parcpd.save("x.npy", np.ones((4, 3, 2)))
    >>> np.load("x.npy").shape
    (4, 3, 2)
    """
    tensor = tensor_of(X)
    with collective(tensor.layout.group, path=path, X=tensor):
        _write(path, tensor.on_host())


def _write(path: PathLike, tensor: Tensor) -> None:
    group = tensor.layout.group
    name = group.from_root(lambda: check_tensor_output(path))
    if isinstance(tensor, SparseTensor) and name == "toolbox":
        if tensor.unlisted == "missing" and str(path).lower().endswith(".txt"):
            raise InputError(f"cannot write {path}: sptensor text has no missing entries; use .tns")
        with replacing_together(group, path) as temporary:
            return write_entries(temporary, tensor, str(path))
    if str(path).lower().endswith(".gz"):
        raise InputError(f"cannot write {path}: only a sparse tensor is compressed")
    tensor = tensor.dense() if tensor.storage == "sparse" else tensor
    if name == "mat" and tensor.size * tensor.dtype.itemsize > MAT5_BYTES:
        name = "mat73"
    with group.sharing_failure():
        module = module_of(name)
    with ExitStack() as companions:
        if name == "planc":
            info = companions.enter_context(replacing_together(group, planc.info_path(Path(path))))
            write_alone(group, lambda: info.write_text(planc.info_text(tensor)))
        with replacing_together(group, path, folder=name == "zarr") as temporary:
            module.write(temporary, tensor)


def check_tensor_output(path: PathLike, *inputs: PathLike) -> str:
    """The format of an output. Refuses one that cannot be written, or would harm `inputs`."""
    target = as_path(path).resolve()
    name = output_format(path)
    if name is None:
        suffixes = ", ".join(TENSOR_SUFFIXES)
        raise InputError(f"cannot write {path}: the name of a tensor file must end in {suffixes}")
    module_of(
        "hdf5" if name == "netcdf" else name
    )  # refuses a format whose library is not installed
    for source in (Path(source).resolve() for source in inputs):
        if target.is_relative_to(source) or source.is_relative_to(target):
            raise InputError(
                f"the output {path} is also an input, or part of one; choose another name"
            )
    if name == "zarr":
        if target.exists() and not is_zarr(target):
            raise InputError(f"cannot write {path}: it exists, and is not a Zarr folder")
        discard(reserve_beside(path, folder=True))
        return name
    check_writable(path, *inputs)
    if name == "planc":
        check_writable(planc.info_path(Path(path)), *(planc.info_path(Path(p)) for p in inputs))
        for other in () if target.exists() else planc.other_owners(Path(path)):
            raise InputError(
                f"cannot write {path}: its .info file is that of {other}; choose another name"
            )
    return name
