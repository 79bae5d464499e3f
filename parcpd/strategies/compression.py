"""Which Tucker cores are worth making, and making them, around any gaps."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from parcpd import defaults
from parcpd.kernels.khatri_rao import hadamard
from parcpd.kernels.plan import spare_bytes
from parcpd.model import CPModel
from parcpd.parallel.group import Group
from parcpd.parallel.memory import memory_per_process
from parcpd.partition import Shape
from parcpd.solve.cost import fit_bytes, sweep_seconds
from parcpd.solve.driver import drive
from parcpd.solve.methods import ALS
from parcpd.solve.starts import model_of, starting_state
from parcpd.solve.state import Run, State
from parcpd.solve.sweep import Problem
from parcpd.strategies.methods import warmed
from parcpd.strategies.search import SAME_ERROR
from parcpd.tensor.create import as_tensor
from parcpd.tensor.masked import Masked, RowWise, pair_bytes, rowwise_bytes
from parcpd.tensor.target import Target
from parcpd.tensor.tucker import Tucker, compress, pass_modes, shrinkage

SHORT = 1.25  # a mode no longer than this many times its core side is left alone
CORE_ENTRIES, CHEAPER = 1 << 22, 3  # every process holds the core, whose sweep must be much cheaper
SKETCH_STREAM = 1 << 30
MOST_MISSING = 0.7
GUESS_SWEEPS, MOST_GUESSES, NEGLIGIBLE_ERROR = 100, 8, 1e-6
SUPPORTED = 0.7  # of the share of a component that is observed on average


@dataclass(frozen=True)
class Guess:
    """A model over the tensor's norm, for the gaps of `target` to take."""

    target: Masked
    rowwise: RowWise  # on the same block
    model: CPModel
    error: float
    count: int  # of the guesses so far

    def hides(self, error: float) -> float:
        """What its flaws put in the gaps, over the squared `error` of a better model."""
        odds = self.target.gaps.fraction / (1 - self.target.gaps.fraction)
        error = max(error, NEGLIGIBLE_ERROR, 100 * self.target.eps)
        return odds * ((self.error / error) ** 2 - 1)


def core_sides(shape: Shape, rank: int) -> tuple[Shape, Shape]:
    """A tight core and a wide one. The first hides the best choice of too few components."""

    def sides_for(side: int) -> Shape:
        sides = [length if length <= SHORT * side else side for length in shape]
        pairs = zip(sides, shape, strict=True)
        return tuple(min(n, math.prod(sides) // n) if n < length else n for n, length in pairs)

    return sides_for(rank + 2), sides_for(2 * rank + 16)


def pays(group: Group, target: Target, sides: Shape, rank: int) -> bool:
    """Collective. `group` is the whole fit's, even where each process has its own `target`."""
    shape, itemsize = target.tensor.shape, target.tensor.dtype.itemsize
    size = math.prod(shape) * itemsize
    shrunk = size / min(shrinkage(shape, sides, modes) for modes in pass_modes(shape, sides))
    if shrunk == size or shrunk > spare_bytes(size, rank):
        return False
    cheap = CHEAPER * sweep_seconds(sides, 8, rank) <= sweep_seconds(shape, itemsize, rank)
    if not cheap or math.prod(sides) > CORE_ENTRIES:
        return False
    # A pass's result, and its products.
    if not _has_room(group, target, rank, work=2 * shrunk / target.layout.group.size):
        return False
    return not isinstance(target, RowWise) or _can_guess(group, target, rank)


def first_core(
    group: Group, target: Target, sides: Shape, rank: int, seed: int, hurried: Callable[[], bool]
) -> tuple[Tucker, Guess | None]:
    """Gaps take zeros, and then each core's model, until they hide nothing or it is `hurried`."""
    tucker, guess = compressed(target, sides, seed), None
    if not (isinstance(target, Masked) and _can_guess(group, target, rank)):
        return tucker, None
    rowwise = target if isinstance(target, RowWise) else RowWise(target.block, target.gaps)
    for count in range(1, MOST_GUESSES + 1):
        target.clear()
        model, error = _quick_model(rowwise, tucker, rank, seed)
        if guess and group.broadcast(guess.hides(error) <= 2 * SAME_ERROR):
            break
        guess = Guess(target, rowwise, model, error, count)
        tucker = compressed(target, sides, seed, guess)
        if hurried():
            break
    return tucker, guess


def compressed(target: Target, sides: Shape, seed: int, guess: Guess | None = None) -> Tucker:
    layout, rng = target.layout, np.random.default_rng([seed, SKETCH_STREAM])
    if guess is None:
        target.clear()
        return compress(target, sides, rng)
    # Scattered gaps are a known share of everything. Taking it away leaves no bias to the guess.
    (weights, factors), gaps = guess.model, guess.target.gaps
    share = gaps.fraction if gaps.scattered else 0
    filled = 1 + layout.group.sum_each([guess.target.fill(weights, layout.own_rows(factors))])[0]
    model = weights @ hadamard([factor.T @ factor for factor in factors]) @ weights
    squares = (1 - share) * (filled - share * model) + share * guess.error**2
    less = CPModel(share * weights, factors)
    return compress(target, sides, rng, less, squares).of_whole(1 - share)


def _can_guess(group: Group, target: Masked, rank: int) -> bool:
    """Collective. Guesses need enough data, and room for a row-wise sweep."""
    held = rowwise_bytes(target.block, rank) + pair_bytes(target.tensor, rank)
    return _has_room(group, target, rank, held=held) and target.gaps.fraction <= MOST_MISSING


def _has_room(group: Group, target: Target, rank: int, work: float = 0, held: int = 0) -> bool:
    """Collective: for `work` bytes between sweeps, and `held` more throughout."""
    tensor = target.tensor
    size = fit_bytes(tensor.shape, tensor.grid, tensor.dtype.itemsize, rank, work)
    size += target.working_bytes(rank) + held
    return all(group.all_gather(size <= memory_per_process(tensor.layout.group)))


def _quick_model(target: RowWise, tucker: Tucker, rank: int, seed: int) -> tuple[CPModel, float]:
    """One start on the core and a row-wise sweep, less any components that live in the gaps.

    Those fit only what the gaps held, and imputing them would confirm them.
    """
    core = core_problem(target, tucker, defaults.TOL)
    run = Run.at(starting_state(core, rank, "random", seed, 0))
    drive(core, warmed(rank), run, GUESS_SWEEPS)
    weights, factors = target.layout.group.broadcast(expanded(tucker, core, run.best))
    start = State(weights, target.layout.own_rows(factors))
    state = ALS.step(Problem(target, defaults.TOL), start, 1)
    supported = target.support(state.factors) >= SUPPORTED
    weights = state.weights * supported
    error = state.error if supported.all() else target.error(weights, state.factors)
    return CPModel(weights, model_of(target, state).factors), error


def core_problem(whole: Target, tucker: Tucker, tol: float) -> Problem:
    """An unconstrained fit of the core, whose loss is the error on the whole tensor."""
    target = Target(as_tensor(tucker.core))
    resolved = tucker.lost > 1e3 * whole.rounding
    return Problem(target, tol, floor=math.sqrt(tucker.lost) / target.norm if resolved else 0)


def expanded(tucker: Tucker, core: Problem, found: State) -> CPModel:
    """A model of the core as one of the tensor over its norm."""
    factors = [basis @ factor for basis, factor in zip(tucker.bases, found.factors, strict=True)]
    return CPModel(found.weights * core.target.norm, factors)
