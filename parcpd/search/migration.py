"""Records of checkpoint format 1, rewritten as those of format 2. The arrays stay as they are."""

from __future__ import annotations

from parcpd.search.schema import Record

# Format 1 numbered the phases. A run that had just handed over had made no sweep in its new one.
FOLLOWING = {"amdm": "momentum", "hybrid": "als", "core": "polish"}
SWEEP_FIELDS = "phase", "rel_error", "loss", "size", "change", "discarded", "seconds"


def from_version_1(record: Record) -> Record:
    """It holds the starts on a core without the core, so that short search begins again."""
    saved = [] if record["core_sides"] else sorted(record["runs"], key=lambda run: run["start"])
    runs = [_run(run) for run in saved if run["history"]]
    decided = bool(runs) and record["winner"] is not None
    starts, agreeing = record["tally"] if runs else (1, 1)
    candidates = {
        "runs": [] if decided else runs,
        "best": runs[0] if runs else None,
        "decided": decided,
        "starts": starts,
        "agreeing": agreeing,
        "shared_core": decided and runs[0]["phase"] == "polish",
        "held": None,
        "free": None,
        "bounded": False,
        "core": None,
    }
    limits = {"tol": record["tol"], "max_sweeps": 0}
    return {"candidates": candidates, "seconds": record["seconds"], **limits}


def _run(run: Record) -> Record:
    history, phase = run["history"], run["history"][-1]["phase"]
    return {
        "start": run["start"],
        "phase": FOLLOWING[phase] if run["phase_began"] == len(history) else phase,
        "phase_began": run["phase_began"],
        "bound": 0,
        "state": _state(run["state"]),
        "best": _state(run["best"]),
        "history": [[sweep[name] for name in SWEEP_FIELDS] for sweep in history],
        "stop": run["stop"],
    }


def _state(state: Record) -> Record:
    places = {name: state[name]["array"] for name in ("weights", "factors")}
    return state | places | {"memory": {name: v["array"] for name, v in state["memory"].items()}}
