"""What a fit returns."""

from __future__ import annotations

import math
import textwrap
from dataclasses import dataclass, field
from typing import Any

from parcpd.analysis.findings import BOUNDED, agreement, deviance_text
from parcpd.base.text import Displayed, counted, explained_text
from parcpd.model.cp_model import CPModel
from parcpd.solve.state import Sweep


@dataclass(frozen=True)
class Result(Displayed):
    """The outcome of `cp`, the same on every process. The history is that of the best start.

    docs/python.md describes each field.

    Examples
    --------
    >>> result = parcpd.cp(np.ones((2, 3, 4)), 1)
    >>> weights, factors = result.model
    >>> round(result.fit, 6), result.stop_reason
    (1.0, 'converged: the fit is exact to rounding')
    """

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
    bounded: bool = False
    shared_core: bool = False
    checkpoint_failed: bool = False
    objective: float = math.nan
    loss: str = "gaussian"  # with Huber's threshold, as in "huber:0.25"
    explained: float | None = None  # of the deviance, if the fit is not plain least squares
    models: list[CPModel] = field(default_factory=list, repr=False)

    @property
    def fit(self) -> float:
        return 1 - self.rel_error

    @property
    def sweeps(self) -> int:
        return len(self.history)

    def summary(self) -> dict[str, Any]:
        """Everything but the models and the history, as JSON values."""
        values = {k: v for k, v in vars(self).items() if k not in ("model", "models", "history")}
        values["objective"] = self.objective if math.isfinite(self.objective) else None
        return {"rel_error": self.rel_error, "fit": self.fit, "sweeps": self.sweeps} | values

    def __str__(self) -> str:
        lines = [
            self.stop_reason,
            f"rank {self.model.rank}: relative error {self.rel_error:.6g} after "
            f"{counted(self.sweeps, 'sweep')} and {self.seconds:.3g} s",
            f"it explains {explained_text(self.rel_error)} of the sum of squares",
        ]
        if self.explained is not None:
            lines[-1] = (
                f"objective {self.objective:.10g}: it {deviance_text(self.loss, self.explained)}"
            )
        if self.missing:
            share = self.missing / math.prod(self.model.shape)
            lines.append(
                f"{self.missing:,} entries ({share:.1%}) are missing, and not in the error"
            )
        if self.n_starts > 1:
            found = agreement(self.agreeing_starts, self.n_starts, self.shared_core)
            lines.append(textwrap.fill(found, 100))
        if self.bounded:
            lines.append(textwrap.fill(f"the model is bounded: {BOUNDED}", 100))
        elif self.degenerate and "degenerate" not in self.stop_reason:
            lines.append("some components nearly cancel, so the model is degenerate")
        return "\n".join(lines)
