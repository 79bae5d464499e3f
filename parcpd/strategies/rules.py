"""When each phase of `auto` ends."""

from __future__ import annotations

import math
from collections.abc import Sequence

from parcpd.solve.state import Stop, Sweep
from parcpd.solve.stopping import (
    DEGENERATE,
    EXACT,
    HANDED_OVER,
    SETTLED,
    error_settled,
    gain,
    is_exact,
)
from parcpd.solve.sweep import Problem

EXACT_SLACK = 100  # the last two digits of an exact fit cost more sweeps than all the others
SHORTEST_HALF = 10
SCREENING_GAIN, IMPATIENT_AFTER = 2e-3, 160
# These three are multiples of tol.
SETTLED_GAIN, DIVERGING_GAIN, COLLAPSED_GAIN = 1e4, 2e5, 1e3


def amdm_has_done_its_part(problem: Problem, recent: Sequence[Sweep]) -> Stop | None:
    """It has settled, or ten sweeps gained under 5%. Leaving sooner loses exact fits."""
    errors, last = [record.rel_error for record in recent], recent[-1]
    if is_exact(problem, last.rel_error, EXACT_SLACK):
        return EXACT if problem.tol else HANDED_OVER
    steady = len(errors) > 1 and abs(errors[-1] - errors[-2]) < 0.01 * errors[-2]
    settled = steady and (last.change or 0) < 0.1
    return HANDED_OVER if settled or gain(errors, 10) < 0.05 else None


def screened(problem: Problem, recent: Sequence[Sweep]) -> Stop | None:
    """Near enough to its end for starts to be compared."""
    # The longer a start has run, the faster it must still be falling to keep the others waiting.
    slow = _gain_of_last_half(recent) <= SCREENING_GAIN * (1 + (len(recent) / IMPATIENT_AFTER) ** 4)
    return finished(problem, recent) or (HANDED_OVER if slow and problem.tol else None)


def finished(problem: Problem, recent: Sequence[Sweep]) -> Stop | None:
    """The longer a phase has run, the longer a plateau must be to end it."""
    if problem.tol and is_exact(problem, recent[-1].rel_error, EXACT_SLACK):
        return EXACT
    half, size = _gain_of_last_half(recent), recent[-1].size
    diverging = size > 2 and size > 1.1 * recent[len(recent) // 2].size
    if problem.tol and diverging and len(recent) >= 5 * SHORTEST_HALF:
        return DEGENERATE if half <= DIVERGING_GAIN * problem.tol else None
    if problem.tol and half <= SETTLED_GAIN * problem.tol:
        return SETTLED
    return error_settled(problem, recent)


def polished(problem: Problem, recent: Sequence[Sweep]) -> Stop | None:
    """After a converged core only fast corrections remain, so collapsing gains end the fit."""
    if len(recent) >= 2 and not recent[-1].discarded:
        losses = [record.loss for record in recent[-3:]]
        last, previous = losses[-2] - losses[-1], losses[0] - losses[-2] or math.inf
        if last < min(COLLAPSED_GAIN * problem.tol * losses[-1], previous / 10) and problem.tol:
            return finished(problem, recent) or SETTLED
    return screened(problem, recent)


def _gain_of_last_half(recent: Sequence[Sweep]) -> float:
    """The loss never rises in these phases."""
    if len(recent) < 2 * SHORTEST_HALF:
        return math.inf
    return 1 - recent[-1].loss / (recent[len(recent) // 2 - 1].loss or 1)
