"""Which of the scanned ranks to suggest, and why. docs/diagnostics.md states the rule."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from parcpd.diagnostics.consistency import INCONSISTENT
from parcpd.model import Array
from parcpd.partition import Shape

Row = dict[str, Any]

STANDARD_ERRORS = 2
LEAST_GAIN = 1e-3
MOSTLY_UNEXPLAINED = 0.5  # below this error, a few wild predictions do not condemn a model
SHARP = 3  # at an elbow, a component gains this many times what any later one does


@dataclass(frozen=True)
class RankChoice:
    rows: Sequence[Row]  # by rising rank
    shape: Shape
    observed: int
    resolution: float  # the error of an exact fit

    def suggestion(self) -> tuple[int, str]:
        row, reason = self._choose()
        if row is self.rows[0] and row["rank"] > 1:
            reason += "; lower ranks were not scanned"
        if row["degenerate"]:
            reason += "; but this model is degenerate, so do not interpret its components"
        elif row["n_starts"] > 1 and row["agreeing_starts"] == 1:
            reason += f"; but only 1 start of {row['n_starts']} found this model"
        return row["rank"], reason

    def _choose(self) -> tuple[Row, str]:
        rows, last = self.rows, len(self.rows) - 1
        top = next(filter(self._is_unbeaten, range(len(rows))))
        if rows[top]["rel_error"] <= self.resolution:
            return rows[top], "it is the lowest rank scanned that fits the data exactly"
        if rows[top]["held_out_error"] >= 1 and rows[top]["rel_error"] > MOSTLY_UNEXPLAINED:
            return rows[0], "no rank scanned predicts the held-out entries better than zeros do"
        if top < last and self._gain_after(top) <= self._noise_gain(rows[top + 1]["rank"]):
            return rows[top], (
                "no higher rank predicts held-out entries significantly better, and more "
                "components gain no more than they would from noise"
            )
        elbows = [i for i in range(1, min(top + 1, last)) if not rows[i]["degenerate"]]
        if elbows and self._sharpness(best := max(elbows, key=self._sharpness)) >= SHARP:
            before, at = (rows[i]["rel_error"] for i in (best - 1, best))
            return rows[best], (
                f"the error falls from {before:.3g} to {at:.3g} at this rank, and then by at most "
                f"{-math.expm1(-self._gain_after(best)):.1%} per component; what is left is small "
                "structure rather than pure noise"
            )
        return self._without_elbow(top)

    def _without_elbow(self, top: int) -> tuple[Row, str]:
        row = next(filter(_is_sound, self.rows[top::-1]), self.rows[top])
        if row is self.rows[-1]:
            return row, "it is the highest rank scanned, and higher ones may be better: scan on"
        if row is self.rows[top]:
            return row, "the error has no elbow, but no higher rank predicts significantly better"
        return row, (
            "the error has no elbow, and the higher ranks that predict better are degenerate or "
            f"have a core consistency under {INCONSISTENT}; choose one of those only to compress"
        )

    def _is_unbeaten(self, index: int) -> bool:
        return not any(self._beats(higher, self.rows[index]) for higher in self.rows[index + 1 :])

    def _beats(self, higher: Row, lower: Row) -> bool:
        """A paired comparison over the groups of held-out entries, by differences or by ratios.

        Where a few entries are far larger than the rest, only the ratios are steady.
        """
        shares = np.array([lower["held_out_shares"], higher["held_out_shares"]])
        error, logs = lower["held_out_error"], np.log(shares + self.resolution**2)
        differences = (shares[0] - shares[1]) * shares.shape[1] / max(error, self.resolution) ** 2
        return error > self.resolution and any(map(_is_gain, (differences, logs[0] - logs[1])))

    def _gain(self, low: int, high: int) -> float:
        """The fall in the error's logarithm per component, from one row to another."""
        a, b = self.rows[low], self.rows[high]
        ratio = max(a["rel_error"], self.resolution) / max(b["rel_error"], self.resolution)
        return math.log(ratio) / (b["rank"] - a["rank"])

    def _gain_after(self, index: int) -> float:
        return max(0, *(self._gain(index, later) for later in range(index + 1, len(self.rows))))

    def _noise_gain(self, rank: int) -> float:
        """The most that one component gains from white noise.

        A Gaussian tensor's best rank-one term is at most sum(sqrt(I_k)) standard deviations long.
        """
        freedom = self.observed - (rank - 1) * (sum(self.shape) - len(self.shape) + 1)
        taken = sum(map(math.sqrt, self.shape)) ** 2
        return -math.log1p(-taken / freedom) / 2 if taken < freedom else math.inf

    def _sharpness(self, index: int) -> float:
        return self._gain(index - 1, index) / max(self._gain_after(index), LEAST_GAIN)


def _is_gain(gains: Array) -> bool:
    doubt = STANDARD_ERRORS * gains.std(ddof=1) / math.sqrt(len(gains))
    return gains.mean() > max(doubt, LEAST_GAIN)


def _is_sound(row: Row) -> bool:
    consistency = row["core_consistency"]
    return not row["degenerate"] and (consistency is None or consistency >= INCONSISTENT)
