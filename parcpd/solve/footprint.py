"""The memory that a fit takes on the process with the largest block."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from parcpd.base.devices import GPU_PIECE_SCALE
from parcpd.base.partition import choose_grid, largest_block
from parcpd.base.types import Shape
from parcpd.data.blocks import WHOLE_COPY_BYTES
from parcpd.data.observed import Observed
from parcpd.data.streamed.file_block import tile_bytes
from parcpd.data.streamed.streamed_block import modes_served, partial_entries
from parcpd.kernels.dense import loss_pass
from parcpd.kernels.dense.imputation import TILE_ENTRIES
from parcpd.kernels.dense.passes import is_large, plan_passes
from parcpd.kernels.khatri_rao import optimal_split
from parcpd.parallel.gpus import gpu_room, require_gpu_memory
from parcpd.parallel.group import Group
from parcpd.parallel.memory import INTERPRETER_BYTES, has_memory, memory_per_process, require_memory
from parcpd.terms.choice import slice_weights
from parcpd.terms.incomplete import needs_row_systems, pairs_per_pass
from parcpd.terms.least_squares import float32_copy_bytes

COMPILER_BYTES = 90e6
SLICE_COUNTS = 2  # vectors with a number for each slice of a tensor with gaps
CUDA_HOST_BYTES = 700e6  # the driver, cuBLAS and the compiler
GPU_PIECES, GPU_FACTOR_COPIES = 3, 10  # that are on a GPU at once
WHOLE_COPIES = 3  # of the factors, where a start is made from a whole model
STARTS_BYTES = 100e6  # what a search that chooses its number of starts may hold of them


def start_bytes(lengths: Shape, rank: int) -> int:
    """A start that waits to be compared keeps its factors, its momentum and its best factors."""
    return 3 * 8 * rank * sum(lengths)


@dataclass(frozen=True)
class Footprint:
    """The counts of arrays follow the code; `scripts.checks.memory` holds them to measurements."""

    shape: Shape
    itemsize: int
    rank: int
    starts: int = 1
    searches: bool = False  # it may add a float32 copy of a small block
    adds_starts: bool = False  # as many as it sees fit
    spectral: bool = False  # it has AMDM sweeps
    stacked_copies: int = 0  # of all the factors, that the method remembers
    incomplete: bool = False
    row_systems: bool = False
    preprocessed: bool = False
    other_work: float = 0  # bytes held between sweeps
    on_gpu: bool = False
    newton: bool = False  # it has another loss, or weights that are not by slice
    weights_bytes: float = 0  # of the entries' weights, as they are held
    gathers_rows: bool = False
    whole_copies: int = 0  # of all the factors, on every process
    streamed_in: float = 0  # the memory of a process that streams its block

    @classmethod
    def of(cls, observed: Observed, rank: int, **needs: Any) -> Footprint:
        missing, tensor = observed.missing, observed.tensor
        if missing:
            needs = {"incomplete": True, "row_systems": needs_row_systems(missing)} | needs
        if not observed.is_plain:
            weights = observed.weights
            held = (*weights.whole, weights.block) if weights else ()
            own = sum(array.nbytes for array in held if array is not None)
            needs["weights_bytes"] = max(observed.layout.group.all_gather(own))
            needs["newton"] = not slice_weights(observed)
        needs |= {"preprocessed": bool(observed.preprocessing), "on_gpu": tensor.device == "gpu"}
        if tensor.storage == "streamed":
            needs["streamed_in"] = memory_per_process(observed.layout.group)
        return cls(tensor.shape, tensor.dtype.itemsize, rank, **needs)

    def require(self, group: Group, grid: Shape) -> None:
        """Collective: refuse a fit that has no room."""

        def bytes_with(processes: int) -> float:
            return self.bytes_on(choose_grid(self.shape, processes))

        starts = f" with {self.starts} starts" if self.starts > 1 else ""
        what = f"a fit of rank {self.rank}{starts}"
        require_memory(group, self.bytes_on(grid), what, bytes_with)
        if self.on_gpu:
            require_gpu_memory(group, self._gpu_bytes(grid), f"beside the tensor, {what}")

    def has_room(self, group: Group, grid: Shape) -> bool:
        """Collective."""
        on_host = has_memory(group, self.bytes_on(grid))
        return on_host and (not self.on_gpu or self._gpu_bytes(grid) <= gpu_room(group))

    def bytes_on(self, grid: Shape) -> float:
        """Of the host's memory, with the interpreter, and with the block if it is there."""
        block, rank, order = largest_block(self.shape, grid), self.rank, len(self.shape)
        # A probe has a Gram matrix, and under AMDM also Z and the change of basis. The present
        # state, the best and the next each have their probes, and a solve needs a few more.
        squares = (
            8 * rank**2 * (3 * order * (3 if self.spectral else 1) + (10 if self.spectral else 6))
        )
        if squares > 1e18:  # past any machine, and past the cost model's floats
            return squares
        copies = (7 if self.spectral else 3) + self.stacked_copies
        whole = WHOLE_COPIES if self.newton or self.gathers_rows else self.whole_copies
        factors = 8 * rank * (copies * sum(block) + whole * sum(self.shape))
        factors += 8 * SLICE_COUNTS * sum(self.shape) * self.incomplete
        waiting: float = (self.starts - 1) * start_bytes(block, rank)
        if self.adds_starts:
            waiting = max(waiting, min(32 * start_bytes(block, rank), STARTS_BYTES))
            waiting = max(waiting, start_bytes(block, rank))
        held = INTERPRETER_BYTES + squares + factors + waiting + self._row_system_bytes(block)
        held += self.weights_bytes + self._newton_bytes(block)
        if self.on_gpu:
            return held + CUDA_HOST_BYTES
        compiler = COMPILER_BYTES * is_large(
            math.prod(block) * (loss_pass.HEAVINESS if self.newton else 1)
        )
        if self.streamed_in:
            return held + compiler + self._streaming_bytes(block)
        return held + compiler + math.prod(block) * self.itemsize + self._work_bytes(block)

    def _streaming_bytes(self, block: Shape) -> float:
        """The tiles, and the result of a pass over the entries and of one over the gaps."""

        def partial(columns_bytes: int) -> int:
            counts = (
                (k, modes_served(block, k, len(block) - 1, columns_bytes, self.streamed_in))
                for k in range(len(block))
            )
            return columns_bytes * max(partial_entries(block, *pair) for pair in counts)

        tiles = tile_bytes(self.itemsize) * (1.5 if self.incomplete or self.searches else 1)
        passes = max(self.other_work, partial(self.rank * self.itemsize))
        for_gaps = partial(8 * min(self._pairs, pairs_per_pass(block))) * self.row_systems
        return min(tiles, 3 * math.prod(block) * self.itemsize) + passes + for_gaps

    def _gpu_bytes(self, grid: Shape) -> float:
        """Beyond the block and the marks of its missing entries, which are already there."""
        block = largest_block(self.shape, grid)
        pieces = GPU_PIECES * 8 * min(math.prod(block), GPU_PIECE_SCALE * TILE_ENTRIES)
        return self._work_bytes(block) + pieces + GPU_FACTOR_COPIES * 8 * self.rank * sum(block)

    def _work_bytes(self, block: Shape) -> float:
        copy = float32_copy_bytes(block, self.rank) if self.searches and self.itemsize == 8 else 0
        return copy + max(self.other_work, self._pass_bytes(block)) + self._missing_bytes(block)

    def _pass_bytes(self, block: Shape) -> float:
        passes, split = (
            plan_passes(block, False, self.itemsize, self.rank, True, self.on_gpu),
            optimal_split(block),
        )
        # The true error copies the model's longer Khatri-Rao half, while a pass's result is held.
        held = max(math.prod(block[k] for k in step.kept) for step in passes) * self.itemsize
        if self.on_gpu:  # where the estimate of AMDM's error takes as much again
            return self.rank * held + max(step.work_bytes for step in passes)
        half = 8 * max(math.prod(block[:split]), math.prod(block[split:]))
        return max(self.rank * (held + 2 * half), *(step.work_bytes for step in passes))

    def _missing_bytes(self, block: Shape) -> float:
        """A bit for each entry and an imputed copy or tile; for row systems, the mask's passes."""
        entries = math.prod(block)
        size = (
            entries / 8 + min(entries * self.itemsize, WHOLE_COPY_BYTES) if self.incomplete else 0
        )
        if self.preprocessed:
            size += min(entries * self.itemsize, WHOLE_COPY_BYTES)
            size += entries if self.incomplete and not self.row_systems else 0
        if self.row_systems:
            width = min(self._pairs, pairs_per_pass(block))
            passes = plan_passes(block, False, 8, width, True, self.on_gpu)
            size += entries + max(step.work_bytes for step in passes)
        return size

    def _newton_bytes(self, block: Shape) -> float:
        """Each row's system and its copies, the pairs of columns, and a flag for each entry."""
        rows = max(self.shape if self.gathers_rows else block)
        if not self.newton:
            by_row = self.weights_bytes or (self.gathers_rows and self.row_systems)
            return 8 * rows * self.rank * (2 * self.rank * bool(by_row) + 6 * self.gathers_rows)
        pairs = self.rank * (self.rank + 1) // 2
        tile = min(math.prod(block), loss_pass.TILE_ENTRIES)
        size = pairs * (sum(block) + 2 * max(block) + 4 * loss_pass.LONGEST_RUN) + 16 * tile
        return 8 * (size + 3 * rows * self.rank**2) + math.prod(block) * self.incomplete

    def _row_system_bytes(self, block: Shape) -> float:
        size = self._pairs * sum(block) + (2 * self._pairs + self.rank**2) * max(block)
        return 8 * size if self.row_systems else 0

    @property
    def _pairs(self) -> int:
        return self.rank**2 if self.spectral else self.rank * (self.rank + 1) // 2
