"""Checks of plain arguments. Each returns the value, or raises an `InputError` that names it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

from parcpd.base.errors import InputError


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, at least {least}; got {value!r}")
    return int(value)


def non_negative(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} must be a finite number, at least 0; got {value!r}")
    return float(value)


def number_in(text: str, part: str) -> float:
    try:
        return float(part)
    except ValueError:
        raise InputError(f"{text!r} must end in a number") from None


def whole_numbers(name: str, values: Any, least: int) -> tuple[int, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"{name} must be a sequence of whole numbers; got {values!r}")
    return tuple(whole_number(f"each entry of {name}", value, least) for value in values)
