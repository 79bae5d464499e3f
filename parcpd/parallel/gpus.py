"""Giving each process a GPU, and refusing what cannot fit in its memory."""

from __future__ import annotations

import socket

from parcpd.base.devices import DEVICES
from parcpd.base.errors import InputError
from parcpd.base.text import size_text
from parcpd.kernels.gpu import cuda
from parcpd.parallel.group import Group
from parcpd.parallel.launcher import launched_processes

LIBRARY_BYTES = 300e6  # cuBLAS's code and workspace, which it takes at its first call


def check_device(device: object) -> None:
    if not isinstance(device, str) or device not in DEVICES:
        raise InputError(f"device must be 'cpu' or 'gpu'; got {device!r}")


def claim_gpu(group: Group) -> None:
    """Collective: the processes of a node take its visible cards in turn.

    A lone process keeps the card that its program chose.
    """
    is_lone = group.size == launched_processes() == 1
    with group.sharing_failure():
        cuda.use_card(None if is_lone else group.neighbours.index_on_node)


def gpu_room(group: Group) -> float:
    """Collective: the bytes that any process may still take on its card, which it may share."""
    card = socket.gethostname(), cuda.use_card(None)
    sharers = group.all_gather(card).count(card)
    free, pooled = cuda.free_bytes()
    return min(group.all_gather(max(0, free / sharers + pooled - LIBRARY_BYTES)))


def require_gpu_memory(group: Group, size: float, what: str) -> None:
    """Collective: refuse `what`, which takes `size` more bytes on each process's card."""
    if size > (room := gpu_room(group)):
        raise InputError(
            f"{what} needs {size_text(size)} of GPU memory per process, but only {size_text(room)} "
            "is free; use more GPUs, or float32, or the CPU"
        )
