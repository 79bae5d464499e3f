"""The model file: an .npz of weights, factors, a format version and JSON metadata."""

from __future__ import annotations

import json
import zipfile
import zlib
from dataclasses import asdict
from typing import Any

import numpy as np

from parcpd.errors import FileError, InputError
from parcpd.files import PathLike, explained, replacing
from parcpd.model import Axis, CPModel

FORMAT_VERSION = 1


def save_model(path: PathLike, model: CPModel) -> None:
    arrays: dict[str, Any] = {"weights": model.weights, "format_version": FORMAT_VERSION}
    arrays["metadata"] = metadata_text(model)
    arrays |= {f"factor_{mode}": factor for mode, factor in enumerate(model.factors)}
    with replacing(path) as temporary, open(temporary, "wb") as file:
        np.savez(file, **arrays)


def load_model(path: PathLike) -> CPModel:
    """Read what `CPModel.save` wrote. Not collective."""
    try:
        with explained("read", path), open(path, "rb") as file, np.lib.npyio.NpzFile(file) as npz:
            return _decode(npz)
    except FileError:
        raise
    except (ValueError, TypeError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise FileError(f"cannot read {path} as a model: {error}") from error


def metadata_text(model: CPModel) -> str:
    return json.dumps(model.metadata | {"axes": [asdict(axis) for axis in model.axes]})


def axes_and_metadata(text: str) -> tuple[list[Axis], dict[str, Any]]:
    metadata = dict(json.loads(text))
    return [Axis(**axis) for axis in metadata.pop("axes", [])], metadata


def _decode(npz: Any) -> CPModel:
    version = int(npz.get("format_version", FORMAT_VERSION))
    if version > FORMAT_VERSION:
        raise InputError(f"it has format version {version}; upgrade parcpd to open it")
    order = sum(name.startswith("factor_") for name in npz)
    names = ["weights", *(f"factor_{mode}" for mode in range(max(order, 2)))]
    if absent := [name for name in names if name not in npz]:
        raise InputError(f"it has no {absent[0]!r}")
    weights, *factors = (npz[name] for name in names)
    return CPModel(weights, factors, *axes_and_metadata(str(npz.get("metadata", "{}"))))
