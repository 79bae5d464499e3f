"""Weighted unimodal regression, in linear time."""

from __future__ import annotations

import numpy as np

from parcpd.base.types import Array


def unimodal(target: Array, weights: Array, nonnegative: bool) -> Array:
    """The nearest vector that rises and then falls: the best rising prefix and falling suffix."""
    from scipy.optimize import isotonic_regression  # slow to import

    steps, peak = np.diff(target), int(target.argmax())
    if (steps[:peak] < 0).any() or (steps[peak:] > 0).any():
        sums, sizes = (weights * target).tolist(), weights.tolist()
        rising = _gains(sums, sizes, nonnegative)
        falling = _gains(sums[::-1], sizes[::-1], nonnegative)
        split = int(np.add(rising, falling[::-1]).argmax())
        parts = (slice(split), True), (slice(split, None), False)
        target = np.concatenate(
            [isotonic_regression(target[i], weights=weights[i], increasing=up).x for i, up in parts]
        )
    return np.maximum(target, 0) if nonnegative else target


def _gains(sums: list[float], weights: list[float], nonnegative: bool) -> list[float]:
    """For each prefix, how much of its sum of squares the best rising vector explains.

    It pools adjacent violators. A pool of weight w and mean m explains w m^2, unless it is clipped.
    """
    gains, pools = [0.0], [(-np.inf, 0.0, 0.0, 0.0)]  # mean, sum, weight, and the gain so far
    for total, weight in zip(sums, weights, strict=True):
        while pools[-1][0] * weight > total:
            _, earlier_total, earlier_weight, _ = pools.pop()
            total, weight = total + earlier_total, weight + earlier_weight
        mean = total / weight
        gains.append(pools[-1][3] + (0 if nonnegative and mean < 0 else mean * total))
        pools.append((mean, total, weight, gains[-1]))
    return gains
