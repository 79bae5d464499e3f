"""parcpd's model file: an .npz of weights, factors, a format version and JSON metadata."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from parcpd.base.errors import InputError
from parcpd.model.cp_model import CPModel
from parcpd.model.model_file import FORMAT_VERSION, described


def read_model(path: Path) -> CPModel:
    with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as npz:
        version = int(npz.get("format_version", FORMAT_VERSION))
        if version > FORMAT_VERSION:
            raise InputError(f"it has format version {version}; upgrade parcpd to open it")
        order = sum(name.startswith("factor_") for name in npz)
        names = ["weights", *(f"factor_{mode}" for mode in range(max(order, 2)))]
        if absent := [name for name in names if name not in npz]:
            raise InputError(f"it has no {absent[0]!r}")
        weights, *factors = (npz[name] for name in names)
        text = str(npz.get("metadata", "{}"))
        return CPModel(weights, factors, **described(text, factors, npz.__getitem__))
