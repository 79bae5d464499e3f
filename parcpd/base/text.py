"""Numbers and lists as they appear in messages."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from html import escape


class Displayed:
    """In a notebook it shows as it prints."""

    def _repr_html_(self) -> str:
        return f"<pre>{escape(str(self))}</pre>"


def explained_text(error: float) -> str:
    """The one percentage by which a fit is told. It is rounded down, so 100% means exact."""
    return f"{math.floor(1e4 * (1 - error**2)) / 100:g}%"


def shape_text(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape))


def size_text(size: float) -> str:
    """A number of bytes in decimal units."""
    for unit in ("B", "kB", "MB", "GB", "TB", "PB", "EB"):
        if size < 999.5 or unit == "EB":
            break
        size /= 1000
    return f"{size:.3g} {unit}"


def counted(count: int, noun: str) -> str:
    """Such as "1 sweep" or "12 sweeps"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def abridged(items: Sequence[object], most: int) -> str:
    """The first `most` items with commas between, and the number of the others."""
    text = ", ".join(map(str, items[:most]))
    return f"{text} and {len(items) - most} more" if len(items) > most else text
