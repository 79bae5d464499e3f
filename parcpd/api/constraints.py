"""The constraints that `cp(..., constraints=)` takes, and the penalty that each list makes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

import numpy as np

from parcpd.base.checks import non_negative, number_in
from parcpd.base.errors import InputError
from parcpd.base.types import Array
from parcpd.data.tensor import Tensor
from parcpd.model.axis import mode_number
from parcpd.solve import penalties
from parcpd.solve.columns import Shaped
from parcpd.solve.orthogonal import DisjointColumns, OrthogonalColumns

OWN = "own"  # begins the recorded name of a user's constraint or loss
MOST_STRENGTH = 1e10  # beyond it, rounding hides the data in the equations


@dataclass(frozen=True)
class NonNegative:
    """No entry of the factor is below 0.

    Examples
    --------
    >>> result = parcpd.cp(np.eye(3), 1, constraints={0: parcpd.NonNegative()})
    >>> bool(result.model.factors[0].min() >= 0)
    True
    """


@dataclass(frozen=True)
class Unimodal:
    """Each column rises to one peak, and then falls. It may be negative, unless that is ruled out.

    Examples
    --------
    >>> X = np.outer([1, 3, 1, 5, 1], [1, 2])
    >>> parcpd.cp(X, 1, constraints={0: parcpd.Unimodal()}).model.to_array()[:, 0].round(6).tolist()
    [1.0, 2.0, 2.0, 5.0, 1.0]
    """


@dataclass(frozen=True)
class Orthogonal:
    """The columns are orthogonal. If they are also non-negative, each row belongs to just one.

    Examples
    --------
    >>> X, _ = parcpd.synthetic((9, 8, 7), rank=2)
    >>> A = parcpd.cp(X, 2, constraints={0: parcpd.Orthogonal()}).model.factors[0]
    >>> np.allclose(A.T @ A, np.eye(2))
    True
    """


@dataclass(frozen=True)
class _Penalty:
    strength: float

    def __post_init__(self) -> None:
        name = f"the strength of {type(self).__name__}"
        object.__setattr__(self, "strength", non_negative(name, self.strength))
        if self.strength > MOST_STRENGTH:
            raise InputError(f"{name} must be at most {MOST_STRENGTH:g}; got {self.strength:g}")


class Smooth(_Penalty):
    """A penalty on the squared second differences of each column, times its weight.

    Parameters
    ----------
    strength : float
        It has no unit. About n**4 smooths over n neighbouring entries.

    Examples
    --------
    >>> parcpd.cp(np.ones((5, 4)), 1, constraints={0: parcpd.Smooth(10)}).rel_error < 1e-8
    True
    """


class L1(_Penalty):
    """A penalty on the sum of each column's absolute values, which makes small entries zero.

    Parameters
    ----------
    strength : float
        It has no unit. Each entry shrinks by this many times its column's mean absolute value.

    Examples
    --------
    >>> X = np.outer([0.01, 1, 2], [1, 2])
    >>> float(parcpd.cp(X, 1, constraints={0: parcpd.L1(0.1)}).model.factors[0][0, 0])
    0.0
    """


KINDS: dict[str, Any] = {
    kind.__name__.lower(): kind for kind in (NonNegative, Unimodal, Orthogonal, Smooth, L1)
}


def name_of(constraint: Any) -> str:
    """As the command line and the model's file have it."""
    if type(constraint) not in KINDS.values():
        return f"{OWN}:{type(constraint).__name__}"
    return ":".join([type(constraint).__name__.lower(), *map(repr, astuple(constraint))])


def checked_constraints(given: Any, tensor: Tensor) -> dict[int, list[Any]]:
    if not isinstance(given, Mapping | None):
        raise InputError(
            f"constraints must be a dict by mode, such as {{1: Unimodal()}}; got {given!r:.60}"
        )
    found: dict[int, list[Any]] = {}
    for mode, listed in (given or {}).items():
        items = listed if isinstance(listed, list | tuple) else [listed]
        number = mode_number(tensor.axes, mode, "constraints")
        found.setdefault(number, []).extend(map(_constraint, items))
    return found


