"""What a fit returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from parcpd.model import CPModel
from parcpd.solve.state import Sweep


@dataclass(frozen=True)
class Result:
    """The outcome of `cp`, the same on every process. The history is that of the best start."""

    model: CPModel
    rel_error: float
    seconds: float
    converged: bool
    stop_reason: str
    interrupted: bool
    n_starts: int
    agreeing_starts: int
    degenerate: bool
    missing: int
    warnings: list[str]
    history: list[Sweep] = field(repr=False)

    @property
    def fit(self) -> float:
        return 1 - self.rel_error

    @property
    def sweeps(self) -> int:
        return len(self.history)

    def summary(self) -> dict[str, Any]:
        """Everything but the model and the history, as JSON values."""
        values = {k: v for k, v in vars(self).items() if k not in ("model", "history")}
        return {"rel_error": self.rel_error, "fit": self.fit, "sweeps": self.sweeps} | values
