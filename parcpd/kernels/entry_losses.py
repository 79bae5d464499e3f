"""The loss of a datum x against the model's entry m.

Each formula is written once, for `maths` that is NumPy or the vector code of `jit.vector_maths`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from parcpd.base.types import Array

LEAST_RATE = 1e-100  # of the typical entry; it keeps a model of zeros from dividing by zero


@dataclass(frozen=True)
class EntryLoss:
    """Least squares, (x - m)^2 / 2. Other losses override what differs."""

    threshold: float = 0  # for a loss that has one, in the data's units

    name = "gaussian"
    domain = ""  # in words, if some numbers lie outside it
    positive = False  # the model must be
    majorised = True  # the parabola of `slopes` lies above the loss, so its least point is safe
    compiled = True
    # Scaling x and m by c scales the excess by c to this power. None if it has no such rule.
    degree: ClassVar[int | None] = 2

    def excess(self, x: Any, m: Any, threshold: Any, maths: Any) -> Any:
        """The loss less a term in x alone, which makes it half the deviance."""
        return 0.5 * (x - m) * (x - m)

    def slopes(self, x: Any, m: Any, threshold: Any, maths: Any) -> tuple[Any, Any]:
        """The derivative in m, and a curvature that is not negative."""
        return m - x, 1 + 0 * m

    def mean(self, m: Any, maths: Any) -> Any:
        """What the model predicts for x."""
        return m

    def least(self, x: Array) -> Array | float:
        """The least excess that any m gives."""
        return 0.0

    def outside(self, x: Array) -> Array:
        raise NotImplementedError

    def baseline(self, mean: float) -> tuple[float, float]:
        """The constant model that others are measured against, and the usual curvature.

        Unless the loss has no `degree`, the data are in units of their root mean square.
        """
        return 0.0, 1.0

    def of_constant(self, mean: float, m: float) -> float | None:
        """The mean loss of a constant model, where the loss is not the excess."""
        return None


class Poisson(EntryLoss):
    """m - x log m."""

    name, domain, positive, majorised, degree = "poisson", "counts, at least 0", True, False, 1

    def excess(self, x: Any, m: Any, threshold: Any, maths: Any) -> Any:
        ratio = maths.maximum(m, LEAST_RATE) / maths.maximum(x, LEAST_RATE)
        return maths.where(x > LEAST_RATE, x * _divergence(ratio, maths), m)

    def slopes(self, x: Any, m: Any, threshold: Any, maths: Any) -> tuple[Any, Any]:
        inverse = 1 / maths.maximum(m, LEAST_RATE)
        return 1 - x * inverse, x * inverse * inverse

    def outside(self, x: Array) -> Array:
        return x < 0

    def baseline(self, mean: float) -> tuple[float, float]:
        """The curvature is sum(x) / sum(x^2), which stays near 1 / x however many are zero."""
        return mean or 1, mean or 1  # a blank sample may be scored

    def of_constant(self, mean: float, m: float) -> float:
        return m - mean * math.log(m)


class Gamma(EntryLoss):
    """x / m + log m."""

    name, domain, positive, majorised, degree = "gamma", "numbers above 0", True, False, 0

    def excess(self, x: Any, m: Any, threshold: Any, maths: Any) -> Any:
        return _divergence(maths.maximum(x / maths.maximum(m, LEAST_RATE), 1e-300), maths)

    def slopes(self, x: Any, m: Any, threshold: Any, maths: Any) -> tuple[Any, Any]:
        """The true curvature, (2 x - m) / m^3, can be negative. x / m^3 has the same mean."""
        inverse = 1 / maths.maximum(m, LEAST_RATE)
        ratio = x * inverse
        return (1 - ratio) * inverse, maths.maximum(ratio, 1) * inverse * inverse

    def outside(self, x: Array) -> Array:
        return x <= 0

    def baseline(self, mean: float) -> tuple[float, float]:
        return mean, 1 / mean**2

    def of_constant(self, mean: float, m: float) -> float:
        return mean / m + math.log(m)


class Bernoulli(EntryLoss):
    """log(1 + e^m) - x m, where m is the log of the odds."""

    name, domain, majorised, degree = "bernoulli", "0 or 1", False, None

    def excess(self, x: Any, m: Any, threshold: Any, maths: Any) -> Any:
        return maths.log1p(maths.exp(-abs(m))) + (maths.maximum(m, 0) - x * m)

    def slopes(self, x: Any, m: Any, threshold: Any, maths: Any) -> tuple[Any, Any]:
        """Where the model is sure and wrong, the true curvature would allow an endless step."""
        p = self.mean(m, maths)
        return p - x, maths.maximum(p * (1 - p), 0.25 * (p - x) * (p - x))

    def mean(self, m: Any, maths: Any) -> Any:
        odds = maths.exp(-abs(m))
        return maths.where(m > 0, 1, odds) / (1 + odds)

    def outside(self, x: Array) -> Array:
        return (x != 0) & (x != 1)

    def baseline(self, mean: float) -> tuple[float, float]:
        mean = min(max(mean, 1e-9), 1 - 1e-9)
        return math.log(mean / (1 - mean)), mean * (1 - mean)


class HuberLoss(EntryLoss):
    """r^2 / 2 for a residual r up to the threshold d, and d (|r| - d / 2) beyond."""

    name = "huber"

    def excess(self, x: Any, m: Any, threshold: Any, maths: Any) -> Any:
        size = abs(x - m)
        within = maths.minimum(size, threshold)
        return within * (size - 0.5 * within)

    def slopes(self, x: Any, m: Any, threshold: Any, maths: Any) -> tuple[Any, Any]:
        weight = threshold / maths.maximum(abs(x - m), threshold)
        return weight * (m - x), weight


def _divergence(ratio: Any, maths: Any) -> Any:
    """Grouped so that it keeps its digits near a ratio of 1, as in an exact fit."""
    return (ratio - 1) - maths.log(ratio)


GAUSSIAN = EntryLoss()
LOSSES = {kind.name: kind for kind in (EntryLoss, Poisson, Bernoulli, Gamma, HuberLoss)}
