"""Starts for a hard problem, from least-squares models of the same data.

Those are found many times faster, by compression and from several starts, and shapes such as a
single peak cannot be imposed well on random columns.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from parcpd.base.types import Array, Box
from parcpd.data.criterion import Criterion
from parcpd.data.sample import Sample
from parcpd.kernels.entry_losses import GAUSSIAN, Bernoulli, HuberLoss
from parcpd.kernels.own_loss import OwnLoss
from parcpd.model.cp_model import CPModel
from parcpd.model.preprocessing import Preprocessing
from parcpd.search.candidates import Candidates, Stage
from parcpd.search.fitting import search
from parcpd.search.monitor import Monitor
from parcpd.solve.problem import Problem
from parcpd.solve.starts import Starts, feasible_state, model_of, usable
from parcpd.solve.state import Run
from parcpd.solve.sweep import assessed
from parcpd.terms.choice import term_of

GUIDE_TOL, GUIDE_SWEEPS = 1e-7, 300
LINK_POINTS = 257
UNCLIPPED_SHARE = 0.85  # of the entries, in a guide that outliers must not lead astray


@dataclass(frozen=True)
class Tempered(Preprocessing):
    """After any centring and scaling, a function changes the entries."""

    change: Callable[[Array], Array] = field(kw_only=True)

    def __bool__(self) -> bool:
        return True

    def apply(self, values: Array, box: Box, out: Array) -> None:
        super().apply(values, box, out)
        out[...] = self.change(out if self.offsets or self.scales else values)


@dataclass(frozen=True)
class Guide:
    """Begin the first starts at the models that `stages` find for the relaxed problems."""

    stages: Sequence[Stage]
    starts: Starts
    known: Sequence[CPModel] = ()  # those models, if they have been found already

    def run(self, problem: Problem, given: Candidates, monitor: Monitor) -> Candidates:
        if given.decided or given.core or given.runs or (monitor.paused and given.best):
            return given
        if self.starts.given or problem.max_sweeps == 0:
            return given
        models = (self.known or self.models(problem, monitor))[: self.starts.count]
        states = (assessed(problem, usable(problem, feasible_state(problem, m))) for m in models)
        runs = tuple(Run.at(state, "momentum", index) for index, state in enumerate(states))
        # A guide that was cut short is not kept, so that a resumed fit ends where a whole one does.
        return Candidates(() if monitor.stop else runs, runs[0] if runs else None)

    def models(self, problem: Problem, monitor: Monitor) -> list[CPModel]:
        """Collective."""
        inner = replace(monitor, callback=None, next_save=math.inf, save_is_due=False)
        models = []
        for relaxed, gain in _relaxations(problem):
            with monitor.progress.within("least squares"):
                best = search(self.stages, relaxed, inner).best
            assert best is not None
            weights, factors = model_of(relaxed.term, best.best)
            models.append(monitor.group.broadcast(CPModel(weights * gain, factors)))
            if inner.stop:
                monitor.stop = inner.stop
                break
        return models


def _relaxations(problem: Problem) -> Iterator[tuple[Problem, float]]:
    """Least-squares problems whose models, times a number, lie near the problem's own."""
    relaxed = replace(problem.relaxed, tol=max(problem.tol, GUIDE_TOL), max_sweeps=GUIDE_SWEEPS)
    observed = problem.term.observed
    if observed.is_plain:
        yield relaxed, 1
        return
    plain, loss, steps = observed.judged_by(GAUSSIAN, None), observed.loss, observed.preprocessing

    def tempered(change: Callable[[Array], Array]) -> Problem:
        entries = plain.under(Tempered(steps.offsets, steps.scales, change=change)).measured()
        return replace(relaxed, term=term_of(entries))

    if isinstance(loss, Bernoulli):  # one Newton step from the constant model
        criterion = Criterion.of(observed)
        mean, curvature = loss.mean(criterion.baseline, np), criterion.curvature
        yield tempered(lambda x: x - float(mean - criterion.baseline * curvature)), 1 / curvature
        return
    if isinstance(loss, HuberLoss | OwnLoss):
        sample = Sample.of(observed).values
        if isinstance(loss, OwnLoss):
            data = np.unique(np.quantile(sample, np.linspace(0, 1, LINK_POINTS), method="nearest"))
            if (links := observed.layout.group.from_root(lambda: loss.links(data))) is not None:
                # A count of 0 would be fitted best by a logarithm without bound.
                criterion = Criterion.of(observed)
                reach = criterion.norm / math.sqrt(observed.count)
                links = links.clip(criterion.baseline - 2 * reach, criterion.baseline + 2 * reach)
                yield tempered(lambda x: np.interp(x, data, links)), 1
                return
        if sample.any() and not loss.positive:
            limit = float(np.quantile(np.abs(sample[sample != 0]), UNCLIPPED_SHARE))
            yield tempered(lambda x: x.clip(-limit, limit)), 1
    yield replace(relaxed, term=term_of(plain, searches=True)), 1
