"""Core consistency (Bro and Kiers, 2003)."""

from __future__ import annotations

import numpy as np

from parcpd.data.observed import Observed
from parcpd.kernels.dense.multiply import multiply_modes
from parcpd.model.cp_model import CPModel
from parcpd.model.normal_form import unit_columns

CONSISTENT, INCONSISTENT = 80, 50  # percent
CORE_ENTRIES = 1 << 24  # every process holds the core
DEPENDENT = 1e-10


def obstacle(model: CPModel, observed: Observed | None = None) -> str | None:
    """Why the model has no core consistency, if it has none."""
    weights, factors = unit_columns(model)
    rank, shortest = model.rank, int(np.argmin(model.shape))
    if model.metadata.get("explained") is not None:
        return "it is defined only for least squares with no weights"
    if observed and observed.tensor.storage == "sparse":
        return "it needs a dense tensor"
    if len(factors) == 2:
        return "it says nothing about a matrix, where every least-squares fit scores 100"
    if model.shape[shortest] < rank:
        return (
            f"mode {shortest} has length {model.shape[shortest]}, less than the rank {rank}, "
            "so the data do not determine the core"
        )
    if rank ** len(factors) > CORE_ENTRIES:
        return f"the core would have {rank}^{len(factors)} entries, too many for each process"
    if np.abs(weights).min() <= DEPENDENT * np.abs(weights).max():
        return "a component has no weight, so the data do not determine the core"
    for mode, factor in enumerate(factors):
        if np.linalg.matrix_rank(factor, rtol=DEPENDENT) < rank:
            return f"the columns of factor {mode} are dependent, so they do not determine the core"
    return None


def consistency(observed: Observed, model: CPModel) -> float:
    """Collective: 100 (1 - |G - I|^2 / R), for the least-squares Tucker core G of the factors.

    The model's own core is I, so G - I is the core of the residual. G depends on where the weights
    are put: in the first mode, as TLViz does.
    """
    weights, factors = unit_columns(model)
    duals = [np.linalg.pinv(factor).T for factor in factors]
    duals[0] /= weights / observed.norm
    excess = np.zeros((model.rank,) * len(factors))
    for _, box, residual, _ in observed.residuals(model):
        excess += multiply_modes(residual, {k: duals[k][span] for k, span in enumerate(box)})
    group = observed.layout.group
    return group.broadcast(100 * (1 - float(np.square(group.sum(excess)).sum()) / model.rank))
