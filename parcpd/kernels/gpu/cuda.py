"""CuPy, and the card that it works on."""

from __future__ import annotations

from typing import Any

from parcpd.base.errors import InputError
from parcpd.base.types import Array


def cupy() -> Any:
    """The module, which only a call that asks for a GPU imports."""
    try:
        import cupy
    except ImportError as error:
        cause = next(line for line in str(error).splitlines() if line.strip(" ="))
        raise InputError(
            f"the device 'gpu' needs CuPy, which could not be imported ({cause}); install parcpd "
            "with the extra `gpu`"
        ) from error
    return cupy


def use_card(index: int | None) -> str:
    """Work on that visible card, modulo their number, or on the current one. Gives its address."""
    cuda = cupy().cuda
    try:
        count = cuda.runtime.getDeviceCount()
        card = cuda.Device(None if index is None else index % count)
        card.use()
        cuda.runtime.free(0)  # makes the context now, so that a busy card is refused here
    except (RuntimeError, OSError) as error:
        raise InputError(
            f"no GPU can be used ({error}); check the driver, CUDA_VISIBLE_DEVICES and that the "
            "job asked for one"
        ) from error
    return card.pci_bus_id


def card_name() -> str:
    cuda = cupy().cuda
    return cuda.runtime.getDeviceProperties(cuda.Device().id)["name"].decode()


def free_bytes() -> tuple[int, int]:
    """What is free on the card, and what this process's pool holds unused."""
    return cupy().cuda.runtime.memGetInfo()[0], cupy().get_default_memory_pool().free_bytes()


def uploaded(block: Array) -> Array:
    """A copy of a contiguous block. cupy.asarray would first copy it to pinned memory."""
    copy = cupy().empty(block.shape, block.dtype, order="C" if block.flags.c_contiguous else "F")
    if block.size:
        copy.set(block)
    return copy


def wait() -> None:
    cupy().cuda.get_current_stream().synchronize()
