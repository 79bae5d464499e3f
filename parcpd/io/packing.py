"""The CF conventions for gaps and scaled integers, which HDF5 and Zarr leave to the reader."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from parcpd.io.stored import Tiled
from parcpd.model import Array
from parcpd.partition import Box


def unpacked(array: Tiled, attributes: Mapping[str, Any]) -> Tiled:
    names = ("_FillValue", "missing_value")
    gaps = [gap for name in names for gap in np.ravel(attributes.get(name, []))]
    scale, offset = attributes.get("scale_factor", 1), attributes.get("add_offset", 0)
    scaled = bool(np.any(scale != 1) or np.any(offset != 0))
    if array.dtype.kind not in "iuf" or not (gaps or scaled):
        return array

    def read(box: Box) -> Array:
        packed = array.read(box)
        missing = np.isin(packed, np.array(gaps, array.dtype if array.dtype.kind == "f" else None))
        values = packed.astype(float) * scale + offset if scaled else packed
        return np.ma.array(values, mask=missing)

    return replace(array, read=read, dtype=np.dtype(float) if scaled else array.dtype)
