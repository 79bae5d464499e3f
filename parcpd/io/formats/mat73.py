"""MATLAB files of version 7.3: HDF5 behind a header, with the axes reversed."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from parcpd.data.tensor import Tensor
from parcpd.io.formats import hdf5
from parcpd.io.formats.matlab import Record, arrays_in, file_header, model_in
from parcpd.io.stored import Source, Stored
from parcpd.model.cp_model import CPModel
from parcpd.parallel.shared_file import write_alone, write_blocks

INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
NUMBERS = {"double", "single", "logical", *INTEGERS}


def arrays(source: Source) -> list[Stored]:
    return arrays_in(_value(source.closing.enter_context(h5py.File(source.path, "r"))))


def read_model(path: Path) -> CPModel:
    with h5py.File(path, "r") as file:
        return model_in(_value(file))


def write(path: Path, tensor: Tensor) -> None:
    def prepare() -> int:
        with hdf5.new_file(path, tensor, userblock_size=512) as file:
            dataset = hdf5.reserve(file, tensor.shape[::-1], tensor.dtype)
            kind = "double" if tensor.dtype == np.float64 else "single"
            dataset.attrs["MATLAB_class"] = np.bytes_(kind)
            offset = dataset.id.get_offset()
        with open(path, "r+b") as raw:
            raw.write(file_header("7.3", 0x200))
        return offset

    offset = write_alone(tensor.layout.group, prepare)
    write_blocks(path, offset, tensor.layout, tensor.block, True)


def _value(item: Any) -> Any:
    kind = np.bytes_(item.attrs.get("MATLAB_class", b"struct")).decode()
    if "MATLAB_sparse" in item.attrs or item.attrs.get("MATLAB_empty"):
        return None
    if isinstance(item, h5py.Group):
        names = [name for name in item if not name.startswith("#")]
        fields = [item[name] for name in names]
        if kind == "struct" and fields and all(map(_lists_a_field, fields)):
            return Record("cell", range(fields[0].size), lambda k: _struct_in(item, names, k))
        return Record(kind, names, lambda name: _value(item[name]))
    if kind == "cell":
        references = item[()].ravel()
        return Record(kind, range(item.size), lambda k: _value(item.file[references[k]]))
    if kind == "char" and item.ndim == 2:
        rows = (row.astype("<u2").tobytes() for row in item[()].T)
        return [row.decode("utf-16-le", "replace").rstrip() for row in rows]
    if kind not in NUMBERS:
        return None
    return hdf5.transposed(hdf5.stored(item))


def _lists_a_field(item: Any) -> bool:
    """In an array of structs, a field has no class, and refers to its value in each struct."""
    is_dataset = isinstance(item, h5py.Dataset)
    return is_dataset and "MATLAB_class" not in item.attrs and item.dtype == h5py.ref_dtype


def _struct_in(group: h5py.Group, names: list[str], position: int) -> Record:
    return Record("struct", names, lambda name: _value(group.file[group[name][()].flat[position]]))
