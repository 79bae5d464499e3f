"""A CP model as plain data."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from parcpd.base.errors import InputError
from parcpd.base.files import PathLike
from parcpd.base.text import shape_text
from parcpd.base.types import Array, real_array
from parcpd.kernels.buffers import aligned_empty
from parcpd.kernels.dense.passes import worth_compiling
from parcpd.kernels.dense.reconstruct import reconstruct_into, small_reconstruction
from parcpd.kernels.khatri_rao import hadamard
from parcpd.model import labelled
from parcpd.model.axis import Axis, axis_of_index, mode_number
from parcpd.model.model_file import save_model
from parcpd.model.preprocessing import Preprocessing
from parcpd.parallel.group import ALONE
from parcpd.parallel.memory import INTERPRETER_BYTES, require_memory
from parcpd.parallel.threads import sized_threads

GATHERED_NUMBERS = 1 << 16
SWAPPED = "are the model and the data swapped?"


class CPModel:
    """The sum over r of weights[r] times the outer product of each factor's column r.

    Every process holds the whole of it, and no method communicates. It unpacks as
    `weights, factors`.

    Parameters
    ----------
    weights : array_like or None
        One number for each component. None means ones.
    factors : sequence of array_like
        One matrix for each mode, with a row for each index and a column for each component.
        They are copied as float64. The index of a DataFrame becomes its mode's axis.
    axes : sequence of Axis, optional
        The name, and the values or labels, of each mode.
    metadata : dict, optional
        JSON values that are saved with the model. `cp` records its options and outcome here.
    preprocessing : Preprocessing, optional
        The centring and scaling of a fit. The factors describe the tensor after them.

    Examples
    --------
    >>> model = parcpd.CPModel([2.0], [[[1.0], [2.0]], [[1.0], [0.0], [3.0]]])
    >>> model
    CPModel(shape=(2, 3), rank=1)
    >>> weights, factors = model
    >>> weights
    array([2.])
    """

    def __init__(
        self,
        weights: Any,
        factors: Sequence[Any],
        axes: Sequence[Axis] = (),
        metadata: dict[str, Any] | None = None,
        preprocessing: Preprocessing | None = None,
    ) -> None:
        self.factors = as_factors(factors)
        self.weights = np.ones(self.rank) if weights is None else real_array("weights", weights)
        if self.weights.shape != (self.rank,):
            raise InputError(
                f"the factors have {self.rank} columns, but the weights have shape "
                f"{self.weights.shape}"
            )
        self.axes = _checked_axes(axes, len(self.factors)) or tuple(map(_axis_of, factors))
        if not isinstance(metadata, dict | None):
            raise InputError(f"metadata must be a dict; got {metadata!r:.60}")
        self.metadata = metadata or {}
        self.preprocessing = preprocessing or Preprocessing()
        self.own_options: dict[str, Any] = {}  # a user's loss or constraints, which no file holds

    @classmethod
    def holding(cls, weights: Array, factors: list[Array], axes: Sequence[Axis] = ()) -> CPModel:
        """For the package's own float64 factors, which it takes as they are."""
        model = cls(weights, [factor[:1] for factor in factors], axes)
        model.factors = factors
        return model

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"own_options": {}}  # they are often lambdas, which do not pickle

    @property
    def rank(self) -> int:
        """The number of components."""
        return self.factors[0].shape[1]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the tensor that the model stands for."""
        return tuple(len(factor) for factor in self.factors)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.weights, self.factors))

    def __len__(self) -> int:
        return 2

    def __getitem__(self, index: int) -> Any:
        return (self.weights, self.factors)[index]

    def __repr__(self) -> str:
        return f"CPModel(shape={self.shape}, rank={self.rank})"

    def changed(self, **parts: Any) -> CPModel:
        """A copy, with these arguments of the constructor replaced."""
        names = "weights", "factors", "axes", "metadata", "preprocessing"
        model = CPModel(**{name: getattr(self, name) for name in names} | parts)
        model.own_options = vars(self).get("own_options", {})
        return model

    def take(self, mode: int, indices: Sequence[int]) -> CPModel:
        """The model of those slices of a mode."""
        metadata = self.metadata
        if limits := metadata.get("validation", {}).get("intervals", {}).get(str(mode)):
            moved = {str(mode): [[rows[i] for i in indices] for rows in limits]}
            record = metadata["validation"]
            metadata = metadata | {
                "validation": record | {"intervals": record["intervals"] | moved}
            }
        return self.changed(
            metadata=metadata,
            factors=[A[indices] if k == mode else A for k, A in enumerate(self.factors)],
            axes=[axis.take(indices) if k == mode else axis for k, axis in enumerate(self.axes)],
            preprocessing=self.preprocessing.take(mode, indices),
        )

    def scores(self, mode: int | str = 0) -> Array:
        """That mode's factor times the weights, with NaN for a slice that had no data.

        Examples
        --------
        >>> parcpd.CPModel([2.0], [[[1.0], [3.0]], [[1.0]]]).scores().tolist()
        [[2.0], [6.0]]
        """
        mode = mode_number(self.axes, mode)
        return labelled.with_unknowns(self.factors[mode] * self.weights, self.axes[mode])

    def shares(self) -> Array:
        """Each component's part of the model's sum of squares: its inner product with the model.

        They add up to 1. Where components overlap, each has half of what they share.

        Examples
        --------
        >>> parcpd.CPModel([2.0, 1.0], [np.eye(2)] * 3).shares().tolist()
        [0.8, 0.2]
        """
        weights = self.weights / (np.abs(self.weights).max() or 1)
        parts = weights * (hadamard([A.T @ A for A in self.factors]) @ weights)
        return parts / (parts.sum() or 1)

    def to_pandas(self) -> dict[Any, Any]:
        """Each factor as a labelled DataFrame, by its mode's name, or number if it has none.

        Examples
        --------
        >>> parcpd.CPModel(None, [np.ones((4, 2)), np.ones((3, 2))]).to_pandas()[1].shape
        (3, 2)
        """
        return labelled.frames(self.factors, self.axes)

    def to_xarray(self) -> Any:
        """A Dataset of `weights`, `shares`, `factor_0`, `factor_1`, ..., with all coordinates.

        Examples
        --------
        >>> parcpd.CPModel(None, [np.ones((4, 2)), np.ones((3, 2))]).to_xarray().factor_1.dims
        ('mode_1', 'component')
        """
        return labelled.dataset(self.factors, self.axes, weights=self.weights, shares=self.shares())

    def to_array(self) -> Array:
        """The whole tensor in the data's units, on this process. `reconstruct` distributes it.

        Returns
        -------
        numpy.ndarray
            Of float64. One that would not fit in memory is refused with an `InputError`.

        Examples
        --------
        >>> parcpd.CPModel([2.0], [[[1.0], [2.0]], [[1.0], [3.0]]]).to_array()
        array([[ 2.,  6.],
               [ 4., 12.]])
        """
        entries = math.prod(self.shape)
        if worth_compiling(entries):
            what = f"a {shape_text(self.shape)} float64 array"
            require_memory(ALONE, entries * self.weights.itemsize + INTERPRETER_BYTES, what)
            array = aligned_empty(self.shape, np.float64)
            with sized_threads(ALONE):
                reconstruct_into(array, self.weights, self.factors)
        else:  # sizing the threads would take longer than the product
            array = small_reconstruction(self.weights, self.factors)
        self.preprocessing.undo(array, (slice(None),) * array.ndim)
        return array

    def at(self, indices: Any) -> Array:
        """The model's values at some entries, in the data's units, without forming the tensor.

        Parameters
        ----------
        indices : array_like
            A row for each entry, with its index in each mode, from 0.

        Examples
        --------
        >>> parcpd.CPModel([2.0], [[[1.0], [2.0]], [[1.0], [3.0]]]).at([[0, 0], [1, 1]]).tolist()
        [2.0, 12.0]
        """
        indices = np.asarray(indices)
        if indices.shape[-1:] != (len(self.shape),) or indices.dtype.kind not in "iu":
            raise InputError(
                f"indices must be whole numbers, with a column for each of {len(self.shape)} modes"
            )
        rows = indices.reshape(-1, len(self.shape))
        for row in rows[((rows < 0) | (rows >= self.shape)).any(axis=1)][:1]:
            raise InputError(f"the index {tuple(row.tolist())} is outside the shape {self.shape}")
        values, step = np.empty(len(rows)), max(1, GATHERED_NUMBERS // self.rank)
        for start in range(0, len(rows), step):
            pairs = zip(self.factors, rows[start : start + step].T, strict=True)
            values[start : start + step] = hadamard([A[i] for A, i in pairs]) @ self.weights
        self.preprocessing.undo_at(values, rows)
        return values.reshape(indices.shape[:-1])

    def to_pyttb(self) -> Any:
        """The model as a `ktensor` of pyttb, which must be installed.

        Examples
        --------
        >>> parcpd.CPModel(None, [np.ones((4, 2)), np.ones((3, 2))]).to_pyttb().ncomponents
        2
        """
        import pyttb

        return pyttb.ktensor(self.factors, self.weights)

    def to_tensorly(self) -> Any:
        """The model as a `CPTensor` on TensorLy's present backend. TLViz takes that too.

        Examples
        --------
        >>> parcpd.CPModel(None, [np.ones((4, 2)), np.ones((3, 2))]).to_tensorly().rank
        2
        """
        import tensorly

        factors = [tensorly.tensor(factor) for factor in self.factors]
        return tensorly.cp_tensor.CPTensor((tensorly.tensor(self.weights), factors))

    def save(self, path: PathLike) -> None:
        """Write the model to a file, which appears whole or not at all.

        One process may call it, or all at once.

        Parameters
        ----------
        path : str or os.PathLike
            The extension chooses the format: .npz and .mat keep everything, .csv drops the
            metadata and the preprocessing, and .tns, .txt and .ktensor (Tensor Toolbox text) drop
            the axes too.

        Examples
        --------
        >>> parcpd.CPModel(None, [np.ones((4, 2)), np.ones((3, 2))]).save("model.mat")
        >>> parcpd.load_model("model.mat").rank
        2
        """
        save_model(path, self)


def _checked_axes(axes: Any, order: int) -> tuple[Axis, ...]:
    given = tuple(axes) if isinstance(axes, Iterable) else (axes,)
    if len(given) not in (0, order) or not all(isinstance(axis, Axis) for axis in given):
        raise InputError(f"axes must hold one Axis for each of {order} modes; got {axes!r:.60}")
    return given


def _axis_of(factor: Any) -> Axis:
    """The index of a DataFrame, which is how TLViz labels a factor."""
    return axis_of_index(factor.index) if hasattr(factor, "columns") else Axis()


def as_factors(factors: Any) -> list[Array]:
    if not isinstance(factors, Collection) or len(factors) < 2:
        raise InputError("the factors must be a list of matrices, one per mode and at least two")
    arrays = [real_array(f"factor {mode}", factor) for mode, factor in enumerate(factors)]
    if any(a.ndim != 2 or a.size == 0 or a.shape[1] != arrays[0].shape[1] for a in arrays):
        shapes = ", ".join(str(array.shape) for array in arrays)
        raise InputError(f"the factors must be matrices with one number of columns; got {shapes}")
    return arrays


def as_model(model: Any, shape: tuple[int, ...] | None = None) -> CPModel:
    """From a CPModel, a Result, a pair, or a model of TensorLy or pyttb, of any given `shape`."""
    if isinstance(fitted := getattr(model, "model", model), CPModel):
        model = fitted.changed()
    elif hasattr(fitted, "slices") and hasattr(fitted, "factors"):
        raise InputError("the model is spread over the processes; put it together with gather()")
    elif hasattr(model, "factor_matrices"):
        model = CPModel(model.weights, model.factor_matrices)
    elif getattr(model, "ndim", 0) > 1:
        raise InputError(f"expected a model, not a tensor; {SWAPPED}")
    elif isinstance(model, Collection) and not isinstance(model, str) and len(model) == 2:
        model = CPModel(*model)
    else:
        raise InputError(f"expected a model or a (weights, factors) pair, not {model!r:.60}")
    if shape is not None and model.shape != shape:
        raise InputError(
            f"the model has shape {shape_text(model.shape)}, but the tensor {shape_text(shape)}"
        )
    return model
