"""Compiled kernels, kept in the user's cache folder so that later runs need not compile them."""

from __future__ import annotations

import ctypes
import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any

from parcpd.base.errors import InputError
from parcpd.base.files import replacing
from parcpd.base.stopwatch import counts_as
from parcpd.kernels.jit.availability import using_compiler
from parcpd.kernels.jit.cpu import Cpu
from parcpd.kernels.jit.signature import CheckedFunction, Signature

DIGEST_BYTES = 32
LONGEST_WAIT = 10  # seconds; a kernel compiles in under two, so the lock's owner has died
_engines: list[Any] = []  # each owns the memory of a function's code


def compiled(
    declare: Callable[..., Signature],
) -> Callable[[Callable[..., None]], Callable[..., CheckedFunction]]:
    """Decorate `emit(kernel, *variant)`, whose arguments `declare(cpu, *variant)` describes.

    The variant is whatever is fixed at compile time, such as dtypes and tile widths. The decorated
    name takes `(cpu, *variant)` and gives the compiled function, or raises CompileError:

        def _signature(cpu: Cpu, stored: str) -> Signature:
            x = Operand(stored, lambda n: (n.count,), written=True)
            return Signature({"x": x}, ["count"])

        @compiled(_signature)
        def doubling_kernel(k: Kernel, stored: str) -> None:
            (x,), (count,) = k.arrays, k.integers
            with k.loop(0, count) as i:
                entry = k.load_one(x + i)
                k.store_one(x + i, k.builder.fadd(entry, entry))

        doubling_kernel(cpu.host(), "float32")(x, len(x))
    """

    def decorate(emit: Callable[..., None]) -> Callable[..., CheckedFunction]:
        @cache
        @counts_as("compilation")
        @wraps(emit)
        def function(cpu: Cpu, *variant: Any) -> CheckedFunction:
            signature = declare(cpu, *variant)
            with using_compiler():
                native = _load(cpu, _object_code(emit, cpu, signature, variant))
            return CheckedFunction(signature, native)

        return function

    return decorate


def _object_code(
    emit: Callable[..., None], cpu: Cpu, signature: Signature, variant: tuple[Any, ...]
) -> bytes:
    import llvmlite

    from parcpd.kernels.jit.builder import Kernel

    recipe = repr((llvmlite.__version__, emit.__qualname__, emit.__module__, cpu, variant))
    path = _folder() / hashlib.sha256(_sources() + recipe.encode()).hexdigest()
    if code := _read(path):
        return code
    with _turn_to_compile(path):
        if not (code := _read(path)):
            kernel = Kernel(cpu, signature)
            emit(kernel, *variant)
            _write(path, code := kernel.compile(target_machine(cpu)))
    return code


@contextmanager
def _turn_to_compile(path: Path) -> Iterator[None]:
    """Of the processes that share the cache, one compiles while the others wait for its file.

    The lock is a folder, as making one is atomic on every file system.
    """
    lock, deadline = path.with_suffix(".lock"), time.monotonic() + LONGEST_WAIT
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        pause = 0.005
        while not _made(lock) and time.monotonic() < deadline and not path.exists():
            time.sleep(pause := min(1.5 * pause, 0.5))
    try:
        yield
    finally:
        with suppress(OSError):
            lock.rmdir()


def _made(folder: Path) -> bool:
    with suppress(FileExistsError):
        folder.mkdir()
        return True
    return False


def target_machine(cpu: Cpu) -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=cpu.name, features=cpu.features, opt=2, jit=True)


def _load(cpu: Cpu, code: bytes) -> Callable[[bytes], None]:
    import llvmlite.binding as llvm

    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(cpu))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    native = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(engine.get_function_address("kernel"))
    _engines.append(engine)
    return native


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "parcpd")


@cache
def _sources() -> bytes:
    return b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))


def _read(path: Path) -> bytes | None:
    """Damaged code would crash the process, so each file begins with its digest."""
    with suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(code := content[DIGEST_BYTES:]).digest() == content[:DIGEST_BYTES]:
            return code
    return None


def _write(path: Path, code: bytes) -> None:
    # Without a writable home, each run compiles for itself.
    with suppress(OSError, InputError), replacing(path) as temporary:
        temporary.write_bytes(hashlib.sha256(code).digest() + code)
