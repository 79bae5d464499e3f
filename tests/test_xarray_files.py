"""Files that xarray writes, and files that xarray opens."""

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray
from support import WORLD, on_root, run_python, whole

import parcpd
from parcpd import Axis, InputError
from parcpd.io import stored
from parcpd.io.formats import hdf5, zarr_store
from parcpd.parallel.group import Neighbours, group_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
equal = np.testing.assert_array_equal
ARRAY = np.random.default_rng(0).random((4, 3, 5)).round(2)
ARRAY[1, 2, 3] = np.nan
DATA = xarray.DataArray(
    ARRAY,
    {
        "time": pd.date_range("2024-01-31 06:00", periods=4, freq="18h"),
        "site": ["a", "é", "=c"],
        "nm": ("nm", 250 + 2.5 * np.arange(5), {"units": "nm"}),
        "group": ("site", ["x", "y", "x"]),
        "depth": ("site", [1.5, 2, 3]),
    },
    ["time", "site", "nm"],
)
WAYS = {
    "classic.nc": lambda data, path: data.to_netcdf(path, format="NETCDF3_64BIT"),
    "scipy.nc": lambda data, path: data.to_netcdf(path, engine="scipy"),
    "four.nc": lambda data, path: data.to_netcdf(path),
    "two.zarr": lambda data, path: data.to_zarr(path, zarr_format=2),
    "three.zarr": lambda data, path: data.to_zarr(path, zarr_format=3),
}


def opened(path):
    return xarray.load_dataarray(path, engine="zarr" if path.suffix == ".zarr" else "netcdf4")


@pytest.mark.parametrize("name", WAYS)
def test_what_xarray_writes_is_read_as_xarray_reads_it(folder, name):
    data = DATA.to_dataset(name="x").copy(deep=True)
    data["x"].encoding = {
        "dtype": "i2",
        "scale_factor": 0.01,
        "add_offset": 3.0,
        "_FillValue": -999,
    }
    data["nm"].encoding = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}
    on_root(lambda: WAYS[name](data, folder / name) and None)
    tensor, expected = parcpd.load(folder / name), on_root(lambda: opened(folder / name))
    np.testing.assert_allclose(whole(tensor), expected, atol=1e-12)
    assert tensor.axes == parcpd.distribute(expected).axes
    assert tensor.axes[0].dates and tensor.axes[1].coordinates["group"] == ["x", "y", "x"]


@pytest.mark.parametrize("name", ["x.nc", "x.h5", "x.zarr"])
def test_xarray_opens_what_is_saved(folder, name, monkeypatch):
    monkeypatch.setattr(zarr_store, "CHUNK_ENTRIES", 7)
    tensor = parcpd.distribute(DATA)
    parcpd.save(folder / name, tensor)
    xarray.testing.assert_equal(on_root(lambda: opened(folder / name)), DATA)
    assert parcpd.load(folder / name).axes == tensor.axes


@pytest.mark.parametrize("name", ["x.nc", "x.h5", "x.zarr"])
def test_awkward_axes_are_saved(folder, name):
    tensor = parcpd.distribute(ARRAY)
    tensor.axes = Axis("X", [1, 2, 3, 4], list("abcd")), Axis(), Axis("µg/L", [5, 4, 3, 2, 1])
    parcpd.save(folder / name, tensor)
    equal(on_root(lambda: opened(folder / name)), ARRAY)
    for found, saved in zip(parcpd.load(folder / name).axes, tensor.axes, strict=True):
        assert (found.values, found.labels) == (saved.values, saved.labels)
        assert found.name == saved.name or name == "x.nc"


def test_a_lost_chunk_is_noticed(folder, monkeypatch):
    monkeypatch.setattr(zarr_store, "CHUNK_ENTRIES", 15)
    parcpd.save(folder / "x.zarr", parcpd.distribute(np.zeros((4, 3, 5))))
    assert not whole(parcpd.load(folder / "x.zarr")).any()
    on_root((folder / "x.zarr/X/c/2/0/0").unlink)
    with pytest.raises(InputError, match="1 of its 4 chunks are gone"):
        parcpd.load(folder / "x.zarr")


def test_each_chunk_is_read_once(folder, monkeypatch):
    array, counted, plain = np.random.default_rng(0).random((9, 14, 8)), [], hdf5.stored

    def write():
        with h5py.File(folder / "x.h5", "w") as file:
            file.create_dataset("x", data=array, chunks=(1, 14, 8), compression="gzip")

    def counting(dataset):
        found, read = (found := plain(dataset)), found.read
        found.read = lambda box: counted.append(box[0].stop - box[0].start) or read(box)
        return found

    on_root(write)
    monkeypatch.setattr(hdf5, "stored", counting)
    monkeypatch.setattr(stored, "WINDOW_ENTRIES", 200)
    tensor = parcpd.load(folder / "x.h5", select="1:,::2", grid=(1, WORLD.size, 1))
    equal(whole(tensor), array[1:, ::2])
    assert WORLD.allreduce(sum(counted)) == 8


@pytest.mark.serial
@pytest.mark.parametrize("before", ["", "import netCDF4"])
def test_blosc_needs_no_import(folder, before):
    write = "h5py.File('x.h5', 'w').create_dataset('x', data=[[[1.0] * 999] * 3], **Blosc())"
    run_python(
        "-c",
        f"import h5py; from hdf5plugin import Blosc; {write}",
        cwd=folder,
        env={"HDF5_PLUGIN_PATH": str(folder)},
    )
    done = run_python(
        "-c", f"{before}\nimport parcpd; print(parcpd.load('x.h5').block.sum())", cwd=folder
    )
    assert done.stdout == "2997.0\n", done.stderr


@pytest.mark.serial
def test_matlab_4_struct_arrays_and_matrix_text(folder):
    matrix = ARRAY[0]
    scipy.io.savemat(folder / "four.mat", {"m": matrix}, format="4")
    (folder / "m.tns").write_text("matrix\n2\n3 5\n" + "".join(f"{x}\n" for x in matrix.flat))
    for name in "four.mat", "m.tns":
        equal(parcpd.load(folder / name).block, matrix)
    with h5py.File(folder / "x.mat", "w") as file:
        parts = [file.create_dataset(f"#refs#/{k}", data=k * ARRAY.T) for k in (1, 2)]
        for part in parts:
            part.attrs["MATLAB_class"] = np.bytes_("double")
        file.create_dataset("trial/X", data=[[part.ref] for part in parts], dtype=h5py.ref_dtype)
    equal(parcpd.load(folder / "x.mat", "trial{2}.X", format="mat73").block, 2 * ARRAY)


@pytest.mark.parametrize("order", ["C", "F"])
def test_processes_on_several_nodes_share_out_a_contiguous_file(folder, monkeypatch, order):
    array = np.array(np.random.default_rng(0).random((9, 14, 8)), order=order)
    on_root(lambda: np.save(folder / "x.npy", array))
    monkeypatch.setitem(vars(group_of()), "neighbours", Neighbours(1, 1, 0))
    monkeypatch.setattr(stored, "WINDOW_ENTRIES", 200)
    equal(whole(parcpd.load(folder / "x.npy", grid=(1, WORLD.size, 1))), array)
