"""MTTKRP, the gradient and reconstruction."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from parcpd.errors import InputError, whole_number
from parcpd.kernels.buffers import aligned_empty
from parcpd.kernels.plan import worth_compiling
from parcpd.kernels.reconstruct import reconstruct_into, small_reconstruction
from parcpd.kernels.tree import DimensionTree
from parcpd.model import Array, CPModel, as_model
from parcpd.parallel.grid import Grid
from parcpd.parallel.group import ALONE, Group, group_of
from parcpd.parallel.threads import sized_threads
from parcpd.solve.driver import REPORTED_PRECISION
from parcpd.solve.lbfgs import gradients
from parcpd.solve.metrics import EUCLIDEAN
from parcpd.solve.sweep import make_probes
from parcpd.tensor.create import as_tensor, lay_out, working_dtype
from parcpd.tensor.dense import Tensor
from parcpd.tensor.gaps import find_gaps
from parcpd.tensor.masked import target_of
from parcpd.tensor.target import require_complete, require_finite


def mttkrp(X: Any, factors: Any, mode: int) -> Array:
    """X's unfolding along `mode` times the Khatri-Rao product of the other factors.

    The whole result is on every process. `factors` may also be a model, whose weights then apply.
    """
    tensor = as_tensor(X)
    layout = tensor.layout
    with layout.group.sharing_failure():
        if whole_number("mode", mode, 0) >= tensor.ndim:
            raise InputError(f"mode is {mode}, but the modes are 0 to {tensor.ndim - 1}")
        model = model_or_factors(factors, tensor)
    layout.group.require_same("mode and rank", (int(mode), model.rank))
    used = [model.weights, *model.factors[:mode], *model.factors[mode + 1 :]]
    layout.group.require_close("factors", used)
    require_complete(tensor, "MTTKRPs")
    with sized_threads(layout.group):
        tree = DimensionTree(tensor.block)
        rows = layout.slabs[mode].sum(tree.mttkrp(mode, layout.own_rows(model.factors)))
    return layout.all_rows(mode, rows * model.weights)


def gradient(X: Any, factors: Any) -> tuple[float, list[Array]]:
    """f = |X - model|^2 / 2 and its whole derivative in each factor, from two passes over X.

    Near an exact fit, where f would cancel, it takes a third. If `factors` is a model, its weights
    are constants. Missing entries are left out.
    """
    tensor = as_tensor(X)
    layout = tensor.layout
    with layout.group.sharing_failure():
        model = model_or_factors(factors, tensor)
    layout.group.require_close("factors", [model.weights, *model.factors])
    with sized_threads(layout.group), target_of(tensor, find_gaps(tensor), impute=True) as target:
        require_finite(target.tensor)
        weights = model.weights / target.norm
        probes = make_probes(target, layout.own_rows(model.factors), EUCLIDEAN)
        parts = gradients(target, weights, probes, range(tensor.ndim))
        error, uncertainty = target.estimate(weights, probes, tensor.ndim - 1)
        if not uncertainty < max(REPORTED_PRECISION, 100 * target.eps) * error:
            error = target.error(weights, [probe.A for probe in probes])
    whole = [layout.all_rows(k, part * target.norm * target.norm) for k, part in enumerate(parts)]
    return (error * target.norm) * (error * target.norm) / 2, whole


def reconstruct(
    model: Any, *, comm: Any = None, grid: Any = None, dtype: DTypeLike | None = None
) -> Tensor:
    """The model as a distributed tensor."""
    group = group_of(comm)
    with group.sharing_failure():
        model = as_model(model)
    group.require_close("model", [model.weights, *model.factors])
    tensor = Tensor(*_reconstructed(model, group, grid, dtype), model.axes)
    if tensor.survey.first_infinite or tensor.survey.missing:
        raise InputError(f"the model's entries are too large for {tensor.dtype}")
    return tensor


def reconstruct_locally(model: CPModel) -> Array:
    if not worth_compiling(math.prod(model.shape)):  # done before threads could be sized
        return small_reconstruction(model.weights, model.factors)
    return _reconstructed(model, ALONE, None, None)[1]


def model_or_factors(factors: Any, tensor: Tensor) -> CPModel:
    """A model of `tensor`'s shape, from a model or from a bare list of its factors."""
    is_list = isinstance(factors, list | tuple)
    is_pair = is_list and len(factors) == 2 and getattr(factors[0], "ndim", 1) < 2
    return as_model((None, factors) if is_list and not is_pair else factors, tensor.shape)


def _reconstructed(
    model: CPModel, group: Group, grid: Any, dtype: DTypeLike | None
) -> tuple[Grid, Array]:
    dtype = working_dtype(np.dtype(np.float64), dtype)
    layout = lay_out(group, model.shape, grid, dtype)
    block = aligned_empty(layout.block_shape, dtype)
    with sized_threads(group):
        reconstruct_into(block, model.weights, layout.own_rows(model.factors))
    return layout, block
