"""The default method, as a list of stages. policy.py has its thresholds, and rules.py its stops.

1. Compress. A large tensor is shrunk to a Tucker core, and stages 2 to 5 run on that. The core's
   model is then polished on the tensor, and starts on the tensor follow only if it is in doubt.
2. Screen. Several starts run until they can be compared: by damped AMDM, which finds exact models
   in a few sweeps, or by ALS with momentum under a bound on the weights that is slowly loosened.
   The bound keeps components from growing and cancelling, which on measured data stalls a fit.
3. Finish. The best start ends its annealing, if screening cut that short.
4. Release. The bound is lifted. If the fit converges, a least-squares optimum exists: return it.
5. Bound. If it diverges, return the bounded model, provided that its error is nearly the same.

With another loss, entry weights or a constraint on whole columns, a Guide first runs those stages
on plain least squares, and its model is the first start of stage 2. A sparse tensor has no core.
Its starts come from Prune or, if the unlisted entries are missing, mostly from singular vectors.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from parcpd.data.sparse.listed import Listed
from parcpd.kernels.entry_losses import GAUSSIAN
from parcpd.model.cp_model import CPModel
from parcpd.search.bounding import Bound, Release
from parcpd.search.budget import Budget
from parcpd.search.candidates import Stage
from parcpd.search.comparison import EXACT_ERROR, agreeing, is_close, objectives_of
from parcpd.search.completion_start import from_singular_vectors, is_uncentred
from parcpd.search.compress import Compress
from parcpd.search.guide import Guide
from parcpd.search.policy import POLICY
from parcpd.search.pruning import Prune
from parcpd.search.rules import Rules, amdm_has_done_its_part
from parcpd.search.screen import Finish, Route, Screen
from parcpd.solve.footprint import STARTS_BYTES, start_bytes
from parcpd.solve.methods import Method, damped_amdm, warm_up
from parcpd.solve.phases import Momentum, Phase
from parcpd.solve.problem import Problem
from parcpd.solve.starts import Starts
from parcpd.solve.state import Run
from parcpd.solve.stopping import SET_ASIDE


def auto(
    problem: Problem, starts: Starts, effort: float, guides: Sequence[CPModel] = ()
) -> list[Stage]:
    """`guides` are what `guide` would find, if they are known."""
    if starts.count is None and (starts.given or problem.tol == 0 or problem.max_sweeps == 0):
        starts = replace(starts, count=1)
    if problem.is_plain:
        return _stages(problem, starts, effort, [])
    return _stages(problem, starts, effort, [replace(guide(problem, starts, effort), known=guides)])


def guide(problem: Problem, starts: Starts, effort: float) -> Guide:
    stages = _stages(problem.relaxed, replace(starts, count=None), effort * POLICY.guide_effort, [])
    # Where the problem is already least squares, it has had its chance of compression.
    return Guide(stages[1:] if problem.term.observed.is_plain else stages, starts)


def _stages(problem: Problem, starts: Starts, effort: float, guided: list[Stage]) -> list[Stage]:
    loss = problem.term.observed.loss if guided else GAUSSIAN
    budget = Budget.of(problem, effort, bool(guided))
    rules, rank = Rules(budget), problem.rank

    def annealing(name: str, first_bound: float) -> Phase:
        step = Momentum(partial(rules.bound_at, first_bound), POLICY.annealing_reach)
        return Phase(name, step, rules.annealed, "bounded", rough=True, length=budget.anneal)

    def search(
        routes: Sequence[Route], after_amdm: str, starts: Starts = starts, is_last: bool = True
    ) -> list[Stage]:
        enough = partial(_enough, budget, max(EXACT_ERROR, 10 * problem.term.eps), is_last)
        screening = [
            damped_amdm(rank, amdm_has_done_its_part, then=after_amdm),
            warm_up(then="momentum"),
            annealing("anneal", POLICY.strong_bound),
            annealing("mild anneal", POLICY.mild_bound),
            Phase("bounded", Momentum(), rules.screened, rough=True),
            Phase("momentum", Momentum(), rules.screened),
            Phase("polish", Momentum(), rules.polished(rules.screened)),
        ]
        finishing = [
            Phase("momentum", Momentum(), rules.finished),
            Phase("polish", Momentum(), rules.polished(rules.finished)),
            Phase("settle", Momentum(), rules.finished),
        ]
        limited = [replace(p, rule=rules.within_screening(p.rule)) for p in screening[2:]]
        return [
            Screen(_method(*screening[:2], *limited), starts, enough, routes),
            Finish(_method(*screening[:5])),
            Release(_method(*finishing)),
            # The bound's cost is measured in least squares' error, and says little of other losses.
            *([Bound(_method(*finishing))] if loss == GAUSSIAN else []),
        ]

    # Each route favours its own minima, so the starts take them by turns.
    amdm, plain = Route("amdm"), Route("momentum")
    bounded_amdm, annealed = Route("amdm", POLICY.bound), Route("anneal", POLICY.bound)
    annealed_singular, mild = replace(annealed, singular=True), Route("mild anneal", POLICY.bound)
    unbounded = [amdm, replace(plain, singular=True), amdm, plain]
    if guided:
        may_bound = loss == GAUSSIAN and not problem.is_penalised
        on_tensor = on_wide_core = guided + search(
            [plain, mild] if may_bound else [plain], "momentum"
        )
        if not problem.term.observed.is_plain:  # a core serves only least squares
            return on_tensor
    elif isinstance(listed := problem.term.observed, Listed) and len(problem.modes) == len(
        problem.penalties
    ):
        if not listed.missing:
            prune = Prune.of(listed.tensor, starts, effort)
            pruned = replace(plain, state=prune.from_heavy_part)
            routes = [pruned] if _is_large(problem) else [pruned, pruned, amdm]
            return [prune, *search(routes if prune.heavy else [plain, amdm], "momentum")]
        # With few entries observed, random starts mostly end with a component on a single entry,
        # unless they and the data are positive, as even starts are. The singular vectors depend on
        # the start, as the iteration for them is short.
        other = plain if problem.is_penalised else annealed
        singular = replace(other, state=partial(from_singular_vectors, starts))
        routes = [other, singular] if is_uncentred(listed) else [*[singular] * 3, other]
        return search(routes, "momentum")
    elif len(problem.modes) < len(problem.penalties):  # AMDM needs every factor to move
        on_tensor = on_wide_core = search([plain], "momentum")
    elif problem.is_penalised:  # a ridge is a bound of its own
        on_tensor = on_wide_core = search(unbounded, "momentum")
    else:
        on_tensor = search([bounded_amdm, annealed_singular, mild], "mild anneal")
        on_wide_core = search([annealed_singular, mild, annealed], "anneal")
    draft = search(unbounded, "momentum", replace(starts, count=1))[:1]
    return [
        Compress(
            starts,
            draft,
            search([amdm, amdm, replace(plain, singular=True)], "momentum", is_last=False),
            on_wide_core,
        ),
        *on_tensor,
    ]


def _is_large(problem: Problem) -> bool:
    return problem.term.tensor.held_entries > POLICY.small_entries


def _method(*phases: Phase) -> Method:
    return Method(phases, keeps_best=True)


def _enough(
    budget: Budget, exact: float, is_last: bool, problem: Problem, runs: Sequence[Run]
) -> bool:
    """Whether another start is unlikely to do better, or costs more than the budget has left.

    Unless the search `is_last`, many minima mean that it will be made again on a wider core.
    """
    # A guide has had several starts of its own, but knows nothing of weights or rare counts.
    observed, is_sparse = problem.term.observed, problem.term.tensor.storage == "sparse"
    is_guided = not (problem.is_plain or observed.weights or is_sparse)
    held = (len(runs) + 1) * start_bytes(problem.term.layout.shape, problem.rank)
    if len(runs) < 2 - is_guided and not (is_sparse and held > STARTS_BYTES):
        return False
    if len(runs) >= POLICY.most_starts * budget.effort or held > STARTS_BYTES:
        return True
    objectives = objectives_of(problem, runs)
    least, sweeps = min(objectives), sum(len(run.history) for run in runs)
    winner, agreed = objectives.index(least), problem.term.layout.group.broadcast
    if is_sparse and (_is_large(problem) or observed.missing or not observed.is_plain):
        is_rugged = max(objectives) > (1 + POLICY.same_error) * least
    elif problem.is_constrained:
        is_rugged = max(objectives) > (1 + POLICY.rugged) * least
    else:
        # Starts that soon settle, apart and with no cancelling, chose among more than the rank.
        run = runs[winner]
        has_settled = (
            runs[-1].stop != SET_ASIDE
            and run.stop != SET_ASIDE
            and len(run.history) < budget.anneal(problem)
        )
        differ = max(objectives) > (1 + POLICY.same_error) * least
        is_rugged = has_settled and differ and run.best.size <= 1
    allowed = budget.sweeps(problem) * (POLICY.rugged_work if is_rugged and is_last else 1)
    if sweeps + budget.anneal(problem) / 2 > allowed:
        return True
    if least <= (1 + POLICY.same_error) * problem.floor + exact:
        return True  # no start can do much better
    needed = POLICY.agreeing * budget.effort
    if sum(is_close(value, least, POLICY.same_error) for value in objectives) < needed:
        return False
    # Other models with nearly the same error mean many minima, of which the best may be rare.
    return problem.is_free_matrix or agreed(agreeing(problem, runs, objectives, winner)) >= needed
