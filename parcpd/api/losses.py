"""The losses that `cp(..., loss=)` takes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from parcpd.api.constraints import OWN
from parcpd.base.checks import non_negative, number_in
from parcpd.base.errors import InputError
from parcpd.kernels.entry_losses import LOSSES, EntryLoss, HuberLoss
from parcpd.kernels.own_loss import OwnLoss


@dataclass(frozen=True)
class Huber:
    """Least squares for residuals up to `delta`, and a cost that grows only linearly beyond.

    Parameters
    ----------
    delta : float, optional
        In the data's units. By default it is 1.345 times the residuals' robust standard deviation.

    Examples
    --------
    >>> X = np.ones((6, 5, 4))
    >>> X[0, 0, 0] = 9
    >>> float(parcpd.cp(X, 1, loss=parcpd.Huber(0.01)).model.to_array()[0, 0, 0].round(2))
    1.0
    """

    delta: float | None = None

    def __post_init__(self) -> None:
        if self.delta is not None and not non_negative("delta", self.delta):
            raise InputError("Huber's delta must be above 0")


@dataclass(frozen=True)
class Loss:
    """A loss of your own. Both functions take NumPy arrays x and m of one shape, and give one too.

    Parameters
    ----------
    value : function
        `value(x, m)` is the loss of each datum x against the model's entry m.
    derivative : function
        `derivative(x, m)` is its derivative in m.
    lower : 0 or None
        0 if m must be positive. The factors are then kept non-negative.

    Examples
    --------
    >>> loss = parcpd.Loss(lambda x, m: np.exp(m) - x * m, lambda x, m: np.exp(m) - x)
    >>> float(np.exp(parcpd.cp(np.full((4, 3), 5), 1, loss=loss).model.to_array()[0, 0]).round(3))
    5.0
    """

    value: Callable[[Any, Any], Any]
    derivative: Callable[[Any, Any], Any]
    lower: float | None = None

    def __post_init__(self) -> None:
        if not (callable(self.value) and callable(self.derivative)):
            raise InputError("a Loss takes two functions of (x, m): its value and its derivative")
        if self.lower not in (None, -math.inf, 0):
            raise InputError(
                f"lower must be 0, which keeps the model above 0, or None; got {self.lower!r}"
            )


def checked_loss(given: Any) -> EntryLoss:
    if isinstance(given, Loss):
        return OwnLoss(value=given.value, derivative=given.derivative, positive=given.lower == 0)
    if isinstance(given, str) and given.lower().startswith("huber:"):
        given = Huber(number_in(given, given.partition(":")[2]))
    if isinstance(given, Huber):
        return HuberLoss(float(given.delta or 0))
    if isinstance(given, str) and given.lower() in LOSSES:
        return LOSSES[given.lower()]()
    raise InputError(
        f"loss must be {', '.join(map(repr, LOSSES))}, a Huber or a Loss; got {given!r:.60}"
    )


def loss_name(loss: EntryLoss) -> str:
    """As the command line and the model's file have it."""
    if isinstance(loss, OwnLoss):
        return f"{OWN}:{getattr(loss.value, '__name__', type(loss.value).__name__)}"
    return f"{loss.name}:{loss.threshold!r}" if loss.threshold else loss.name
