"""A folder of instrument exports as one tensor."""

import numpy as np
import pandas as pd
import pytest
import xarray
from support import WORLD, on_root, whole

import parcpd
from parcpd import Axis, InputError
from parcpd.cli import main
from parcpd.io.formats import npy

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


def test_each_process_reads_only_its_own_files(folder, monkeypatch):
    array = np.random.default_rng(0).random((12, 4, 3))
    on_root(lambda: [np.save(folder / f"t{k}.npy", slab) for k, slab in enumerate(array)])
    opened, arrays = [], npy.arrays
    monkeypatch.setattr(npy, "arrays", lambda source: opened.append(source) or arrays(source))
    tensor = parcpd.load(folder, grid=(WORLD.size, 1, 1))
    equal(whole(tensor), array)
    assert tensor.axes[0].labels == [f"t{k}" for k in range(12)]
    assert len(opened) == len(tensor.block) + 12 * (WORLD.rank == 0)
    equal(whole(parcpd.load(folder / "t1*.npy", select=":,1:")), array[[1, 10, 11], 1:])
    files = [folder / "t3.npy", folder / "t0.npy"]
    equal(whole(parcpd.load(files, concat=1, select=":,1::2")), np.hstack(array[[3, 0]])[:, 1::2])


def test_files_are_joined_along_time(folder):
    days = pd.date_range("2024-01-30", periods=5)
    data = xarray.DataArray(ARRAY, {"time": days, "nm": COLUMNS}, ["site", "time", "nm"], "x")
    spans = slice(0, 2), slice(2, 4), slice(4, 5)
    on_root(lambda: [data[:, s].to_netcdf(folder / f"{k}.nc") for k, s in enumerate(spans)])
    with pytest.raises(InputError, match=r"1.nc and 0.nc differ.*--concat"):
        parcpd.load(folder)
    output = str(folder / "all.zarr")
    assert main(["convert", f"{folder}/*.nc", output, "--concat", "time", "-q"]) == 0
    xarray.testing.assert_equal(xarray.open_zarr(output, consolidated=False)["X"], data)


@pytest.mark.parametrize("table", [False, True])
def test_a_band_is_missing(folder, table):
    export(folder, lambda table, k: table.to_csv())
    path, names = folder, ["run", "em", "ex"]
    if table:
        index, path = pd.MultiIndex.from_product([NAMES, ROWS, COLUMNS], names=names), folder / "t"
        on_root(lambda: pd.Series(ARRAY.ravel(), index, name="value").to_csv(path))
    tensor = parcpd.load(path, select=":,1:", modes=names, bands=[("em", "ex", 2, 1.2)])
    expected = xarray.DataArray(ARRAY, [NAMES, ROWS, COLUMNS], names)[:, 1:]
    expected = expected.where(abs(expected.em - 1.2 * expected.ex) > 2)
    assert 0 < expected.isnull().mean() < 0.5
    equal(whole(tensor), expected.sel(ex=tensor.axes[2].values))
    equal(whole(parcpd.load(path, **tensor.read_options)), whole(tensor))
    with pytest.raises(InputError, match="run has none"):
        parcpd.load(path, modes=names, bands=[("run", "ex", 2)])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (lambda data: data.assign_coords(time=data.time - np.timedelta64(2, "D")), None),
        (lambda data: data, "dates of 0.nc and 1.nc overlap"),
        (lambda data: data.rename("salt"), "1.nc holds 'salt', but 0.nc holds 'x'"),
        (lambda data: data.assign_coords(t=data.t.assign_attrs(units="min")), "t is in 'min'"),
    ],
)
def test_joined_files_must_belong_together(folder, second, message):
    axes = {"time": pd.date_range("2024-01-30", periods=2), "t": ("t", [1, 2], {"units": "s"})}
    data = xarray.DataArray(np.eye(2), axes, ["time", "t"], "x")
    on_root(lambda: [d.to_netcdf(folder / f"{k}.nc") for k, d in enumerate([data, second(data)])])
    if message:
        with pytest.raises(InputError, match=message):
            parcpd.load(folder, concat="time")
    else:
        assert parcpd.load(folder, concat="time").axes[0].labels[:2] == ["2024-01-28", "2024-01-29"]
