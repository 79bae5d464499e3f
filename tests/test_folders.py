"""A folder of instrument exports as one tensor."""

import numpy as np
import pandas as pd
import pytest
from support import on_root, whole

import parcpd
from parcpd import Axis, InputError

equal = np.testing.assert_array_equal
ARRAY = np.random.default_rng(0).integers(1, 999, (3, 5, 4)) / 16
ROWS, COLUMNS, NAMES = [300, 302, 304, 306, 308], [260, 255, 250, 245], ["s1", "s2", "s10"]


def export(folder, text_of):
    def write():
        (folder / "README.md").write_text("Three samples.")
        for k, name in enumerate(NAMES):
            (folder / f"{name}.csv").write_text(text_of(pd.DataFrame(ARRAY[k], ROWS, COLUMNS), k))

    on_root(write)


@pytest.mark.parametrize(
    "text_of",
    [
        lambda table, k: table.to_csv(),
        lambda table, k: table.to_csv(index_label="0"),
        lambda table, k: "Run 3\n\n" + table.to_csv(sep=";", decimal=",", index_label="em/ex"),
        lambda table, k: (table.iloc[::-1, ::-1] if k else table).to_csv(sep="\t"),
    ],
)
def test_matrices_are_matched_by_their_axes(folder, text_of):
    export(folder, text_of)
    tensor = parcpd.load(folder, modes=["run", "em", "ex"])
    equal(whole(tensor), ARRAY)
    assert tensor.axes == (Axis("run", labels=NAMES), Axis("em", ROWS), Axis("ex", COLUMNS))


def test_bare_matrices_are_never_read_as_raw_floats(folder):
    export(folder, lambda table, k: table.to_csv(header=False, index=False))
    equal(whole(parcpd.load(folder)), ARRAY)
    with pytest.raises(InputError, match="shape does not apply"):
        parcpd.load(folder, shape=(5, 4, 3))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda table: table.rename(index={308: 310}).to_csv(), "differ in the values"),
        (lambda table: table[:4].to_csv(), "has shape 4x4"),
        (lambda table: table.to_csv() + "310,1\n", "of 5 cells each"),
        (lambda table: table.to_csv() + "310,1,2,3,over\n", "'over' is not a number"),
    ],
)
def test_the_file_at_fault_is_named(folder, spoil, message):
    export(folder, lambda table, k: spoil(table) if k == 1 else table.to_csv())
    with pytest.raises(InputError, match=f"s2.csv.*{message}"):
        parcpd.load(folder)


def test_aqualog_exports(data):
    files = sorted((data / "aqualog").glob("*.dat"))
    tables = [pd.read_csv(file, sep="\t", skiprows=[1], index_col=0) for file in files]
    tensor = parcpd.load(data / "aqualog")
    np.testing.assert_allclose(whole(tensor), np.stack(tables), 1e-12)
    assert tensor.axes[0].labels == [file.stem for file in files]
    assert (tensor.axes[1].values, tensor.axes[1].unit) == (list(tables[0].index), "nm")
