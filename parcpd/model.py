"""A CP model as plain data."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from parcpd.errors import InputError, shape_text

if TYPE_CHECKING:
    from parcpd.files import PathLike

Array = np.ndarray


@dataclass(frozen=True)
class Axis:
    """What a file says about one mode: its name, and a number or a label for each index."""

    name: str | None = None
    values: list[float] | None = None
    labels: list[str] | None = None


class CPModel:
    """The sum over r of weights[r] times the outer product of each factor's column r.

    It unpacks as `weights, factors`. `axes` describes the modes, and `metadata` the fit.
    """

    def __init__(
        self,
        weights: Any,
        factors: Sequence[Any],
        axes: Sequence[Axis] = (),
        metadata: dict[str, Any] | None = None,
    ) -> None:
        self.factors = as_factors(factors)
        self.weights = np.ones(self.rank) if weights is None else real_array("weights", weights)
        if self.weights.shape != (self.rank,):
            raise InputError(
                f"the factors have {self.rank} columns, but the weights have shape "
                f"{self.weights.shape}"
            )
        self.axes = tuple(axes) or tuple(map(_axis_of, factors))
        self.metadata = metadata or {}

    @property
    def rank(self) -> int:
        return self.factors[0].shape[1]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(factor) for factor in self.factors)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.weights, self.factors))

    def __len__(self) -> int:
        return 2

    def __getitem__(self, index: int) -> Any:
        return (self.weights, self.factors)[index]

    def __repr__(self) -> str:
        return f"CPModel(shape={self.shape}, rank={self.rank})"

    def to_array(self) -> Array:
        """The whole tensor, on the calling process."""
        from parcpd.api.operations import reconstruct_locally

        return reconstruct_locally(self)

    def to_pyttb(self) -> Any:
        """A pyttb `ktensor`."""
        import pyttb

        return pyttb.ktensor(self.factors, self.weights)

    def to_tensorly(self) -> Any:
        """A TensorLy `CPTensor` on its present backend, which TLViz takes too."""
        import tensorly

        factors = [tensorly.tensor(factor) for factor in self.factors]
        return tensorly.cp_tensor.CPTensor((tensorly.tensor(self.weights), factors))

    def save(self, path: PathLike) -> None:
        """Write the model file, or export by extension. Safe from one process or from all."""
        from parcpd.io.models import save_model

        save_model(path, self)


def _axis_of(factor: Any) -> Axis:
    """The index of a DataFrame, which is how TLViz labels a factor."""
    if not hasattr(factor, "columns"):
        return Axis()
    index = factor.index
    name = None if index.name is None else str(index.name)
    if index.dtype.kind in "iuf":
        return Axis(name, values=index.astype(float).tolist())
    return Axis(name, labels=list(map(str, index)))


def real_array(name: str, values: Any) -> Array:
    """A finite float64 copy."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, but holds NaN or infinity")
    return array.astype(np.float64, order="C")


def as_factors(factors: Any) -> list[Array]:
    if not isinstance(factors, Collection) or len(factors) < 2:
        raise InputError("the factors must be a list of matrices, one per mode and at least two")
    arrays = [real_array(f"factor {mode}", factor) for mode, factor in enumerate(factors)]
    if any(a.ndim != 2 or a.size == 0 or a.shape[1] != arrays[0].shape[1] for a in arrays):
        shapes = ", ".join(str(array.shape) for array in arrays)
        raise InputError(f"the factors must be matrices with one number of columns; got {shapes}")
    return arrays


def as_model(model: Any, shape: tuple[int, ...] | None = None) -> CPModel:
    """From a CPModel, a pair, a TensorLy CPTensor or a pyttb ktensor; checked against `shape`."""
    if isinstance(model, CPModel):
        model = CPModel(model.weights, model.factors, model.axes, model.metadata)
    elif hasattr(model, "factor_matrices"):
        model = CPModel(model.weights, model.factor_matrices)
    elif isinstance(model, Collection) and not isinstance(model, str) and len(model) == 2:
        model = CPModel(*model)
    else:
        raise InputError(f"expected a model or a (weights, factors) pair, not {model!r:.60}")
    if shape is not None and model.shape != shape:
        raise InputError(
            f"the model has shape {shape_text(model.shape)}, but the tensor {shape_text(shape)}"
        )
    return model


def unit_columns(model: CPModel) -> tuple[Array, list[Array]]:
    """Weights and unit-column factors of the same tensor. A zero column becomes a constant one."""
    weights, factors = model.weights, []
    for factor in model.factors:
        peaks = np.abs(factor).max(axis=0)  # dividing first keeps the squares in range
        factor = np.divide(factor, peaks, out=np.ones_like(factor), where=peaks > 0)
        norms = np.linalg.norm(factor, axis=0)
        weights = weights * peaks * norms
        factors.append(factor / norms)
    return weights, factors


def peak_signs(matrix: Array) -> Array:
    """The sign of each column's largest entry: the first of near ties, lest rounding choose."""
    sizes = np.abs(matrix)
    peaks = np.argmax(sizes >= (1 - 1e-4) * sizes.max(axis=0), axis=0)
    return np.sign(matrix[peaks, np.arange(matrix.shape[1])])


def canonical(
    model: CPModel, nonnegative: Collection[int] = (), fixed: dict[int, Array] | None = None
) -> CPModel:
    """Unit columns, weights non-negative and descending, and fixed signs.

    In each mode whose signs are free, but the first, each column's largest entry is positive.
    Modes in `fixed`, whose unit columns `model` holds, come back as given and in their order.
    """
    weights, factors = unit_columns(model)
    fixed = fixed or {}
    free = [factor for k, factor in enumerate(factors) if k not in (*nonnegative, *fixed)]
    for factor in free[1:]:
        signs = peak_signs(factor)
        factor *= signs
        weights = weights * signs
    if free:
        free[0] *= np.where(weights < 0, -1, 1)
    for mode, given in fixed.items():
        weights = weights / np.einsum("ir,ir->r", factors[mode], given)
        factors[mode] = given
    order = slice(None) if fixed else np.argsort(-np.abs(weights), kind="stable")
    return CPModel(np.abs(weights)[order], [factor[:, order] for factor in factors], model.axes)
