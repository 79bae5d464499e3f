"""The ways in which `auto` runs a start. Each ends early enough for starts to be compared."""

from __future__ import annotations

from dataclasses import replace

from parcpd.solve.methods import Method, damped_amdm
from parcpd.solve.phases import Momentum
from parcpd.strategies import rules

SCREEN, FINISH = Momentum("momentum", rules.screened), Momentum("momentum", rules.finished)
DIRECT = Method((SCREEN,), keeps_best=True, finish=FINISH)
POLISH = Method(
    (Momentum("polish", rules.polished),), keeps_best=True, finish=replace(FINISH, name="polish")
)


def warmed(rank: int) -> Method:
    return replace(DIRECT, phases=(damped_amdm(rank, rules.amdm_has_done_its_part), SCREEN))
