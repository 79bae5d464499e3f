"""Libraries that only some calls need."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from parcpd.base.errors import InputError


def imported(name: str, needed_by: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError:
        name = name.partition(".")[0]
        raise InputError(f"{needed_by} need {name}; install it with `pip install {name}`") from None
