"""Bands of entries that count as missing, as scattered light does in fluorescence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from parcpd.base.checks import non_negative
from parcpd.base.errors import InputError
from parcpd.base.types import Array
from parcpd.io.selection import Selection
from parcpd.model.axis import Axis, mode_name, mode_number


class Band(NamedTuple):
    """Where the value of `mode` is within `width` of `factor` times that of `other`."""

    mode: int
    other: int
    width: float
    factor: float

    def holds(self, axes: Sequence[Axis], indices: Any, other_indices: Any) -> Array:
        own, centres = (np.array(axes[k].values) for k in (self.mode, self.other))
        return np.abs(own[indices] - self.factor * centres[other_indices]) <= self.width


def checked_bands(bands: Any, axes: Sequence[Axis]) -> list[Band]:
    if not isinstance(bands, list | tuple) or not all(
        isinstance(band, list | tuple) and len(band) in (3, 4) for band in bands
    ):
        raise InputError(
            "bands must be a list of (mode, other mode, width) or (mode, other mode, width, "
            f"factor); got {bands!r}"
        )
    found = []
    for *modes, width, factor in ((*band, 1)[:4] for band in bands):
        mode, other = (mode_number(axes, name, "a band") for name in modes)
        for k in mode, other:
            if mode == other or not axes[k].values:
                lacking = "" if mode == other else f", and {mode_name(axes, k)} has none"
                raise InputError(
                    f"a band needs two modes with values, such as wavelengths{lacking}"
                )
        sizes = non_negative("a band's width", width), non_negative("a band's factor", factor)
        found.append(Band(mode, other, *sizes))
    return found


def blank(values: Array, selection: Selection, axes: Sequence[Axis], bands: list[Band]) -> None:
    """Write NaN into those `values` of a selection that lie in a band."""
    for band in bands:
        modes = band.mode, band.other
        inside = band.holds(axes, *np.ix_(*(list(selection[k]) for k in modes)))
        np.moveaxis(values, modes, (0, 1))[inside] = np.nan
