"""The table of formats. It imports nothing heavy, since the command line's help reads it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from parcpd.base.errors import FileError, InputError
from parcpd.base.files import PathLike, explained


@dataclass(frozen=True)
class Format:
    """Its module has `arrays(source)`, and `write(path, tensor)` if it has `outputs`."""

    module: str
    title: str
    options: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    in_parts: bool = False  # `arrays` is collective, and gives each process a part of any list


TABLE_OPTIONS = ("variable", "shape", "unlisted", "modes", "count", "missing_values")
FORMATS = {
    "npy": Format("npy", "a NumPy array", outputs=(".npy",)),
    "npz": Format("npz", "a NumPy archive", ("variable",)),
    "hdf5": Format("hdf5", "HDF5", ("variable",), (".h5", ".hdf5")),
    "netcdf": Format("netcdf", "NetCDF", ("variable",), (".nc",)),
    "zarr": Format("zarr_store", "Zarr", ("variable",), (".zarr",)),
    "mat": Format("mat5", "a MATLAB file", ("variable",), (".mat",)),
    "mat73": Format("mat73", "a MATLAB 7.3 file", ("variable",)),
    "toolbox": Format(
        "toolbox", "Tensor Toolbox text", ("index_base", "unlisted"), (".tns", ".txt"), True
    ),
    "frostt": Format("frostt", "FROSTT text", ("index_base", "shape", "unlisted"), in_parts=True),
    "csv": Format("csv_table", "a long table", TABLE_OPTIONS),
    "excel": Format("workbook", "an Excel workbook", (*TABLE_OPTIONS, "sheet")),
    "parquet": Format("parquet", "a Parquet table", TABLE_OPTIONS),
    "matrices": Format("matrix_folder", "a folder of matrices", ("modes", "missing_values")),
    "stack": Format("file_stack", "several files", ("variable", "concat")),
    "genten": Format("genten", "GenTen binary", outputs=(".dntn",)),
    "planc": Format("planc", "PLANC binary", outputs=(".bin",)),
    "raw": Format("raw", "raw float64", ("shape", "order")),
    "raw32": Format("raw", "raw float32", ("shape", "order")),
}
TENSOR_SUFFIXES = {suffix: name for name, format in FORMATS.items() for suffix in format.outputs}
OPTIONAL_LIBRARIES = ("h5py", "netCDF4", "pandas", "zarr")
# How the libraries, threads and the loader tell of a failed allocation, other than by MemoryError.
OUT_OF_MEMORY = re.compile(
    "out of memory|allocate memory|memory allocation|can't start new thread|failed to map segment",
    re.IGNORECASE,
)


def module_of(name: str) -> Any:
    try:
        return import_module(f"parcpd.io.formats.{FORMATS[name].module}")
    except ModuleNotFoundError as error:
        if error.name not in OPTIONAL_LIBRARIES:
            raise
        raise InputError(
            f"{FORMATS[name].title} needs {error.name}; install it with `pip install {error.name}`"
        ) from None


def output_format(path: PathLike) -> str | None:
    name = Path(path).name.lower()
    return "toolbox" if name.endswith(".tns.gz") else TENSOR_SUFFIXES.get(Path(name).suffix)


@contextmanager
def reading(path: PathLike, what: str = "") -> Iterator[None]:
    """Name the file in any failure. The libraries raise errors of every kind at a damaged one."""
    subject = f"{path} as {what}" if what else path
    try:
        with explained("read", path):
            yield
    except FileError:
        raise
    except InputError as error:
        raise type(error)(f"cannot read {subject}: {error}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"cannot read {subject}: its text is not UTF-8; save it so") from error
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        if isinstance(error, MemoryError) or OUT_OF_MEMORY.search(cause):
            raise InputError(
                f"cannot read {subject}: there is not enough memory ({cause})"
            ) from error
        raise InputError(f"cannot read {subject}: it is truncated or damaged ({cause})") from error
