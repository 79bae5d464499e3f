"""The one error that bad input raises, and the checks and wording that many callers share."""

from __future__ import annotations

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """Bad input. A collective call raises it on every process."""


class FileError(InputError):
    """Its message already names the file."""


class NoFixedPoint(InputError):
    """An iteration did not settle on this input."""


class FitWarning(UserWarning):
    """The fit went ahead, but the input is probably not what was meant."""


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, at least {least}; got {value!r}")
    return int(value)


def non_negative(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} must be a finite number, at least 0; got {value!r}")
    return float(value)


def whole_numbers(name: str, values: Any, least: int) -> tuple[int, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"{name} must be a sequence of whole numbers; got {values!r}")
    return tuple(whole_number(f"each entry of {name}", value, least) for value in values)


def shape_text(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape))


def size_text(size: float) -> str:
    """A number of bytes in decimal units."""
    for unit in ("B", "kB", "MB", "GB", "TB", "PB", "EB"):
        if size < 999.5 or unit == "EB":
            break
        size /= 1000
    return f"{size:.3g} {unit}"
