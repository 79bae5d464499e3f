"""FROSTT's format: no header, and on each line the indices and the value of an entry."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.text import shape_text
from parcpd.base.types import Array
from parcpd.data.sparse.sparse_tensor import SparseTensor
from parcpd.io.formats.entry_text import read_listed
from parcpd.io.formats.numbers import ROWS_COMPARED, check_last_number, next_words, open_text
from parcpd.io.stored import Source, Stored

# The format has no place for these facts, so parcpd writes them in a comment where it must.
NOTE = "# shape {}; unlisted entries are missing\n"
NOTED = re.compile(NOTE.format(r"(\d+(?:x\d+)+)"))


def arrays(source: Source) -> list[Stored]:
    with open_text(source.path) as file:
        first = file.readline()
        words = next_words(file, first)
    if len(words) < 3:
        raise InputError("each line must have two or more indices and then a value")
    check_last_number(source.path, compared=ROWS_COMPARED)
    if noted := NOTED.fullmatch(first):
        shape = source.shape or tuple(map(int, noted[1].split("x")))
        source = replace(source, shape=shape, unlisted=source.unlisted or "missing")
    if source.shape and len(source.shape) != len(words) - 1:
        raise InputError(
            f"its entries have {len(words) - 1} indices, but the shape is {source.shape}"
        )

    def base_of(least: Array, most: Array) -> int | Array:
        return np.minimum(least, 1) if source.index_base is None else source.index_base  # as SPLATT

    listed = read_listed(source, 0, len(words) - 1, source.shape, base_of)
    listed.unlisted = source.unlisted or "zero"
    return [listed]


def opening(tensor: SparseTensor, reaches_ends: bool) -> str:
    """A zero in the far corner gives the shape, where no other entry does."""
    if tensor.unlisted == "missing":
        return NOTE.format(shape_text(tensor.shape))
    return "" if reaches_ends else f"{' '.join(map(str, tensor.shape))} 0\n"
