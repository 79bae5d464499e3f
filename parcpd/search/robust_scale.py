"""Huber's threshold, from the spread of the residuals of a robust fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from parcpd.data.sample import Sample
from parcpd.kernels.entry_losses import HuberLoss
from parcpd.model.cp_model import CPModel
from parcpd.search.monitor import Monitor
from parcpd.solve.phases import Momentum
from parcpd.solve.problem import Problem
from parcpd.solve.starts import feasible_state, model_of
from parcpd.terms.any_loss import AnyLoss

# 1.345 standard deviations keep 95% of least squares' efficiency on Gaussian noise, and 0.6745 of
# one is that noise's median size.
THRESHOLD_PER_MEDIAN = 1.345 / 0.6745
LEAST_THRESHOLD = 1e-9  # of the median entry, for data that are exact apart from their outliers
SWEEPS_PER_ROUND, MOST_ROUNDS, STEADY = 4, 40, 0.98


def robust_threshold(
    problem: Problem, starts: Sequence[CPModel], least: float, monitor: Monitor
) -> tuple[float, CPModel]:
    """Collective: the threshold, and the model whose residuals give it.

    The two are improved by turns, until the threshold stops falling or reaches `least`. The
    problem's own has no say.
    """
    observed, sample = problem.term.observed, Sample.of(problem.term.observed)
    # Many zeros, which any model can match, say nothing of the noise.
    counted = sample.values != 0
    least = least or LEAST_THRESHOLD * sample.typical_size or observed.norm or 1

    def threshold_of(model: CPModel) -> float:
        residuals = np.abs(sample.values - model.at(sample.indices.T))[counted]
        spread = float(np.median(residuals)) if counted.any() else 0
        return monitor.group.broadcast(max(THRESHOLD_PER_MEDIAN * spread, least))

    def improved(threshold: float, model: CPModel) -> tuple[float, CPModel]:
        term = AnyLoss(observed.judged_by(HuberLoss(threshold), observed.weights))
        own = replace(problem, term=term)
        state = feasible_state(own, model)
        for number in range(2, 2 + SWEEPS_PER_ROUND):
            state = Momentum()(own, state, number)
        model = model_of(term, state)
        return threshold_of(model), model

    found = [(threshold_of(model), model) for model in starts]
    monitor.progress.begin("finding the scale of the residuals")
    for _ in range(MOST_ROUNDS):
        monitor.agree()
        if monitor.stop:
            break
        before = min(threshold for threshold, _ in found)
        found = sorted((improved(*each) for each in found), key=lambda each: each[0])
        # A start that is far behind, or that has come to the same end, need not go on.
        found[1:] = [each for each in found[1:] if 1 / STEADY < each[0] / found[0][0] < 3]
        if found[0][0] > STEADY * before or found[0][0] <= least:
            break
    return min(found, key=lambda each: each[0])
