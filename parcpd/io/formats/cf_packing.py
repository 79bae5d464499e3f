"""The CF conventions for gaps and scaled integers, which HDF5 and Zarr leave to the reader."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from parcpd.base.types import Array, Box
from parcpd.io.stored import Tiled


def unpacked(array: Tiled, attributes: Mapping[str, Any]) -> Tiled:
    names = ("_FillValue", "missing_value")
    gaps = [gap for name in names for gap in np.ravel(attributes.get(name, []))]
    scale, offset = attributes.get("scale_factor", 1), attributes.get("add_offset", 0)
    scaled = bool(np.any(scale != 1) or np.any(offset != 0))
    unsigned = array.dtype.kind == "i" and attributes.get("_Unsigned") in ("true", b"true")
    if array.dtype.kind not in "iuf" or not (gaps or scaled or unsigned):
        return array
    meant = np.dtype(f"u{array.dtype.itemsize}") if unsigned else array.dtype

    def read(box: Box) -> Array:
        packed = array.read(box)
        missing = np.isin(packed, np.array(gaps, array.dtype if array.dtype.kind == "f" else None))
        values = packed.astype(meant, copy=False)
        return np.ma.array(
            values.astype(float) * scale + offset if scaled else values, mask=missing
        )

    return replace(array, read=read, dtype=np.dtype(float) if scaled else meant)
