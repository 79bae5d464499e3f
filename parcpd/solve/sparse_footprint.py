"""The memory that a fit of a sparse tensor takes on the fullest process."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from parcpd.base.types import Shape
from parcpd.data.observed import Observed
from parcpd.data.sparse.listed import Listed
from parcpd.parallel.group import Group
from parcpd.parallel.memory import INTERPRETER_BYTES, require_memory
from parcpd.solve.footprint import COMPILER_BYTES, WHOLE_COPIES, Footprint

SORTING_BYTES = 32  # for each entry, while a sorted copy is made


@dataclass(frozen=True)
class SparseFootprint(Footprint):
    nonzeros: int = 0  # on this process, as are the rows
    rows: Shape = ()

    def require(self, group: Group, grid: Shape) -> None:
        require_memory(group, self.bytes_on(grid), f"a fit of rank {self.rank}")

    def bytes_on(self, grid: Shape) -> float:
        order, rank = len(self.shape), self.rank
        index_bytes = sum(2 if length <= 1 << 16 else 4 for length in self.rows)
        for_entry = (order + 1) * self.itemsize + order * index_bytes + SORTING_BYTES
        copies = (
            5 + 2 * self.spectral + self.stacked_copies + 3 * (self.starts - 1 or self.adds_starts)
        )
        factors = 8 * rank * (copies * sum(self.rows) + WHOLE_COPIES * sum(self.shape))
        longest = max(self.shape if self.gathers_rows else self.rows)
        squares = 8 * rank**2 * (10 * order + 2 * longest * self.row_systems)
        return INTERPRETER_BYTES + COMPILER_BYTES + for_entry * self.nonzeros + factors + squares


def footprint_of(observed: Observed, rank: int, **needs: Any) -> Footprint:
    if not isinstance(observed, Listed):
        return Footprint.of(observed, rank, **needs)
    listed = observed.tensor.listed
    needs |= {"nonzeros": len(listed.values), "rows": listed.lengths}
    needs["row_systems"] = bool(observed.missing) or not observed.is_plain
    return SparseFootprint(observed.tensor.shape, listed.values.itemsize, rank, **needs)
