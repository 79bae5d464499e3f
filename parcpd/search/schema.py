"""A search's candidates as JSON values and whole arrays, which any grid can take up again.

Every stored field is named here, so renaming one in the code cannot change the format.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from parcpd.base.archive import Member
from parcpd.base.types import Array
from parcpd.parallel import long_rows
from parcpd.parallel.grid import Grid
from parcpd.parallel.group import ALONE, Group
from parcpd.parallel.spread_rows import SpreadRows, own_part
from parcpd.search.candidates import Candidates, Core, Kind, Tally
from parcpd.solve.state import Run, State, Stop, Sweep
from parcpd.terms.tucker import Tucker

Record = dict[str, Any]


@dataclass(frozen=True)
class Snapshot:
    """`record` refers to the arrays by their places in the list."""

    record: Record
    arrays: list[Any]  # long ones are still spread over the processes, or still in the file


def is_spread(layout: Grid) -> bool:
    """Whether its factors go to and from the file in pieces."""
    is_shared = layout.group.size > 1 and isinstance(layout.box[0], slice)
    return is_shared and max(layout.shape) > long_rows.LONG_ROWS


class Encoder:
    """Collective. The factors of all modes are stacked in one array."""

    def __init__(self, layout: Grid, arrays: list[Any]) -> None:
        self.layout, self.arrays = layout, arrays

    def candidates(self, candidates: Candidates) -> Record:
        return {
            "runs": [self.run(run) for run in candidates.runs],
            "best": candidates.best and self.run(candidates.best),
            "decided": candidates.decided,
            "starts": candidates.tally.starts,
            "agreeing": candidates.tally.agreeing,
            "shared_core": candidates.tally.shared_core,
            "held": candidates.held and self.state(candidates.held),
            "free": candidates.free and self.state(candidates.free),
            "bounded": candidates.bounded,
            "core": candidates.core and self.core(candidates.core),
        }

    def core(self, core: Core) -> Record:
        tucker = core.tucker
        return {
            "entries": self.array(tucker.core),
            "bases": [self.rows({mode: basis}) for mode, basis in enumerate(tucker.bases)],
            "lost": tucker.lost,
            "observed": tucker.observed,
            "kind": core.kind.value,
            "is_constrained": core.is_constrained,
            "imputations": core.imputations,
            "imputed_error": core.imputed_error,
            "candidates": Encoder(
                _core_layout(tucker, core.is_constrained), self.arrays
            ).candidates(core.candidates),
        }

    def run(self, run: Run) -> Record:
        stop = run.stop
        return {
            "start": run.start,
            "phase": run.phase,
            "phase_began": run.phase_began,
            "bound": run.bound,
            "state": self.state(run.state),
            "best": None if run.best.factors is run.state.factors else self.state(run.best.bare()),
            "history": [
                [s.phase, s.rel_error, s.loss, s.size, s.change, s.discarded, s.seconds]
                for s in run.history
            ],
            "stop": stop and {"reason": stop.reason, "converged": stop.converged},
        }

    def state(self, state: State) -> Record:
        return {
            "weights": self.array(state.weights),
            "factors": self.stacked(state.factors),
            "error": state.error,
            "loss": state.loss,
            "uncertainty": state.uncertainty,
            "damping": state.damping,
            "memory": {name: self.stacked(value) for name, value in state.memory.items()},
        }

    def stacked(self, own: Array | tuple[Array, ...]) -> int:
        """A vector as it is; or all rows of factors, which may be an array's last two axes."""
        if isinstance(own, tuple):
            return self.rows(dict(enumerate(own)))
        if own.ndim == 1:
            return self.array(own)
        return self.rows(dict(enumerate(self.layout.unstacked(own))))

    def rows(self, parts: dict[int, Array]) -> int:
        layout = self.layout
        if is_spread(layout):
            return self.array(SpreadRows(layout, parts))
        whole = [layout.all_rows(mode, np.moveaxis(part, -2, 0)) for mode, part in parts.items()]
        return self.array(np.moveaxis(np.concatenate(whole), 0, -2))

    def array(self, array: Any) -> int:
        self.arrays.append(array)
        return len(self.arrays) - 1


class Decoder:
    """Collective over `group`, whose process 0 has the file."""

    def __init__(self, group: Group, layout: Grid, arrays: list[Any]) -> None:
        self.group, self.layout, self.arrays = group, layout, arrays

    def candidates(self, record: Record) -> Candidates:
        return Candidates(
            runs=tuple(map(self.run, record["runs"])),
            best=record["best"] and self.run(record["best"]),
            decided=record["decided"],
            tally=Tally(record["starts"], record["agreeing"], record["shared_core"]),
            held=record["held"] and self.state(record["held"]),
            free=record["free"] and self.state(record["free"]),
            bounded=record["bounded"],
            core=record["core"] and self.core(record["core"]),
        )

    def core(self, record: Record) -> Core:
        bases = [self.rows(place, [mode]) for mode, place in enumerate(record["bases"])]
        entries = self.whole(record["entries"])
        tucker = Tucker(self.layout, entries, bases, record["lost"], record["observed"])
        return Core(
            tucker=tucker,
            kind=Kind(record["kind"]),
            is_constrained=record["is_constrained"],
            imputations=record["imputations"],
            imputed_error=record["imputed_error"],
            candidates=Decoder(
                self.group, _core_layout(tucker, record["is_constrained"]), self.arrays
            ).candidates(record["candidates"]),
        )

    def run(self, record: Record) -> Run:
        state, stop, lines = self.state(record["state"]), record["stop"], record["history"]
        return Run(
            start=record["start"],
            phase=record["phase"],
            phase_began=record["phase_began"],
            bound=record["bound"],
            state=state,
            best=self.state(record["best"]) if record["best"] else state,
            history=tuple(Sweep(n, record["start"], *line) for n, line in enumerate(lines, 1)),
            stop=stop and Stop(stop["reason"], stop["converged"]),
        )

    def state(self, record: Record) -> State:
        memory: dict[str, Any] = {name: self.stacked(at) for name, at in record["memory"].items()}
        if "factors" in memory:
            memory["factors"] = tuple(self.layout.unstacked(memory["factors"]))
        return State(
            weights=self.arrays[record["weights"]],
            factors=tuple(self.layout.unstacked(self.stacked(record["factors"]))),
            error=record["error"],
            loss=record["loss"],
            uncertainty=record["uncertainty"],
            damping=record.get("damping", 0),
            memory=memory,
        )

    def stacked(self, place: int) -> Array:
        is_vector = len(self.arrays[place].shape) == 1
        return self.arrays[place] if is_vector else self.rows(place, range(len(self.layout.shape)))

    def rows(self, place: int, modes: Sequence[int]) -> Array:
        layout, stored = self.layout, self.arrays[place]
        lengths = [layout.shape[mode] for mode in modes]
        if isinstance(stored, Member):
            return own_part(self.group, stored, lengths, [layout.box[mode] for mode in modes])
        parts = np.split(np.moveaxis(stored, -2, 0), np.cumsum(lengths[:-1], dtype=int))
        own = [layout.rows_of(mode, part) for mode, part in zip(modes, parts, strict=True)]
        return np.ascontiguousarray(np.moveaxis(np.concatenate(own), 0, -2))

    def whole(self, place: int) -> Array:
        if not isinstance(stored := self.arrays[place], Member):
            return stored
        return own_part(self.group, stored, [stored.shape[-2]], [slice(0, stored.shape[-2])])


def _core_layout(tucker: Tucker, is_constrained: bool) -> Grid:
    return Grid(ALONE, tucker.layout.shape if is_constrained else tucker.core.shape)
