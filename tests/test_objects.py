"""Other libraries' objects go in with their labels and gaps, and labelled ones come out."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import WORLD, full, gaussian_factors, on_root, whole

import parcpd
from parcpd import Axis, InputError

ARRAY = full(gaussian_factors((6, 5, 4), 2))
GAPPY = np.where(np.random.default_rng(0).random(ARRAY.shape) < 0.1, np.nan, ARRAY)
DATA = xr.DataArray(
    GAPPY,
    dims=["patient", "nm", "day"],
    coords={
        "patient": ["f", "=b", "007", "d", "a", "e"],
        "group": ("patient", list("xyxyxx")),
        "age": ("patient", [30, 41, np.nan, 63, 70, 25]),
        "nm": ("nm", 300 + 2.5 * np.arange(5), {"units": "nm"}),
        "day": pd.date_range("2020-01-30", periods=4),
    },
    name="x",
)
AXES = (
    Axis(
        "patient",
        labels=["f", "=b", "007", "d", "a", "e"],
        coordinates={"group": list("xyxyxx"), "age": [30, 41, None, 63, 70, 25]},
    ),
    Axis("nm", [300, 302.5, 305, 307.5, 310], unit="nm"),
    Axis("day", labels=["2020-01-30", "2020-01-31", "2020-02-01", "2020-02-02"], dates=True),
)
MASKED = np.ma.masked_equal(np.nan_to_num(GAPPY, nan=-999), -999)


def test_a_data_array_keeps_its_coordinates_in_memory_and_in_a_file(folder):
    on_root(lambda: DATA.to_netcdf(folder / "x.nc"))
    for X in parcpd.distribute(DATA if WORLD.rank == 0 else None), parcpd.load(folder / "x.nc"):
        assert X.axes == AXES
        np.testing.assert_array_equal(whole(X), GAPPY)


@pytest.mark.serial
@pytest.mark.parametrize("suffix", ["npz", "mat"])
def test_labels_come_out_of_a_saved_model(folder, suffix):
    fitted = parcpd.cp(DATA, 2).model
    fitted.save(folder / f"m.{suffix}")
    model = parcpd.load_model(folder / f"m.{suffix}")
    assert model.axes == AXES
    tables, dataset = model.to_pandas(), model.to_xarray()
    assert list(tables) == ["patient", "nm", "day"]
    np.testing.assert_array_equal(tables["patient"].loc["007"], fitted.factors[0][2])
    np.testing.assert_array_equal(tables["day"].loc["2020-02"], fitted.factors[2][2:])
    rebuilt = (dataset.weights * dataset.factor_0 * dataset.factor_1 * dataset.factor_2).sum(
        "component"
    )
    xr.testing.assert_allclose(rebuilt, DATA.copy(data=ARRAY))
    assert dataset.nm.units == "nm"


def containers(folder):
    import dask.array
    import h5py
    import netCDF4
    import zarr

    DATA.to_netcdf(folder / "x.nc", encoding={"x": {"_FillValue": -999.0}})
    cells = np.empty((1, 6), object)
    cells[0] = list(GAPPY)
    with netCDF4.Dataset(folder / "x.nc") as file:
        file["x"].set_auto_mask(False)
        yield file["x"]
        assert not file["x"].mask
    with h5py.File(folder / "x.h5", "w") as file:
        file.create_dataset("x", data=MASKED.data).attrs["_FillValue"] = -999
        yield file["x"]
    yield xr.load_dataarray(folder / "x.nc", mask_and_scale=False)
    yield zarr.array(MASKED.data, attributes={"missing_value": -999})
    yield dask.array.ma.masked_array(MASKED.data, MASKED.mask)
    yield from (DATA.chunk(2), DATA.to_dataset(), list(MASKED), cells, list(DATA))
    yield DATA.to_series().dropna().astype("Float64")
    yield DATA.to_series().unstack("day", sort=False)


@pytest.mark.serial
def test_every_container_gives_the_same_entries_and_gaps(folder):
    for container in containers(folder):
        np.testing.assert_array_equal(np.asarray(parcpd.distribute(container)), GAPPY)


@pytest.mark.serial
def test_sparse_and_toolbox_tensors_are_taken():
    import pyttb
    import scipy.sparse

    array = ARRAY * (ARRAY > 0)
    for X in pyttb.tensor(array), pyttb.tensor(array).to_sptensor(), scipy.sparse.coo_array(array):
        np.testing.assert_array_equal(np.asarray(parcpd.distribute(X)), array)


@pytest.mark.serial
def test_torch_tensors_are_taken():
    torch = pytest.importorskip("torch")
    for X in torch.nn.Parameter(torch.tensor(ARRAY)), torch.tensor(ARRAY).bfloat16():
        np.testing.assert_allclose(np.asarray(parcpd.distribute(X)), ARRAY, rtol=0.01)


@pytest.mark.serial
def test_a_list_of_tables_is_matched_by_label():
    frames = {str(sample.patient.item()): sample.to_pandas() for sample in DATA}
    frames["d"], frames["a"] = frames["d"].iloc[::-1, ::-1], frames["a"].T
    X = parcpd.distribute(frames)
    np.testing.assert_array_equal(np.asarray(X), GAPPY)
    assert (X.axes[0].labels, X.axes[2]) == (AXES[0].labels, AXES[2])
    frames["e"].index += 0.4
    with pytest.raises(InputError, match=r"item 'e' and item 'f' differ in the values .* \(nm\)"):
        parcpd.distribute(frames)


@pytest.mark.serial
@pytest.mark.parametrize(
    ("X", "words"),
    [
        ([np.ones((3, 2)), np.ones((4, 2))], "item 1 has shape 4x2, but item 0 has 3x2"),
        (pd.Series([1.0, 2.0]), "needs a MultiIndex"),
        (pd.DataFrame({"id": ["a", "b"], "x": [1, 2]}), "set_index"),
        (pd.concat([DATA.to_series()] * 2), "more than once"),
        (xr.Dataset({"a": DATA, "b": DATA}), "pass one of its variables"),
        (parcpd.CPModel(None, [np.ones((3, 1))] * 2), "swapped"),
    ],
)
def test_what_is_no_tensor_is_refused(X, words):
    with pytest.raises(InputError, match=words):
        parcpd.cp(X, 1)


def test_a_labelled_mask_is_matched_and_broadcast_by_name():
    keep = (DATA.day.dt.day + DATA.nm > 302).reset_coords(drop=True)
    X, expected = parcpd.distribute(DATA.copy(data=ARRAY).where(keep, 50)), 6 * int((~keep).sum())
    for mask in keep, keep.broadcast_like(DATA).transpose("day", "patient", "nm")[::-1]:
        result = parcpd.cp(X, 2, mask=mask, init=(None, gaussian_factors(X.shape, 2)))
        assert (result.missing, result.rel_error < 1e-9) == (expected, True)
    with pytest.raises(InputError, match=r"the mask and the data differ in the values .* \(nm\)"):
        parcpd.cp(X, 2, mask=keep.assign_coords(nm=keep.nm + 1))


def test_modes_go_by_name():
    X, options = parcpd.distribute(abs(DATA)), {"method": "als", "max_sweeps": 3}
    named = parcpd.cp(X, 2, nonnegative=["day", 1], center="patient", **options)
    numbered = parcpd.cp(X, 2, nonnegative=[1, 2], center=0, **options)
    np.testing.assert_array_equal(named.model.scores("nm"), numbered.model.scores(1))
    with pytest.raises(InputError, match=r"scale names 'time', but .* 'patient', 'nm', 'day'"):
        parcpd.cp(X, 2, scale="time")


@pytest.mark.parametrize("grid", [(WORLD.size, 1, 1), (1, WORLD.size, 1)])
def test_slices_are_left_out_by_name(folder, grid):
    on_root(lambda: (DATA.to_netcdf(folder / "x.nc"), np.save(folder / "m.npy", ARRAY > -1)))
    X = parcpd.load(folder / "x.nc", exclude=["007", "f"], grid=grid).without({"nm": 305})
    kept = np.ix_([1, 3, 4, 5], [0, 1, 3, 4])
    np.testing.assert_array_equal(whole(X), GAPPY[kept])
    assert X.axes[0].coordinates["age"] == [41, 63, 70, 25]
    result = parcpd.cp(X, 1, mask=folder / "m.npy", method="als", max_sweeps=1)
    assert result.missing == (~(GAPPY > -1))[kept].sum()
    assert parcpd.load(folder / "x.nc", **result.model.metadata["read_options"]).axes == X.axes
    for names, words in (["008"], "did you mean '007'"), ({"nm": [1]}, "nm has no 1"):
        with pytest.raises(InputError, match=words):
            parcpd.load(folder / "x.nc", exclude=names)


def test_a_tensor_is_an_array_on_one_process_only():
    X = parcpd.distribute(DATA)
    if WORLD.size > 1:
        for convert in np.asarray, pickle.dumps, parcpd.Tensor.to_xarray:
            with pytest.raises(InputError, match="gather"):
                convert(X)
    else:
        xr.testing.assert_equal(pickle.loads(pickle.dumps(X)).to_xarray(), DATA)


@pytest.mark.serial
def test_a_sample_with_no_data_is_unknown_in_tables_and_plots(folder):
    with pytest.warns(parcpd.FitWarning, match="slice d of patient"):
        model = parcpd.cp(DATA.where(DATA.patient != "d"), 2).model
    model.save(folder / "m.csv")
    for each in model, parcpd.load_model(folder / "m.csv"):
        for table in each.scores(), each.to_pandas()["patient"], each.to_xarray().factor_0:
            assert np.isnan(np.asarray(table)).any(axis=1).tolist() == [k == 3 for k in range(6)]
    crosses = [line for line in parcpd.plot(model).axes[0].lines if line.get_marker() == "x"]
    assert crosses[0].get_xdata().tolist() == [3]


@pytest.mark.serial
def test_slips_are_named():
    result = parcpd.cp(ARRAY, 2)
    for theirs, ours in ("random_state", "seed"), ("n_iter_max", "max_sweeps"), ("stoptol", "tol"):
        with pytest.raises(InputError, match=f"did you mean '{ours}'"):
            parcpd.cp(ARRAY, 2, **{theirs: 1})
    for model in result, result.model, tuple(result.model):
        with pytest.raises(InputError, match="swapped"):
            parcpd.diagnose(ARRAY, model)
        with pytest.raises(InputError, match="swapped"):
            parcpd.core_consistency(model, ARRAY)
