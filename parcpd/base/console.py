"""Printing that does not end the work it tells of, as on a full disk or a closed pipe."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import TextIO


def say(text: str) -> None:
    """Write a line to standard error. If that fails, the line is lost and nothing else is."""
    with suppress(OSError):
        _write_line(sys.stderr, text)


def show(text: str) -> bool:
    """Write a line to standard output, and return whether that worked. If not, say why."""
    try:
        _write_line(sys.stdout, text)
    except OSError as error:
        say(f"parcpd: warning: cannot write to standard output: {error.strerror or error}")
        return False
    return True


def _write_line(stream: TextIO | None, text: str) -> None:
    if stream is None:  # it was closed when Python started
        return
    try:
        print(text, file=stream, flush=True)
    except OSError:
        _discard_unwritten(stream)
        raise


def _discard_unwritten(stream: TextIO) -> None:
    """Empty the buffer into the null device: a flush that fails at exit makes the exit code 120.

    The stream is then put back, since the disk may have room for a later line.
    """
    with suppress(OSError), open(os.devnull, "wb") as null:
        descriptor = stream.fileno()
        original = os.dup(descriptor)
        try:
            os.dup2(null.fileno(), descriptor)
            stream.flush()
        finally:
            os.dup2(original, descriptor)
            os.close(original)
