"""Components that are large and nearly cancel."""

from __future__ import annotations

import numpy as np

from parcpd.base.types import Array
from parcpd.kernels import tall
from parcpd.kernels.khatri_rao import hadamard
from parcpd.model.cp_model import CPModel
from parcpd.model.distributed_model import DistributedModel
from parcpd.model.normal_form import unit_columns

OPPOSED = -0.85  # a cosine between two components, as tensors
CANCELLING = 3.0  # the norm of the components' sizes, over the norm of their sum


def congruences(model: CPModel | DistributedModel) -> tuple[Array, Array]:
    """The components' norms over the largest, and the cosines between them as tensors.

    The inner product of two outer products is the product of their columns' inner products.
    """
    weights, grams = _unit_grams(model)
    signs, sizes = np.sign(weights), np.abs(weights)
    cosines = hadamard(grams) * signs * signs[:, None]
    return sizes / (sizes.max() or 1), cosines


def is_degenerate(model: CPModel | DistributedModel) -> bool:
    """Two sizeable components point nearly opposite ways, or all are far larger than their sum."""
    sizes, cosines = congruences(model)
    # The squared norm of a sum is the sum of the inner products of all its pairs of terms.
    total = np.sqrt(max(sizes @ cosines @ sizes, 0))
    sizeable = sizes > 0.1 * total
    opposed = cosines[sizeable][:, sizeable].min(initial=0) < OPPOSED
    return bool(opposed or np.linalg.norm(sizes) > CANCELLING * total)


def _unit_grams(model: CPModel | DistributedModel) -> tuple[Array, list[Array]]:
    if isinstance(model, DistributedModel):  # a fit's, whose columns are of unit length
        return model.weights, [model.layout.inner(k, A, A) for k, A in enumerate(model.factors)]
    with np.errstate(over="ignore", invalid="ignore"):
        grams = [tall.inner(factor, factor) for factor in model.factors]
    if all(np.allclose(gram.diagonal(), 1, rtol=1e-12, atol=0) for gram in grams):
        return model.weights, grams  # as a fit's are, whose factors may be too long to copy
    weights, factors = unit_columns(model)
    return weights, [factor.T @ factor for factor in factors]
