"""Whether this process can compile. After one failure it warns, and stops trying."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from parcpd.kernels.jit import cpu

_failed = False


class CompileError(RuntimeError):
    """A kernel could not be compiled or loaded. Its caller does the same work in NumPy."""


def can_compile() -> bool:
    """The first call imports llvmlite, which work that needs no kernel should not pay for."""
    _import_compiler()
    return not _failed


@contextmanager
def using_compiler() -> Iterator[None]:
    """Turn whatever llvmlite raises into a CompileError, and remember the failure."""
    global _failed
    try:
        yield
    except MemoryError:  # says nothing about the compiler, and NumPy would need more
        raise
    except Exception as error:
        message = (
            f"parcpd cannot compile its kernels ({type(error).__name__}: {error}), and uses the "
            "slower NumPy instead; try `pip install --upgrade llvmlite`"
        )
        _failed = True
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        raise CompileError(message) from error


@cache
def _import_compiler() -> None:
    with suppress(CompileError), using_compiler():
        importlib.import_module("parcpd.kernels.jit.builder")
        cpu.host()
