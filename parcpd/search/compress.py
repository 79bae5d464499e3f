"""The stage that finds a start for a large tensor: the best model of its Tucker core."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from parcpd.base.text import shape_text
from parcpd.base.types import Array
from parcpd.model.cp_model import CPModel
from parcpd.search import cores
from parcpd.search.candidates import Candidates, Core, Kind, Stage
from parcpd.search.core_fit import CoreFit, holds_more_than
from parcpd.search.cores import Imputation
from parcpd.search.monitor import Monitor
from parcpd.search.policy import POLICY
from parcpd.search.rules import CORE_PHASE
from parcpd.solve.footprint import STARTS_BYTES, start_bytes
from parcpd.solve.problem import Problem
from parcpd.solve.starts import Starts, feasible_rows, model_of
from parcpd.solve.state import Run, State
from parcpd.solve.stopping import EXACT, is_exact
from parcpd.solve.sweep import HISTORY_PRECISION

NEGLIGIBLE_ERROR = 1e-10  # polishing takes a model on from here sooner than another core would


@dataclass(frozen=True)
class Compress:
    """If it pays, begin start 0 with one sweep that is the compression and the search of the core.

    A tight core comes first, and `_following` says when another must be searched. The last core's
    model wins unless it is in doubt, and is then only the first of the starts on the tensor.
    """

    starts: Starts
    on_draft: Sequence[Stage]
    on_tight_core: Sequence[Stage]
    on_wide_core: Sequence[Stage]

    def run(self, problem: Problem, given: Candidates, monitor: Monitor) -> Candidates:
        core, run = given.core, given.best
        if core is None and run is None and self._applies(problem, monitor):
            kind = Kind.DRAFT if problem.term.missing else Kind.TIGHT
            core = self._made(problem, monitor, kind, None, None, 0)
        if core is None:
            return given
        others = given.others
        while True:
            fit = self._searched(problem, core, monitor)
            others = _losers(problem, fit) or others
            if monitor.paused and not monitor.stop:
                return Candidates(best=run, core=fit.core)
            earlier, run = run, _on_tensor(problem, fit, monitor)
            if monitor.stop:  # this core's search may hardly have begun
                best = earlier if earlier and earlier.best.loss < run.best.loss else run
                return Candidates(best=best, core=fit.core)
            following, is_trusted = self._following(problem, fit, run.state, monitor)
            if following is None:
                break
            core = following
        monitor.after_sweep(run.history[0])
        if not is_trusted:
            term = problem.term
            if not (problem.is_restricted or term.missing or term.tensor.storage == "streamed"):
                # No wide core paid, and polishing would keep the tight one's choice of components.
                run = replace(run, phase="mild anneal", phase_began=1, bound=POLICY.bound)
            return Candidates((run,), run)
        found = fit.core.candidates
        tally = replace(found.tally, shared_core=True)
        return Candidates(best=run, decided=True, tally=tally, bounded=found.bounded, others=others)

    def _applies(self, problem: Problem, monitor: Monitor) -> bool:
        if self.starts.given or problem.max_sweeps == 0:
            return False
        return cores.pays(problem, Kind.TIGHT, monitor.group)

    def _made(
        self,
        problem: Problem,
        monitor: Monitor,
        kind: Kind,
        known: Sequence[Array] | None,
        imputed: Imputation | None,
        imputations: int,
        is_rough: bool = False,
    ) -> Core | None:
        """A core of that kind, or a wide one where a tight one overflows. None if none pays."""
        if kind is Kind.WIDE and not cores.pays(problem, kind, monitor.group):
            return None
        sides = cores.core_sides(problem.term.tensor.shape, problem.rank, kind)
        monitor.progress.begin(f"compressing to {shape_text(sides)}")
        tucker = cores.compressed(problem, kind, self.starts.seed, known, imputed)
        overflows = kind is Kind.TIGHT and holds_more_than(
            tucker, problem.rank, problem.term.rounding
        )
        if monitor.group.broadcast(overflows):
            if not is_rough:
                return self._made(problem, monitor, Kind.WIDE, tucker.bases, imputed, imputations)
            kind = Kind.DRAFT  # a rough imputation adds structure, which may be all that overflows
        is_constrained = kind is Kind.WIDE and problem.is_restricted
        return Core(tucker, kind, is_constrained, imputations, imputed.error if imputed else 1)

    def _searched(self, problem: Problem, core: Core, monitor: Monitor) -> CoreFit:
        fit, found = CoreFit.of(problem, core), core.candidates
        stages = {Kind.DRAFT: self.on_draft, Kind.WIDE: self.on_wide_core}
        with monitor.on_core():
            for stage in stages.get(core.kind, self.on_tight_core):
                found = stage.run(fit.problem, found, monitor)
        return replace(fit, core=replace(core, candidates=found))

    def _following(
        self, problem: Problem, fit: CoreFit, state: State, monitor: Monitor
    ) -> tuple[Core | None, bool]:
        """Collective: the next core to search, if any; and otherwise whether to trust this one."""
        core, term, agreed = fit.core, problem.term, monitor.group.broadcast
        model, imputed, hidden = fit.model, None, 0.0
        if term.layout.group.size < monitor.group.size:  # each process has made its own core
            model = agreed(model)
        if term.missing:
            imputed = cores.imputation(
                problem,
                model,
                state.error
                if not problem.is_constrained
                else term.error(model.weights, model.factors),
            )
            hidden = agreed(_hidden(problem, core, imputed.error))
        may_impute = core.imputations < POLICY.most_imputations
        is_stale, is_rough = hidden > POLICY.stale, may_impute and hidden > POLICY.rough
        if core.kind is Kind.DRAFT or (is_stale and may_impute):
            kind = Kind.TIGHT if core.kind is Kind.DRAFT or is_rough else core.kind
        elif core.kind is Kind.WIDE:
            lies_in_gaps = imputed is not None and not imputed.model.weights.all()
            return None, not (is_stale or lies_in_gaps)
        elif agreed(not fit.leaves_only_noise(term.rounding) or _is_spoilt(problem, fit, state)):
            kind = Kind.WIDE
        elif core.kind is Kind.TIGHT and agreed(fit.has_idle_component()):
            kind = Kind.SINGULAR
        else:
            return None, not is_stale
        known = core.tucker.bases if kind is core.kind is Kind.WIDE else model.factors
        following = self._made(
            problem, monitor, kind, known, imputed, core.imputations + bool(imputed), is_rough
        )
        if following and kind is core.kind is Kind.WIDE:
            following = replace(following, candidates=_carried_over(fit, following, model))
        return following, False


def _carried_over(fit: CoreFit, following: Core, model: State) -> Candidates:
    """A wide core's search is too long to repeat when only the imputed values have changed."""
    tucker = following.tucker
    if following.is_constrained:
        factors = [tucker.layout.all_rows(mode, rows) for mode, rows in enumerate(model.factors)]
    else:
        factors = tucker.within(model.factors)
    found = fit.core.candidates
    state = State(fit.run.best.weights, tuple(factors))
    run = Run.at(state, "polish", bound=fit.run.bound)
    return Candidates(best=run, decided=True, tally=found.tally, bounded=found.bounded)


