"""Whether the observed entries determine each component."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from parcpd.base.text import abridged, counted
from parcpd.base.types import Array
from parcpd.data.coverage import separate_group, support
from parcpd.data.observed import Observed
from parcpd.model.axis import mode_name
from parcpd.model.cp_model import CPModel
from parcpd.model.distributed_model import DistributedModel
from parcpd.model.normal_form import unit_columns

# Of a component's support. Fluorophores beside a band of scatter have 0.3 and more.
IN_THE_GAPS, POORLY_SEEN = 0.1, 0.25
OUTSIZED = 2  # times the norm of the data; only such a component can hide in scattered gaps
NEGLIGIBLE = 1e-6  # of the norm of the data
FEW_ENTRIES = 1 << 16  # in so few, gaps can seem scattered when they are not
NAMED = 5


@dataclass(frozen=True)
class Gaps:
    support: Array | None  # of each component, if it was measured
    faults: list[str]  # what the observed entries do not determine
    doubts: list[str]


def gaps_of(
    observed: Observed,
    model: CPModel | DistributedModel,
    fixed: Collection[int] = (),
    thorough: bool = True,
) -> Gaps:
    """Collective. Unless it is `thorough`, it makes no pass where the gaps are harmless."""
    missing, layout, axes = observed.missing, observed.layout, model.axes
    if missing is None:
        return Gaps(np.ones(model.rank), [], [])
    if isinstance(model, DistributedModel):
        weights, factors = model.weights, model.factors
    else:
        weights, whole = unit_columns(model)
        factors = list(layout.own_rows(whole))
    sizes = layout.group.broadcast(np.abs(weights) / (observed.norm or 1))
    free = [mode for mode in range(len(factors)) if mode not in fixed]
    is_patterned = observed.tensor.size < FEW_ENTRIES or not missing.scattered
    faults, doubts, shares = [], [], None

    if thorough or is_patterned or sizes.max() * missing.observed_share**0.5 > OUTSIZED:
        shares = support(missing, factors)
        seen = np.where(sizes > NEGLIGIBLE, shares, 1)
        if len(hidden := np.flatnonzero(seen < IN_THE_GAPS)):
            faults.append(
                f"{_components(hidden)} in the gaps, where the data say nothing; do not interpret "
                "that part of the model or use it to fill the gaps. Try a lower rank, or mask what "
                "is left of an artefact at the gaps' edges"
            )
        elif len(thin := np.flatnonzero(seen < POORLY_SEEN)):
            doubts.append(f"{_components(thin)} mostly in the gaps")
    if is_patterned and (found := separate_group(missing, free)):
        first, second, indices = found
        names = abridged([axes[first].index_name(i) for i in indices], NAMED)
        faults.append(
            f"the observed entries fall into groups that share nothing: in {mode_name(axes, first)}"
            f", {names} and the rest have no index of {mode_name(axes, second)} in common, so the "
            "gaps leave their loadings without a common scale. Put them on one grid, or fit the "
            "groups apart"
        )
    unknowns = model.rank * (sum(model.shape[k] - 1 for k in free) + 1)
    if observed.count < unknowns <= observed.tensor.size:
        faults.append(
            f"the gaps leave {counted(observed.count, 'value')} for {unknowns:,} unknowns; "
            "try a lower rank"
        )
    for mode in free:
        counts, full = observed.per_slice[mode], observed.tensor.size // model.shape[mode]
        if len(few := np.flatnonzero((counts > 0) & (counts < min(model.rank, full)))):
            names = abridged([axes[mode].index_name(i) for i in few.tolist()], NAMED)
            doubts.append(
                f"slice {names} of {mode_name(axes, mode)} has fewer entries than the rank"
            )
    return Gaps(shares, faults, doubts)


def _components(numbers: Array) -> str:
    listed = abridged(numbers.tolist(), NAMED)
    return f"component {listed} lies" if len(numbers) == 1 else f"components {listed} lie"
