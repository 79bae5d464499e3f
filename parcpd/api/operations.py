"""MTTKRP, the gradient and reconstruction."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from parcpd.api.weighting import observed_of
from parcpd.base.devices import require_cpu, to_host
from parcpd.base.errors import InputError
from parcpd.base.types import Array
from parcpd.data.create import empty_block, lay_out, working_dtype
from parcpd.data.observed import require_complete
from parcpd.data.tensor import Tensor
from parcpd.io.objects import tensor_of
from parcpd.kernels.dense.reconstruct import reconstruct_into
from parcpd.kernels.entry_losses import GAUSSIAN
from parcpd.kernels.gpu.gpu_model import gpu_reconstruct_into
from parcpd.model.axis import mode_number
from parcpd.model.cp_model import CPModel, as_model
from parcpd.parallel.group import group_of
from parcpd.parallel.guard import collective
from parcpd.solve.driver import REPORTED_PRECISION
from parcpd.solve.lbfgs import gradients
from parcpd.solve.metrics import EUCLIDEAN
from parcpd.solve.sweep import make_probes
from parcpd.terms.choice import term_of
from parcpd.terms.incomplete import Imputed


def mttkrp(X: Any, factors: Any, mode: int | str) -> Array:
    """X's unfolding along a mode, times the Khatri-Rao product of the other modes' factors.

    Parameters
    ----------
    X : Tensor or array_like
        With no missing entries.
    factors : list of matrices, or a model
        One for each mode. A model's weights apply too.
    mode : int or str
        The mode whose rows the result has. It is whole on every process.

    Examples
    --------
    >>> parcpd.mttkrp(np.ones((2, 3, 4)), [np.ones((n, 1)) for n in (2, 3, 4)], 0).tolist()
    [[12.0], [12.0]]
    """
    tensor = tensor_of(X)
    layout = tensor.layout
    with collective(layout.group, X=tensor, factors=factors, mode=mode):
        mode = mode_number(tensor.axes, mode)
        model = model_or_factors(factors, tensor)
        require_complete(tensor, "MTTKRPs")
        # Powers of two bring the tensor and each column near 1, so float32 cannot overflow.
        exponents = [np.frexp(np.abs(factor).max(axis=0))[1] for factor in model.factors]
        scaled = [np.ldexp(A, -e) for A, e in zip(model.factors, exponents, strict=True)]
        term = term_of(observed_of(tensor, None, GAUSSIAN, None))
        rows = layout.allgather_rows(mode, term.mttkrp(mode, layout.own_rows(scaled)))
        rows = np.ldexp(to_host(rows) * term.norm, sum(exponents) - exponents[mode])
        return layout.all_rows(mode, rows * model.weights)


def gradient(X: Any, factors: Any) -> tuple[float, list[Array]]:
    """f = |X - model|^2 / 2 and its whole derivative in each factor, from two passes over X.

    Near an exact fit, where f would cancel, it takes a third.

    Parameters
    ----------
    X : Tensor or array_like
        Missing entries are left out.
    factors : list of matrices, or a model
        A model's weights are constants.

    Examples
    --------
    >>> f, derivatives = parcpd.gradient(2 * np.ones((2, 3)), [np.ones((2, 1)), np.ones((3, 1))])
    >>> round(f, 9), derivatives[0].round(9).tolist()
    (3.0, [[-3.0], [-3.0]])
    """
    tensor = tensor_of(X)
    layout = tensor.layout
    with collective(layout.group, X=tensor, factors=factors):
        model, observed = (
            model_or_factors(factors, tensor),
            observed_of(tensor, None, GAUSSIAN, None),
        )
        term = (
            Imputed(observed)
            if observed.missing and tensor.storage != "sparse"
            else term_of(observed)
        )
        weights = model.weights / term.norm
        probes = make_probes(term, layout.own_rows(model.factors), EUCLIDEAN)
        parts = gradients(term, weights, probes, range(tensor.ndim))
        error, uncertainty = term.estimate(weights, probes, tensor.ndim - 1)
        if not uncertainty < max(REPORTED_PRECISION, 100 * term.eps) * error:
            error = term.error(weights, [probe.A for probe in probes])
        whole = [layout.all_rows(k, part * term.norm * term.norm) for k, part in enumerate(parts)]
    return (error * term.norm) * (error * term.norm) / 2, whole


def reconstruct(
    model: Any,
    *,
    comm: Any = None,
    grid: Any = None,
    dtype: DTypeLike | None = None,
    device: str = "cpu",
) -> Tensor:
    """The model as a distributed tensor, in the data's units.

    Parameters
    ----------
    model : CPModel, or a (weights, factors) pair
        The same on every process.
    comm, grid, dtype, device
        As for `distribute`.

    Examples
    --------
    >>> parcpd.reconstruct(([2.0], [np.ones((3, 1)), np.ones((4, 1))])).shape
    (3, 4)
    """
    group = group_of(comm)
    with collective(group, model=model, grid=grid, dtype=dtype, device=device):
        model, dtype = as_model(model), working_dtype(np.dtype(np.float64), dtype)
        layout = lay_out(group, model.shape, grid, dtype, device=device, from_host=False)
        block = empty_block(layout, dtype, device)
        fill = gpu_reconstruct_into if device == "gpu" else reconstruct_into
        fill(block, model.weights, layout.own_rows(model.factors))
        if model.preprocessing:
            require_cpu(device, "centring and scaling")
        model.preprocessing.undo(block, layout.box)
        tensor = Tensor(layout, block, [replace(axis, unobserved=None) for axis in model.axes])
    if tensor.summary.first_infinite or tensor.summary.missing:
        raise InputError(f"the model's entries are too large for {tensor.dtype}")
    return tensor


def model_or_factors(factors: Any, tensor: Tensor) -> CPModel:
    """A model of `tensor`'s shape, from a model or from a bare list of its factors."""
    is_list = isinstance(factors, list | tuple)
    is_pair = is_list and len(factors) == 2 and getattr(factors[0], "ndim", 1) < 2
    return as_model((None, factors) if is_list and not is_pair else factors, tensor.shape)
