"""MATLAB files up to version 7, through SciPy."""

from __future__ import annotations

import os
import struct
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat
from scipy.io.matlab import matfile_version

from parcpd.data.tensor import Tensor
from parcpd.io.formats.binary import write_after
from parcpd.io.formats.mat5_tags import INT8, INT32, MATRIX, UINT32, check_tags
from parcpd.io.formats.matlab import Record, arrays_in, file_header, model_in
from parcpd.io.stored import Source, Stored, Tiled
from parcpd.model.cp_model import CPModel
from parcpd.parallel.shared_file import write_alone

CLASS_AND_TYPE = {"float64": (6, 9), "float32": (7, 7)}


def arrays(source: Source) -> list[Stored]:
    return arrays_in(_variables(source.path))


def read_model(path: Path) -> CPModel:
    return model_in(_variables(path))


def write(path: Path, tensor: Tensor) -> None:
    """Write the variable X, with tags made here: SciPy would need it whole on one process."""

    def element(kind: int, data: bytes) -> bytes:
        return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)

    array_class, kind = CLASS_AND_TYPE[tensor.dtype.name]
    size = tensor.size * tensor.dtype.itemsize
    tags = (
        element(UINT32, struct.pack("<II", array_class, 0))
        + element(INT32, struct.pack(f"<{tensor.ndim}i", *tensor.shape))
        + element(INT8, b"X")
        + struct.pack("<II", kind, size)
    )
    padded = size + -size % 8
    header = file_header("5.0", 0x100) + struct.pack("<II", MATRIX, len(tags) + padded) + tags
    write_after(header, path, tensor, True)
    write_alone(tensor.layout.group, lambda: os.truncate(path, len(header) + padded))


def _variables(path: Path) -> Record:
    with open(path, "rb") as file, warnings.catch_warnings():
        if matfile_version(file)[0]:  # version 4 has no tags
            check_tags(file, path.stat().st_size)
        warnings.simplefilter("ignore")  # about MATLAB's own objects, which are passed over
        variables = loadmat(file)
    names = [name for name in variables if not name.startswith("__")]
    return Record("file", names, lambda name: _value(variables[name]))


def _value(value: Any) -> Any:
    if not isinstance(value, np.ndarray) or type(value).__name__ == "MatlabOpaque":
        return None
    if value.dtype.names and value.size == 1:
        kind = getattr(value, "classname", "struct")
        return Record(kind, value.dtype.names, lambda name: _value(value[name].item()))
    if value.dtype.names or value.dtype.hasobject:
        flat = value.ravel(order="F")
        is_cell = not value.dtype.names  # else an array of structs
        return Record("cell", range(flat.size), lambda k: _value(flat[k if is_cell else [k]]))
    if value.dtype.kind == "U":
        return [text.rstrip() for text in value.ravel().tolist()]
    if value.size == 0:
        return None
    fortran = value.flags.fnc
    return Tiled(shape=value.shape, dtype=value.dtype, fortran=fortran, read=value.__getitem__)
