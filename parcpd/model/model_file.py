"""Writing a model: as parcpd's own .npz, or for other programs. `io.models` reads them all."""

from __future__ import annotations

import csv
import json
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from parcpd.base.archive import pieces_of, write_archive
from parcpd.base.errors import FitWarning, InputError
from parcpd.base.files import PathLike, as_path, replacing
from parcpd.base.stopwatch import counts_as
from parcpd.base.types import Array, Shape
from parcpd.model.axis import Axis
from parcpd.model.preprocessing import Preprocessing

FORMAT_VERSION = 2  # which adds the preprocessing; a model with none is still written as version 1
CSV_COLUMNS = ["mode", "name", "index", "value", "label"]  # before those of the components
CSV_WEIGHTS = "weights"  # stands for the mode in the last row
WORKBOOKS = (".xlsx", ".xls", ".ods")
NOT_FOR_MODELS = (".npy", ".h5", ".hdf5", ".nc", ".nc4", ".zarr", ".dntn", ".bin", ".raw", ".tsv")


class ModelParts(Protocol):
    """What the writers need of a `CPModel`."""

    weights: Array
    factors: list[Array]
    axes: tuple[Axis, ...]
    metadata: dict[str, Any]
    preprocessing: Preprocessing


@counts_as("I/O")
def save_model(path: PathLike, model: ModelParts) -> None:
    """Write the format that the extension names, or the .npz if it names none."""
    check_model_output(path)
    write = EXPORTS.get(Path(path).suffix.lower(), _write_npz)
    with replacing(path) as temporary:
        write(temporary, model)
    if model.preprocessing and write in (_write_csv, _write_ktensor):
        note = f"{path} has no place for the model's centring and scaling; .npz and .mat keep them"
        warnings.warn(note, FitWarning, stacklevel=4)


def save_scores(path: PathLike, axis: Axis, scores: Array) -> None:
    """A CSV table with a row for each sample. Unknown scores are empty cells."""
    with replacing(path) as temporary, _csv_table(temporary) as table:
        table.writerow(
            [_as_text(axis.name or "index"), *csv_header(scores.shape[1])[len(CSV_COLUMNS) :]]
        )
        for index, row in enumerate(scores.tolist()):
            name = (
                _as_text(axis.labels[index])
                if axis.labels
                else (axis.values or range(len(scores)))[index]
            )
            table.writerow([name, *(score if score == score else "" for score in row)])


def check_model_output(path: PathLike) -> None:
    """Refuse a name that promises a format for tensors. No export needs an optional library."""
    suffix = as_path(path).suffix.lower()
    if suffix in WORKBOOKS:
        raise InputError(f"cannot write a model to {path}: use .csv, which spreadsheets open")
    if suffix in NOT_FOR_MODELS:
        raise InputError(
            f"cannot write a model to {path}: {suffix} is for tensors; "
            f"end the name in .npz, {', '.join(EXPORTS)}"
        )


def metadata_text(model: ModelParts) -> str:
    """The metadata, the axes and the names of the preprocessing's arrays, as one JSON object."""
    basic = "name", "values", "labels"
    axes = [{k: v for k, v in asdict(axis).items() if v or k in basic} for axis in model.axes]
    steps = {"preprocessing": list(model.preprocessing.arrays())} if model.preprocessing else {}
    return json.dumps(model.metadata | {"axes": axes} | steps)


def described(text: str, factors: list[Array], fetch: Callable[[str], Any]) -> dict[str, Any]:
    """From `metadata_text`, the other arguments of `CPModel`. `fetch` reads an array by name."""
    metadata = dict(json.loads(text))
    axes = [Axis(**axis) for axis in metadata.pop("axes", [])]
    arrays = {name: fetch(name) for name in metadata.pop("preprocessing", [])}
    preprocessing = Preprocessing.from_arrays(arrays, tuple(map(len, factors)))
    return {"axes": axes, "metadata": metadata, "preprocessing": preprocessing}


def csv_header(rank: int) -> list[str]:
    return [*CSV_COLUMNS, *(f"component_{r}" for r in range(rank))]


def toolbox_header(kind: str, shape: Shape) -> str:
    """The lines that open each object in Tensor Toolbox's text files."""
    return f"{kind}\n{len(shape)}\n{' '.join(map(str, shape))}\n"


def _write_npz(path: Path, model: ModelParts) -> None:
    arrays: dict[str, Any] = {"weights": model.weights} | model.preprocessing.arrays()
    arrays["format_version"] = FORMAT_VERSION if model.preprocessing else 1
    arrays["metadata"] = metadata_text(model)
    arrays |= {f"factor_{mode}": factor for mode, factor in enumerate(model.factors)}
    write_archive(path, arrays)


def _write_matlab(path: Path, model: ModelParts) -> None:
    """In MATLAB, `ktensor(weights, factors)` is the model."""
    from scipy.io import savemat  # slow to import, and most fits never need SciPy

    factors = np.empty((len(model.factors), 1), object)
    for mode, factor in enumerate(model.factors):
        factors[mode, 0] = np.asarray(factor)
    metadata = metadata_text(model)
    variables = {"weights": model.weights, "factors": factors, "parcpd_metadata": metadata}
    with open(path, "wb") as file:
        savemat(file, variables | model.preprocessing.arrays(), oned_as="column")


def _write_ktensor(path: Path, model: ModelParts) -> None:
    shape = tuple(len(factor) for factor in model.factors)
    with open(path, "w", encoding="ascii") as file:
        file.write(f"{toolbox_header('ktensor', shape)}{len(model.weights)}\n")
        np.savetxt(file, model.weights[None], "%.16e")
        for factor in model.factors:
            file.write(toolbox_header("matrix", factor.shape))
            for piece in pieces_of(factor):
                np.savetxt(file, piece, "%.16e")


def _write_csv(path: Path, model: ModelParts) -> None:
    """A row for each index of each mode. The weights come last, so a truncated file lacks them."""
    with _csv_table(path) as table:
        table.writerow(csv_header(len(model.weights)))
        for mode, (factor, axis) in enumerate(zip(model.factors, model.axes, strict=True)):
            unknown = set(axis.unobserved or ())
            for index, row in enumerate(
                row for piece in pieces_of(factor) for row in piece.tolist()
            ):
                row = [""] * len(row) if index in unknown else row
                value = axis.values[index] if axis.values else ""
                label = _as_text(axis.labels[index]) if axis.labels else ""
                table.writerow([mode, _as_text(axis.name or ""), index, value, label, *row])
        table.writerow([CSV_WEIGHTS, "", "", "", "", *model.weights.tolist()])


@contextmanager
def _csv_table(path: Path) -> Iterator[Any]:
    """Excel needs the byte-order mark to see UTF-8."""
    with open(path, "w", encoding="utf-8-sig", newline="") as file:
        yield csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)


def _as_text(text: str) -> str:
    """An apostrophe keeps a spreadsheet from seeing a formula, a number or a date."""
    return f"'{text}" if text and not text[0].isalpha() else text


EXPORTS: dict[str, Callable[[Path, ModelParts], None]] = {
    ".mat": _write_matlab,
    ".csv": _write_csv,
    ".tns": _write_ktensor,
    ".txt": _write_ktensor,
    ".ktensor": _write_ktensor,
}
