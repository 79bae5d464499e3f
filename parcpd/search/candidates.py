"""What the stages of a search hand to one another. It is also what a checkpoint holds."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Protocol

from parcpd.model.cp_model import CPModel
from parcpd.search.monitor import Monitor
from parcpd.solve.problem import Problem
from parcpd.solve.state import Run, State, Stop
from parcpd.solve.stopping import HANDED_OVER, SET_ASIDE
from parcpd.terms.tucker import Tucker


@dataclass(frozen=True)
class Tally:
    starts: int = 1
    agreeing: int = 1  # those that found the best start's model
    shared_core: bool = False  # they ran on one compressed copy, and share its mistakes


@dataclass(frozen=True)
class Candidates:
    runs: tuple[Run, ...] = ()  # the starts, by index, for as long as any of them may yet win
    best: Run | None = None
    decided: bool = False  # no other start will replace `best`
    tally: Tally = Tally()
    core: Core | None = None  # while a core is being searched, `best` is only provisional
    held: State | None = None  # the best start's model before its bound was lifted
    free: State | None = None  # what it then diverged to, while a bounded model is sought
    bounded: bool = False  # `best` is that bounded model
    others: tuple[CPModel, ...] = ()  # of the losing starts, best first; not kept in checkpoints

    @property
    def stop(self) -> Stop | None:
        """Why the search ended, if it ended by its own rules."""
        stop = self.best.stop if self.best and self.decided else None
        return None if stop in (HANDED_OVER, SET_ASIDE) or self.free else stop


class Kind(Enum):
    DRAFT = "draft"  # tight, with zeros in the gaps; it serves only to find values for them
    TIGHT = "tight"
    SINGULAR = "singular"  # tight, from the leading singular vectors, which miss less
    WIDE = "wide"


@dataclass(frozen=True)
class Core:
    """A compressed copy of the tensor, and the search on it."""

    tucker: Tucker
    kind: Kind
    is_constrained: bool = False  # its models have the tensor's rows, and the fit's penalties
    imputations: int = 0  # how often those were replaced on the way to this core
    imputed_error: float = 1  # that of the model which they last came from
    candidates: Candidates = Candidates()


class Stage(Protocol):
    def run(self, problem: Problem, given: Candidates, monitor: Monitor) -> Candidates:
        """Collective: do what remains of this stage's work, or as much as comes before a pause.

        `given` may be an earlier call's result, from this run or from a checkpoint.
        """
