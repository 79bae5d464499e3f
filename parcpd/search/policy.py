"""Every threshold of the search, with its reason.

`python -m scripts.reliability.ablation` turns each off, and shows a case that then gets worse.
A gain is the fraction by which the latest half of a phase's sweeps lowered the objective.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    # How many starts.
    same_error: float = 1e-3  # errors this close are one minimum, seen before it was fully reached
    agreeing: int = 5  # once so many starts have found the best model, another is seldom better
    most_starts: int = 32  # where every start ends elsewhere, more of them gain little

    # How much work. `effort` multiplies it.
    tensor_sweeps: float = 20  # a core is searched for as long as these would take on the tensor
    rugged: float = 0.01  # constrained starts that end this far apart have many minima to try
    rugged_work: float = 8  # and get so many times the work
    guide_effort: float = 0.3  # a least-squares guide need only come near
    guided_work: float = 3  # other losses and shapes have more minima, and dearer sweeps
    small_work: float = 9e10  # operations, or a few seconds, which are no burden on a small tensor
    small_entries: int = 1 << 19  # above it that allowance fades, as speed begins to matter
    shortest_anneal: int = 150  # sweeps; a bound that falls faster ends in a worse minimum
    longest_anneal: int = 300  # past it, another start buys more than a slower fall
    longest_screen: int = 600  # so that one start in a swamp does not take the others' time
    patience: int = 7  # sweeps of a large tensor after which a phase must still gain well

    # The bound c on the size s of the weights: the objective is log e^2 + c s^2.
    strong_bound: float = 0.2  # to begin with, so that components first spread over the data
    mild_bound: float = 0.03  # for other starts, as a strong one merges components that are alike
    annealing_reach: float = 0.95  # full momentum overshoots while the objective moves
    bound: float = 2e-4  # holds measured data to sizes under about 5
    weaker_bound: float = 4e-5  # tried if that costs too much
    bound_cost: float = 3e-3  # the most that a bound may add to the error
    cancelling_size: float = 2  # orthogonal components have size 1; only far more can diverge

    # When a phase ends.
    annealed_gain: float = 1e-4  # an error this still under a strong bound is not held by it
    screening_gain: float = 2e-3  # a start this slow will not change its place among the others
    little_gain: float = 2e-3  # what a large tensor's sweeps must gain to be worth their time
    diverging_gain: float = 2e-4  # growing components that gain more may yet converge
    settled_gain: float = (
        1e4  # times tol, over a long plateau or from a converged core to the tensor
    )
    collapsed_gain: float = 1e3  # times tol, in one sweep of polishing that follows a far larger
    exact_slack: float = 100  # times rounding; an exact fit's error wanders below that

    # Cores.
    cheaper: float = 3  # a core's sweep must cost this much less to repay the compression
    noise_margin: float = 5  # structure stands this far above what noise would give
    idle_margin: float = 2  # a component that gains less, over noise, may hide a faint one
    clipping_margin: float = 1.1  # constraints that raise the error more must guide the search

    # Cores of tensors with gaps.
    draft_sweeps: int = 60  # a draft only supplies values for the gaps
    stale: float = 0.1  # an imputation's flaws, over the squared error, that call for another core
    rough: float = 0.3  # flaws that can pass for structure, so that the core is only a draft
    most_imputations: int = 8  # each is a few passes, and sweeps of the tensor do the rest
    narrow_entries: float = 1e4  # scattered gaps can make up a component that covers fewer
    vetted_rank: int = 20  # the sweep that vets such components costs the square of the rank
    supported: float = 0.7  # a component observed less than this, for its share, lies in the gaps


POLICY = Policy()