def penalty_of(listed: Sequence[Any], where: str, length: int, rank: int) -> penalties.Penalty:
    """What one mode's constraints come to together. It refuses those that cannot hold at once."""
    kinds = {type(each) for each in listed if getattr(each, "strength", 1) or _is_own(each)}
    nonnegative = NonNegative in kinds
    if kinds <= {NonNegative}:
        return penalties.NonNegative() if nonnegative else penalties.FREE
    if Orthogonal in kinds:
        if others := sorted(kind.__name__ for kind in kinds - {Orthogonal, NonNegative}):
            raise InputError(
                f"{where} cannot be both Orthogonal and {others[0]}; orthogonality goes only with "
                "non-negativity"
            )
        if rank > length:
            raise InputError(
                f"{where} has length {length}, so it cannot have {rank} orthogonal columns; lower "
                "the rank"
            )
        return DisjointColumns() if nonnegative else OrthogonalColumns()
    if Smooth in kinds and length < 3:
        raise InputError(f"{where} has length {length}, and Smooth needs at least 3 entries")
    shaped = Shaped(
        nonnegative=nonnegative,
        unimodal=Unimodal in kinds,
        own=tuple(partial(_projected, each, where) for each in listed if _is_own(each)),
        smooth=sum(each.strength for each in listed if isinstance(each, Smooth)),
        l1=sum(each.strength for each in listed if isinstance(each, L1)),
    )
    if shaped.own:
        _check_own(shaped, length, where)
    return shaped


def _is_own(constraint: Any) -> bool:
    return type(constraint) not in KINDS.values()


def _constraint(given: Any) -> Any:
    if isinstance(given, str):
        name, _, strength = given.partition(":")
        kind = KINDS.get(name.strip().lower().replace("-", ""))
        if kind and issubclass(kind, _Penalty) == bool(strength):
            return kind(number_in(given, strength)) if strength else kind()
        known = "nonnegative, unimodal, orthogonal, smooth:STRENGTH and l1:STRENGTH"
        raise InputError(f"there is no constraint {given!r}; there are {known}")
    if isinstance(given, type):
        raise InputError(f"a constraint is an object, so write {given.__name__}(...)")
    if _is_own(given) and not callable(getattr(given, "project", None)):
        raise InputError(
            f"a constraint is one of {', '.join(kind.__name__ for kind in KINDS.values())}, or has "
            f"a method project(column); got {given!r:.60}"
        )
    return given


def _projected(constraint: Any, where: str, column: Array) -> Array:
    """The user's code sees a copy whose largest entry has size 1."""
    peak = np.abs(column).max() or 1.0
    nearest = np.asarray(constraint.project(column / peak))
    if (
        nearest.shape != column.shape
        or nearest.dtype.kind not in "biuf"
        or not np.isfinite(nearest).all()
    ):
        raise InputError(
            f"{type(constraint).__name__}.project must give {len(column)} finite numbers for a "
            f"column of {where}; got {nearest!r:.60}"
        )
    return nearest * peak


def _check_own(shaped: Shaped, length: int, where: str) -> None:
    trials = np.random.default_rng(0).standard_normal((length, 4))
    trials[:, 0], trials[:, 1] = 1, np.abs(trials[:, 1])
    try:
        allowed = shaped.project(np.hstack([trials, -trials]))
    except InputError as error:
        raise InputError(str(error).replace("a mode", where)) from None
    if np.abs(allowed).max() < 1e-10:
        raise InputError(f"the constraints of {where} contradict each other: only zeros meet them")
    for project in shaped.own:
        constraint: Any = project.args[0]  # type: ignore[attr-defined]
        multiples = (column * size for column in allowed.T for size in (0.01, 1, 100))
        if not all(
            np.allclose(constraint.project(a.copy()), a, 0, 1e-9 * np.abs(a).max())
            for a in multiples
        ):
            raise InputError(
                f"{type(constraint).__name__}.project must leave alone any positive multiple of a "
                f"column that it allows, since the columns of {where} are scaled to length 1"
            )
