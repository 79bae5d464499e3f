"""A search's progress as JSON values and whole arrays, which any grid can take up again."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from parcpd.model import Array
from parcpd.parallel.grid import Grid
from parcpd.parallel.group import ALONE
from parcpd.solve.state import Run, State, Stop, Sweep
from parcpd.strategies.search import Progress


@dataclass(frozen=True)
class Snapshot:
    """`record` refers to the arrays by their places in the list."""

    record: dict[str, Any]
    arrays: list[Array]


def freeze(progress: Progress, layout: Grid, seconds: float, tol: float) -> Snapshot:
    """Collective. While a core is being searched, it is that search."""
    arrays, sides, guesses = list[Array](), progress.core_sides, progress.core_guesses
    if progress.core is not None:
        progress, layout = progress.core, Grid(ALONE, sides)

    def stored(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        arrays.append(_all_rows(layout, value) if value.ndim > 1 else value)
        return {"array": len(arrays) - 1}

    def of_state(state: State) -> dict[str, Any]:
        values = vars(state) | {"factors": np.concatenate(state.factors)}
        del values["probes"]
        memory = {name: stored(value) for name, value in state.memory.items()}
        return {name: stored(value) for name, value in values.items()} | {"memory": memory}

    def of_run(run: Run) -> dict[str, Any]:
        return vars(run) | {
            "state": of_state(run.state),
            "best": of_state(run.best),
            "history": [vars(record) for record in run.history],
            "stop": run.stop and vars(run.stop),
        }

    runs = [of_run(run.portable()) for run in progress.runs.values()]
    record: dict[str, Any] = {"runs": runs, "winner": progress.winner, "tally": progress.tally}
    record |= {"core_sides": sides, "core_guesses": guesses}
    return Snapshot(record | {"seconds": seconds, "tol": tol}, arrays)


def thaw(snapshot: Snapshot, layout: Grid, tol: float) -> tuple[Progress, float]:
    """The progress, and the seconds that it took."""
    record, sides = snapshot.record, tuple(snapshot.record["core_sides"])
    layout = Grid(ALONE, sides) if sides else layout

    def restored(values: dict[str, Any]) -> dict[str, Any]:
        arrays = {
            k: snapshot.arrays[v["array"]]
            for k, v in values.items()
            if isinstance(v, dict) and "array" in v
        }
        return values | {k: _own_rows(layout, a) if a.ndim > 1 else a for k, a in arrays.items()}

    def state_of(saved: dict[str, Any]) -> State:
        values = restored(saved)
        factors = tuple(layout.unstacked(values["factors"]))
        values.update(factors=factors, memory=restored(values["memory"]))
        return State(**values)

    def run_of(saved: dict[str, Any]) -> Run:
        # Under another tolerance, the best start has to converge anew.
        reopened = tol != record["tol"] and record["winner"] is not None
        parts: dict[str, Any] = {
            "state": state_of(saved["state"]),
            "best": state_of(saved["best"]),
            "history": [Sweep(**sweep) for sweep in saved["history"]],
            "stop": Stop(**saved["stop"]) if saved["stop"] and not reopened else None,
        }
        return Run(**saved | parts)

    runs = {saved["start"]: run_of(saved) for saved in record["runs"]}
    progress = Progress(runs, record["winner"], tuple(record["tally"]))
    if sides:
        progress = Progress(core=progress, core_sides=sides)
        progress.core_guesses = record.get("core_guesses", 0)
    return progress, record["seconds"]


def _all_rows(layout: Grid, stacked: Array) -> Array:
    parts = enumerate(layout.unstacked(stacked))
    whole = np.concatenate([layout.all_rows(k, np.moveaxis(part, -2, 0)) for k, part in parts])
    return np.moveaxis(whole, 0, -2)


def _own_rows(layout: Grid, stacked: Array) -> Array:
    parts = np.split(np.moveaxis(stacked, -2, 0), np.cumsum(layout.shape[:-1]))
    return np.ascontiguousarray(np.moveaxis(np.concatenate(layout.own_rows(parts)), 0, -2))
