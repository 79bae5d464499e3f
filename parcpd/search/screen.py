"""The two stages that every fit has: compare several starts, and finish the best."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from parcpd.kernels.entry_losses import GAUSSIAN
from parcpd.search.candidates import Candidates, Tally
from parcpd.search.comparison import agreeing, best_of, objectives_of
from parcpd.search.monitor import Monitor
from parcpd.solve.driver import drive
from parcpd.solve.footprint import STARTS_BYTES, start_bytes
from parcpd.solve.methods import WARM_UP, Method
from parcpd.solve.problem import Problem
from parcpd.solve.starts import Starts, leading_component, model_of
from parcpd.solve.state import Run, State
from parcpd.solve.stopping import SET_ASIDE


@dataclass(frozen=True)
class Route:
    """How a start begins."""

    phase: str
    bound: float = 0
    singular: bool = False  # from the leading singular vectors, the first time round
    state: Callable[[Problem, int], State] | None = (
        None  # makes the start of an index, if not random
    )


@dataclass(frozen=True)
class Screen:
    """Run starts until there are `starts.count`, or `enough`, and decide which is best.

    If every process holds the whole term, each runs its own starts; otherwise all run each. Either
    way the starts that count, and so the result, depend only on their indices.
    """

    method: Method
    starts: Starts
    enough: Callable[[Problem, Sequence[Run]], bool] = lambda problem, runs: True
    routes: Sequence[Route] = ()  # taken by turns; by default, the method's first phase

    def run(self, problem: Problem, given: Candidates, monitor: Monitor) -> Candidates:
        if given.decided or given.core or (monitor.paused and given.best):
            return given
        runs, count = list(given.runs), 0
        width = monitor.group.size if _each_runs_its_own(problem, monitor) else 1
        while True:
            if count == len(runs):
                indices = range(count, min(count + width, self.starts.count or count + width))
                runs += [self._begin(problem, index) for index in indices]
            runs[count : count + width] = advance(
                problem, self.method, runs[count : count + width], monitor
            )
            if runs[count].is_open(problem.max_sweeps):
                return _compared(problem, runs, monitor)
            count += 1
            if (
                count == self.starts.count
                if self.starts.count
                else self.enough(problem, runs[:count])
            ):
                return _decided(problem, runs[:count], monitor)
            if monitor.paused and count == len(runs):
                return _compared(problem, runs, monitor)

    def _begin(self, problem: Problem, index: int) -> Run:
        routes = self.routes or [Route(self.method.phases[0].name)]
        route = routes[index % len(routes)]
        if self.routes and self.starts.given and index == 0:
            route = Route("momentum")  # anything else would undo the start
        singular = route.singular and index < len(routes)
        is_led = self.routes and problem.term.missing and not self.starts.given
        is_led = (
            is_led
            and problem.term.observed.loss == GAUSSIAN
            and problem.term.tensor.storage != "sparse"
        )
        leading = leading_component(problem) if is_led and problem.max_sweeps else None
        make = route.state or partial(self.starts.state, singular=singular, leading=leading)
        state, phase = make(problem, index), route.phase
        if problem.is_penalised and self.method.phase(phase).penalised and problem.max_sweeps > 1:
            informed = self.starts.given and index == 0 and _explains_anything(problem, state)
            phase = phase if informed else WARM_UP
        return Run.at(state, phase, index, route.bound)


@dataclass(frozen=True)
class Finish:
    """Take the best start on from where screening left it, with its momentum."""

    method: Method

    def run(self, problem: Problem, given: Candidates, monitor: Monitor) -> Candidates:
        run = given.best
        if not (given.decided and run and run.stop in (None, SET_ASIDE)):
            return given
        if run.phase not in (phase.name for phase in self.method.phases):
            return given
        (best,) = advance(problem, self.method, [replace(run, stop=None)], monitor)
        return replace(given, best=best)


def advance(problem: Problem, method: Method, runs: list[Run], monitor: Monitor) -> list[Run]:
    """Collective: these runs when all have ended, or at a pause. There is one for each process at
    most, and just one if the processes share the term.
    """
    group, runs = monitor.group, list(runs)
    monitor.phase_length = lambda name: method.length(problem, name)
    while not monitor.paused and any(run.is_open(problem.max_sweeps) for run in runs):
        if not _each_runs_its_own(problem, monitor):
            runs = [drive(problem, method, runs[0], monitor.clock, monitor.after_sweep)]
            continue
        own = runs[group.index] if group.index < len(runs) else None
        if own and own.is_open(problem.max_sweeps):
            own = drive(problem, method, own, monitor.clock, monitor.until_next_agreement())
        else:
            own = None
        for index, run in enumerate(group.all_gather(own and own.portable())):
            if run:
                runs[index] = own if own and index == group.index else run
        monitor.agree()
    return [run if run.is_open(problem.max_sweeps) else run.portable() for run in runs]


def _each_runs_its_own(problem: Problem, monitor: Monitor) -> bool:
    return problem.term.layout.group.size < monitor.group.size


def _explains_anything(problem: Problem, state: State) -> bool:
    return problem.term.error(state.weights, state.factors) < 1


def _compared(problem: Problem, runs: list[Run], monitor: Monitor) -> Candidates:
    begun = [run for run in runs if run.history] or runs
    if len(begun) == 1:
        return Candidates(tuple(runs), begun[0])
    objectives = monitor.group.broadcast(objectives_of(problem, begun))
    winner = best_of(begun, objectives)
    tally = Tally(len(begun), monitor.group.broadcast(agreeing(problem, begun, objectives, winner)))
    return Candidates(tuple(runs), begun[winner], tally=tally)


def _decided(problem: Problem, runs: list[Run], monitor: Monitor) -> Candidates:
    """Starts that max_sweeps cut short are kept, since a resumed fit may allow them more."""
    kept = () if len(runs) == 1 or all(run.stop for run in runs) else tuple(runs)
    compared = _compared(problem, runs, monitor)
    losers = sorted((run for run in runs if run is not compared.best), key=lambda r: r.best.loss)
    room = int(STARTS_BYTES // start_bytes(problem.term.layout.shape, problem.rank))
    others = tuple(model_of(problem.term, run.best) for run in losers[:room])
    return replace(compared, runs=kept, decided=True, others=others)
