"""Compiled kernels, kept in the user's cache folder so that later runs need not compile them."""

from __future__ import annotations

import ctypes
import hashlib
import os
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

from parcpd.errors import InputError
from parcpd.files import replacing
from parcpd.kernels.cpu import Cpu
from parcpd.stopwatch import counts_as

if TYPE_CHECKING:
    from parcpd.kernels.loops.jit import Kernel

DIGEST_BYTES = 32


def compiled(build: Callable[..., Kernel]) -> Callable[..., Callable[..., None]]:
    """Turn a builder of kernels, whose first argument is a Cpu, into a source of functions.

    Each takes its arrays' addresses and then its integers, and releases the GIL.
    """

    @cache
    @counts_as("compilation")
    @wraps(build)
    def function(cpu: Cpu, *variant: Any) -> Callable[..., None]:
        import llvmlite

        recipe = repr((llvmlite.__version__, build.__qualname__, build.__module__, cpu, variant))
        path = _folder() / hashlib.sha256(_sources() + recipe.encode()).hexdigest()
        if (code := _read(path)) is None:
            _write(path, code := build(cpu, *variant).compile())
        return _load(cpu, code)

    return function


def target_machine(cpu: Cpu) -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=cpu.name, features=cpu.features, opt=2, jit=True)


def _load(cpu: Cpu, code: bytes) -> Callable[..., None]:
    import llvmlite.binding as llvm

    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(cpu))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    native = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(engine.get_function_address("kernel"))

    def call(*arguments: int, owner: Any = engine) -> None:
        native(struct.pack(f"{len(arguments)}q", *arguments))

    return call


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "parcpd")


@cache
def _sources() -> bytes:
    return b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))


def _read(path: Path) -> bytes | None:
    """Damaged code would crash the process, so each file begins with its digest."""
    with suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(code := content[DIGEST_BYTES:]).digest() == content[:DIGEST_BYTES]:
            return code
    return None


def _write(path: Path, code: bytes) -> None:
    with suppress(OSError, InputError):  # without a writable home, each run compiles for itself
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(path) as temporary:
            temporary.write_bytes(hashlib.sha256(code).digest() + code)