def _losers(problem: Problem, fit: CoreFit) -> tuple[CPModel, ...]:
    """Collective: the models of the core's other starts, on the tensor."""
    term = problem.term
    room = int(STARTS_BYTES // start_bytes(term.layout.shape, problem.rank))
    expanded = (fit.expanded(*model) for model in fit.core.candidates.others[:room])
    return tuple(
        model_of(term, feasible_rows(problem, m.weights, list(m.factors))) for m in expanded
    )


def _hidden(problem: Problem, core: Core, error: float) -> float:
    """What the imputed model's flaws put in the gaps, over the squared `error` of a better one."""
    error = max(error, NEGLIGIBLE_ERROR, 100 * problem.term.eps)
    odds = 1 / problem.observed_share - 1
    return odds * ((core.imputed_error / error) ** 2 - 1)


def _is_spoilt(problem: Problem, fit: CoreFit, state: State) -> bool:
    """Whether moving an unconstrained model to meet the constraints cost much of its fit."""
    unclipped = fit.error * math.sqrt(fit.core.tucker.observed)
    allowed = POLICY.clipping_margin * unclipped + problem.term.eps**0.5
    return problem.is_constrained and state.error > allowed


def _on_tensor(problem: Problem, fit: CoreFit, monitor: Monitor) -> Run:
    """The core's model as a run of one sweep. Its error takes a pass only if it must."""
    term, model, error = problem.term, fit.model, fit.error
    state = feasible_rows(problem, model.weights, list(model.factors))
    uncertainty = math.inf
    if fit.problem.floor and not (term.missing or problem.is_restricted):
        uncertainty = term.rounding * (1 + state.size**2) / error + fit.run.best.uncertainty
    if not uncertainty < HISTORY_PRECISION * error:
        error, uncertainty = term.error(state.weights, state.factors), 0
    figures = error, problem.loss(error, state.weights, state.factors), uncertainty
    state = State(state.weights, state.factors, *monitor.group.broadcast(figures))
    stop = EXACT if problem.tol and is_exact(problem, state.loss, POLICY.exact_slack) else None
    record = state.record(1, 0, CORE_PHASE, monitor.clock())
    bound = fit.run.bound if fit.core.candidates.bounded else 0
    # Polishing may measure its first gain from a core that has left nothing slow to do.
    has_converged = fit.core.kind is Kind.TIGHT and fit.run.stop and fit.run.stop.converged
    return Run(0, "polish", state, state, (record,), 0 if has_converged else 1, stop, bound)
