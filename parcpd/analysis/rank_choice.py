"""Which of the scanned ranks to suggest, and why. docs/diagnostics.md states the rule."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from parcpd.base.text import abridged
from parcpd.base.types import Array, Shape

Row = dict[str, Any]

STANDARD_ERRORS = 2
LEAST_GAIN = 1e-3
MOSTLY_UNEXPLAINED = 0.5  # below this error, a few wild predictions do not condemn a model
SHARP = 3  # at an elbow, a component gains this many times what any later one does
FAILURES = 3  # ranks in a row that do not replicate; after fewer, a higher one often does again


@dataclass(frozen=True)
class RankChoice:
    rows: Sequence[Row]  # by rising rank
    shape: Shape
    observed: int
    resolution: float  # the error of an exact fit

    def suggestion(self) -> tuple[int | None, str]:
        row, reason = self._choose()
        if row is None:
            return None, reason
        # Components that cancel in an exact fit are what the data hold. Others may be diverging.
        if row["bounded"] or (row["degenerate"] and row["rel_error"] > self.resolution):
            flaw = "would diverge without a bound" if row["bounded"] else "cancel one another"
            reason = f"rank {row['rank']} would be chosen, but its components {flaw}"
            lower = [r for r in self.rows if r["rank"] < row["rank"] and _is_sound(r)]
            if not lower:
                return None, f"{reason}; scan lower ranks, or try non-negativity or a ridge"
            row = lower[-1]
            reason += "; this is the highest rank below it that replicates and is not degenerate"
        if row is self.rows[0] and row["rank"] > 1:
            reason += "; lower ranks were not scanned"
        if row["degenerate"]:
            reason += "; but this model is degenerate, so do not interpret its components"
        elif _is_lone(row):
            reason += f"; but only 1 start of {row['n_starts']} found this model"
        return row["rank"], reason

    def _choose(self) -> tuple[Row | None, str]:
        rows, last = self.rows, len(self.rows) - 1
        top = next(filter(self._is_unbeaten, range(len(rows))))
        if rows[top]["rel_error"] <= self.resolution:
            return rows[top], "it is the lowest rank scanned that fits the data exactly"
        if rows[top]["held_out_error"] >= 1 and rows[top]["rel_error"] > MOSTLY_UNEXPLAINED:
            return None, "no rank scanned predicts the held-out entries better than zeros do"
        leaves_noise = top < last and self._gain_after(top) <= self._noise_gain(
            rows[top + 1]["rank"]
        )
        # In correlated residuals there is always more to gain, unless the next fit has missed it.
        is_credible = max(rows[top]["held_out_cells"]) == 1 or not _is_lone(rows[top])
        if leaves_noise and is_credible and rows[top]["replicates"] is not False:
            return rows[top], (
                "no higher rank predicts held-out entries significantly better, and more "
                "components gain no more than they would from noise"
            )
        # After a fit that only one start found, the next may gain nothing by mere bad luck.
        elbows = [
            i
            for i in range(1, last)
            if _is_sound(rows[i]) and not _is_lone(rows[i]) and (i <= top or rows[i]["replicates"])
        ]
        if elbows and self._sharpness(best := max(elbows, key=self._sharpness)) >= SHARP:
            before, at = (rows[i]["rel_error"] for i in (best - 1, best))
            rest = (
                "no higher rank predicts held-out entries significantly better"
                if self._is_unbeaten(best)
                else "what is left is small structure rather than pure noise"
            )
            return rows[best], (
                f"the error falls from {before:.3g} to {at:.3g} at this rank, and then by at most "
                f"{-math.expm1(-self._gain_after(best)):.1%} per component; {rest}"
            )
        return self._without_elbow(top)

    def _without_elbow(self, top: int) -> tuple[Row | None, str]:
        """Replication alone decides, and only where a longer scan is unlikely to overturn it."""
        rows, last = self.rows, len(self.rows) - 1
        sound = [i for i, row in enumerate(rows) if row["replicates"] and not row["degenerate"]]
        if not sound:
            return None, "the error has no elbow, and no rank scanned has components that replicate"
        highest = sound[-1]
        listed = abridged([rows[i]["rank"] for i in sound], len(sound))
        found = f"the error has no elbow, and the ranks whose components replicate are {listed}"
        # One component replicates in nearly any data.
        is_settled = highest <= top < last or (last - highest >= FAILURES and highest <= top)
        if is_settled and rows[highest]["rank"] > 1:
            return rows[highest], f"{found}; this is the highest of them"
        if top == last:
            found += "; higher ranks may be better, so scan on"
        return None, found + ("; lower ranks were not scanned" if rows[0]["rank"] > 1 else "")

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
        So it takes at most the square of that from the residual's sum of squares, which in the same
        units is its degrees of freedom: the entries, less the unknowns of the other components. The
        error is the root of that sum, so its logarithm falls by -log(1 - taken / freedom) / 2.
        """
        freedom = self.observed - (rank - 1) * (sum(self.shape) - len(self.shape) + 1)
        taken = sum(map(math.sqrt, self.shape)) ** 2
        return -math.log1p(-taken / freedom) / 2 if taken < freedom else math.inf

    def _sharpness(self, index: int) -> float:
        """The gain that reaches this row, over the most that any later component gains."""
        return self._gain(index - 1, index) / max(self._gain_after(index), LEAST_GAIN)


def _is_gain(gains: Array) -> bool:
    doubt = STANDARD_ERRORS * gains.std(ddof=1) / math.sqrt(len(gains))
    return gains.mean() > max(doubt, LEAST_GAIN)


def _is_sound(row: Row) -> bool:
    return not row["degenerate"] and row["replicates"] is not False


def _is_lone(row: Row) -> bool:
    return row["n_starts"] > 1 and row["agreeing_starts"] == 1
