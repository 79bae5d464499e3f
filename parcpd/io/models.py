"""Models in the format that a file's extension or content names."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from parcpd import model_file
from parcpd.errors import InputError
from parcpd.files import PathLike, replacing
from parcpd.io import model_csv
from parcpd.io.detect import detect
from parcpd.io.formats import FORMATS, module_of, output_format, reading
from parcpd.model import CPModel
from parcpd.stopwatch import counts_as

EXPORTS = {".mat": "mat", ".csv": "csv"} | dict.fromkeys((".tns", ".txt", ".ktensor"), "toolbox")
READ_ONLY_SUFFIXES = (".nc", ".nc4", ".tsv", ".raw")


@counts_as("I/O")
def save_model(path: PathLike, model: CPModel) -> None:
    check_model_output(path)
    if name := EXPORTS.get(Path(path).suffix.lower()):
        with replacing(path) as temporary:
            _module(name).write_model(temporary, model)
    else:
        model_file.save_model(path, model)


def load_model(path: PathLike) -> CPModel:
    """Read what `CPModel.save` wrote, or a ktensor of Tensor Toolbox, pyttb or GenTen.

    Not collective.
    """
    with reading(path, "a model"):
        name = detect(Path(path))
        if name == "npz":
            return model_file.load_model(path)
        if name not in ("mat73", *EXPORTS.values()):
            raise InputError(f"it is {FORMATS[name].title}")
        return _module(name).read_model(Path(path))


def check_model_output(path: PathLike) -> None:
    """Refuse a name that promises a format for tensors. No export needs an optional library."""
    suffix = Path(path).suffix.lower()
    if suffix not in EXPORTS and (output_format(path) or suffix in READ_ONLY_SUFFIXES):
        raise InputError(
            f"cannot write a model to {path}: {suffix} is for tensors; "
            f"end the name in .npz, {', '.join(EXPORTS)}"
        )


def _module(name: str) -> Any:
    return model_csv if name == "csv" else module_of(name)
