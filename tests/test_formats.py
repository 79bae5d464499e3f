"""Tensors through every format, on any number of processes."""

import json
import pickle
import sys

import h5py
import netCDF4
import numpy as np
import pytest
import pyttb
import scipy.io
import xarray
import zarr
from support import WORLD, on_root, run_python, spread, whole
from writers import HEADERLESS, WRITERS, hdf5, mat73

import parcpd
from parcpd import Axis, InputError
from parcpd.cli import main
from parcpd.io import saving, stored
from parcpd.io.formats import npz
from parcpd.io.loading import load_like, mask_selection
from parcpd.io.selection import take

ARRAY = np.random.default_rng(0).standard_normal((5, 7, 3))
CROP = (slice(1, None), slice(-6, 6, 2))
equal = np.testing.assert_array_equal


def written(folder, name, array=ARRAY):
    on_root(lambda: WRITERS[name](folder / name, array) and None)
    return folder / name


def root_does(work):
    on_root(lambda: (work(), None)[1])


def refusal(capsys, *arguments):
    """The one message of a command that exits 2. Progress would name the file as well."""
    assert main([*map(str, arguments), "--quiet"]) == 2
    out, err = WORLD.bcast(tuple(capsys.readouterr()))
    assert out == ""
    assert err.startswith("parcpd: error:") and err.count("\n") == 1
    return err


@pytest.mark.parametrize("name", WRITERS)
def test_every_element_is_read(folder, name, monkeypatch):
    path, options = written(folder, name), {"shape": ARRAY.shape} if name in HEADERLESS else {}
    equal(whole(parcpd.load(path, **options)), ARRAY)
    monkeypatch.setattr(stored, "WINDOW_ENTRIES", 12)
    monkeypatch.setattr(npz, "MAPPED_FROM_BYTES", 0)
    cropped = parcpd.load(path, select=CROP, grid=(1, WORLD.size, 1), **options)
    equal(cropped.block, ARRAY[CROP][cropped.slices])
    again = parcpd.load(cropped.source, **json.loads(json.dumps(cropped.read_options)))
    equal(whole(again), ARRAY[CROP])


@pytest.mark.parametrize("name", WRITERS)
def test_truncated_files_exit_2(folder, name, capsys):
    path, options = written(folder, name), ["--shape", "5,7,3"] * (name in HEADERLESS)
    files = sorted(file for file in path.rglob("*") if file.is_file()) or [path]
    victim = next(file for file in files if file.name[0] != "." and file.suffix != ".json")
    content = victim.read_bytes()
    WORLD.Barrier()
    cuts = [0, 9, len(content) // 2 + 3, len(content) - 5]
    if name.startswith(("long", "frostt")):  # with no count in them, only a short row shows a cut
        cuts = [0, 3, *(content.index(b"\n", start) + 4 for start in (40, len(content) // 2))]
    for keep in cuts:
        root_does(lambda keep=keep: victim.write_bytes(content[:keep]))
        assert name in refusal(capsys, "convert", path, folder / "out.npy", *options)
    assert not (folder / "out.npy").exists()


def read_hdf5(path):
    with h5py.File(path) as file:
        return file["X"][()]


READERS = {
    "x.npy": np.load,
    "x.H5": read_hdf5,
    "x.mat": lambda path: scipy.io.loadmat(path)["X"],
    "x.tns": lambda path: pyttb.import_data(str(path)).data,
    "x.zarr": lambda path: zarr.open(path)["X"][...],
    "x.nc": lambda path: xarray.load_dataarray(path),
    "x.bin": lambda path: np.fromfile(path).reshape(
        np.loadtxt(path.with_suffix(".info"), int, skiprows=1), order="F"
    ),
}


@pytest.mark.parametrize("name", [*READERS, "x.dntn"])
@pytest.mark.parametrize(("order", "dtype"), [("C", "f8"), ("F", "f4")])
def test_other_libraries_read_what_convert_writes(folder, name, order, dtype):
    array = np.array(ARRAY, dtype, order=order)
    array[1, 2, 0] = np.nan
    root_does(lambda: np.save(folder / "in.npy", array))
    for grid in f"{WORLD.size},1,1", f"1,1,{WORLD.size}":  # the second replaces the first
        assert main(["convert", f"{folder}/in.npy", f"{folder}/{name}", "--grid", grid]) == 0
        if name in READERS:
            equal(on_root(lambda: READERS[name](folder / name)), array)
        equal(whole(parcpd.load(folder / name)), array)
    assert not list(folder.glob(".parcpd*"))


def test_a_large_mat_is_version_7_3(folder, monkeypatch):
    monkeypatch.setattr(saving, "MAT5_BYTES", 100)
    parcpd.save(folder / "x.mat", spread(ARRAY))
    assert scipy.io.matlab.matfile_version(folder / "x.mat") == (2, 0)
    equal(read_hdf5(folder / "x.mat").T, ARRAY)
    equal(whole(parcpd.load(folder / "x.mat")), ARRAY)


def test_outputs_never_replace_their_inputs(folder, capsys):
    store, planc = written(folder, "three.zarr"), written(folder, "planc.tns")
    root_does((folder / "mine.zarr").mkdir)
    assert "also an input" in refusal(capsys, "convert", store, store)
    assert "also an input" in refusal(capsys, "convert", store, store / "x.npy")
    assert "planc.info" in refusal(capsys, "convert", planc, folder / "planc.bin")
    assert "not a Zarr" in refusal(capsys, "convert", planc, folder / "mine.zarr")
    assert "must end in" in refusal(capsys, "convert", planc, folder / "x.xlsx")


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("name", ["x.nc", "2.zarr", "3.zarr"])
def test_packed_values_and_coordinates(folder, name):
    array = np.round(ARRAY, 2)
    array[0, 1, 2] = np.nan
    coordinates = {"nm": 200.5 + np.arange(7), "site name": ["a", "é", "=c"]}
    variable = xarray.DataArray(array, coordinates, ["t", "nm", "site name"])
    data = xarray.Dataset({"packed": variable, "plain": variable.copy()})
    packing = {"dtype": "i2", "scale_factor": -0.01, "add_offset": 3.0, "_FillValue": -999}
    data["packed"].encoding, data["plain"].encoding = packing, {"_FillValue": 1e20}
    path = folder / name
    root_does(
        lambda: (
            data.to_netcdf(path) if name == "x.nc" else data.to_zarr(path, zarr_format=int(name[0]))
        )
    )
    equal(whole(parcpd.load(path, "plain")), array)
    tensor = parcpd.load(path, "packed", ":,1:3,1:")
    np.testing.assert_allclose(whole(tensor), array[:, 1:3, 1:], atol=1e-12)
    axes = (Axis("t"), Axis("nm", [201.5, 202.5]), Axis("site name", labels=["é", "=c"]))
    assert tensor.axes == parcpd.load(path, "plain", ":,1:3,1:").axes == axes
    for output in "out.h5", "out.zarr", "out.nc":
        parcpd.save(folder / output, tensor)
        assert parcpd.load(folder / output).axes == axes


def test_outputs_never_replace_the_files_that_an_input_names(folder, capsys):
    def write():
        with h5py.File(folder / "part.h5", "w") as part, h5py.File(folder / "all.h5", "w") as file:
            layout = h5py.VirtualLayout(ARRAY.shape, "f8")
            layout[:] = h5py.VirtualSource(part.create_dataset("d", data=ARRAY))
            file.create_virtual_dataset("x", layout)
        ARRAY.tofile(folder / "slab.bin")
        (folder / "list.txt").write_text("slab.bin\n")

    root_does(write)
    raw = folder / "list.txt", folder / "slab.bin", "--shape=5,7,3"
    assert "also an input" in refusal(capsys, "convert", *raw)
    assert "also an input" in refusal(capsys, "convert", folder / "all.h5", folder / "part.h5")
    written(folder, "planc.tns")
    assert "planc.tns" in refusal(capsys, "convert", folder / "all.h5", folder / "planc.bin")
    root_does(lambda: h5py.File(folder / "part.h5", "w").close())
    assert "part.h5, which" in refusal(capsys, "convert", folder / "all.h5", folder / "y.npy")


def test_hdf5_links_are_followed(folder):
    def write():
        with h5py.File(folder / "frames.h5", "w") as file:
            file["raw/data"], file["soft"] = ARRAY, h5py.SoftLink("/raw/data")
        for name, inside in ("array", "/raw/data"), ("group", "/raw"), ("lost", "/absent"):
            with h5py.File(folder / f"{name}.h5", "w") as file:
                file["dark"], file["entry"] = np.eye(3), h5py.ExternalLink("frames.h5", inside)

    root_does(write)
    for name, variable in ("frames", None), ("frames", "soft"), ("array", None), ("group", None):
        equal(whole(parcpd.load(folder / f"{name}.h5", variable)), ARRAY)
    with pytest.raises(InputError, match="/absent in frames"):
        parcpd.load(folder / "lost.h5")


def test_a_valid_range_in_physical_units_hides_nothing(folder):
    array = np.round(ARRAY, 2) + 250
    data = xarray.DataArray(array, attrs={"valid_range": [150.0, 350.0]}, name="x")
    data.encoding = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 250.0, "_FillValue": -9999}
    root_does(lambda: data.to_netcdf(folder / "x.nc"))
    np.testing.assert_allclose(whole(parcpd.load(folder / "x.nc")), array)


def test_several_tensors_are_listed(folder, capsys):
    path = folder / "x.npz"
    root_does(lambda: np.savez(path, a=ARRAY, b=ARRAY[:2], c=np.eye(2)))
    assert "a (5x7x3), b (2x7x3); choose" in refusal(capsys, "convert", path, folder / "y.npy")
    equal(whole(parcpd.load(path, "c")), np.eye(2))
    with pytest.raises(InputError, match=r"named 'd', only a \(5x7x3\)"):
        parcpd.load(path, "d")
    assert main(["info", str(path)]) == 0
    assert "b: 2x7x3 float64" in WORLD.bcast(capsys.readouterr().out)


def test_raw_types_and_orders(folder):
    path = folder / "x.raw"
    root_does(lambda: ARRAY.astype("f4").tofile(path))
    with pytest.raises(InputError, match="its format is raw32"):
        parcpd.load(path, shape=ARRAY.shape)
    tensor = parcpd.load(path, format="raw32", shape=ARRAY.shape, order="C")
    equal(whole(tensor), ARRAY.astype("f4"), strict=True)
    written(folder, "series")
    root_does(lambda: (folder / "list.txt").write_text("series/step10.raw\nseries/step8.raw\n"))
    equal(whole(parcpd.load(folder / "list.txt", shape=(5, 7, 2))), ARRAY[..., [2, 0]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": "C"}, "order does not apply"),
        ({"variable": "X"}, "variable does not apply"),
        ({"format": "tiff"}, "one of npy"),
        ({"select": "3,:"}, "3:4"),
        ({"select": "::-1"}, "positive steps"),
        ({"select": ":,:,:,:"}, "4 slices"),
        ({"select": "9:"}, "empty"),
    ],
)
def test_options_are_never_ignored(folder, options, message):
    with pytest.raises(InputError, match=message):
        parcpd.load(written(folder, "c.npy"), **options)


def petabytes(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (10**5,) * 3, "f8", chunks=(10,) * 3)


def pickled_chunks(path):
    zarr.create_array(path, data=ARRAY, zarr_format=2)
    metadata = json.loads((path / ".zarray").read_text())
    (path / ".zarray").write_text(json.dumps(metadata | {"filters": [{"id": "pickle"}]}))


def lost_source(path):
    layout = h5py.VirtualLayout((2, 2), "f8")
    layout[:] = h5py.VirtualSource("lost.h5", "x", (2, 2))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("x.h5", petabytes, "8 PB"),
        ("x.tns", lambda p: p.write_text("tensor\n3\n100000 100000 100000\n1\n"), "8 PB"),
        ("x.npy", lambda p: p.write_bytes(pickle.dumps(ARRAY)), "pickle"),
        ("x.npz", lambda p: np.savez(p, x=np.array([[{}]])), "pickle"),
        ("x.zarr", pickled_chunks, "pickle"),
        ("x.h5", lost_source, "lost.h5"),
        ("x.mat", lambda p: scipy.io.savemat(p, {"X": 1j * ARRAY}), "complex"),
        ("x.mat", lambda p: mat73(p, ARRAY.astype([("real", "f8"), ("imag", "f8")])), "complex"),
        ("x.h5", lambda p: hdf5(p, 1j * ARRAY), "complex"),
        ("x.npz", lambda p: parcpd.CPModel(None, [np.eye(2)] * 2).save(p), "holds a model"),
        ("x.dat", lambda p: ARRAY.tofile(p), "give shape"),
    ],
)
def test_refusals_name_their_cause(folder, capsys, name, write, message):
    root_does(lambda: write(folder / name))
    assert message in refusal(capsys, "convert", folder / name, folder / "out.npy")


@pytest.mark.parametrize(("offset", "byte"), [(145, 8), (184, 71), (185, 248), (190, 99)])
def test_damaged_matlab_tags_never_reach_scipy(folder, capsys, offset, byte):
    path = written(folder, "five.mat")
    content = bytearray(on_root(path.read_bytes))
    content[offset] = byte
    root_does(lambda: path.write_bytes(content))
    assert "damaged" in refusal(capsys, "info", path)


def test_a_missing_library_is_named(folder, monkeypatch):
    path = written(folder, "classic.nc4")
    monkeypatch.setitem(sys.modules, netCDF4.__name__, None)
    monkeypatch.delitem(sys.modules, "parcpd.io.formats.netcdf", raising=False)
    with pytest.raises(InputError, match="pip install netCDF4"):
        parcpd.load(path)


def cell(*items):
    return np.array([*items, None], object)[:-1].reshape(-1, 1)


def test_masks_are_cropped_as_the_data_was(folder):
    rows, includ = [0, 2, 3], cell([1, 3, 4], np.arange(1, 8), [2, 3])
    fields = np.array([[(ARRAY, includ)]], [("data", object), ("includ", object)])
    dataset = scipy.io.matlab.MatlabObject(fields, "dataset")
    root_does(lambda: scipy.io.savemat(folder / "x.mat", {"X": dataset}))
    tensor = parcpd.load(folder / "x.mat", select=CROP)
    kept = ARRAY[rows][..., 1:]
    equal(whole(tensor), kept[CROP])
    for mask in ARRAY > 0, kept > 0, kept[CROP] > 0:
        equal(take(mask, mask_selection(tensor, mask.shape)), kept[CROP] > 0)
        for name in "c.npy", "five.mat":
            loaded = load_like(written(folder, name, mask), tensor)
            equal(loaded.block, (tensor.block > 0).astype("f4"), strict=True)
    with pytest.raises(InputError, match=r"4x7x3, but the data 5x7x3 or 3x7x2 or 2x3x2"):
        load_like(written(folder, "c.npy", ARRAY[1:]), tensor)


def test_a_version_7_3_dataset_honours_includ(folder):
    def write():
        mat73(folder / "x.mat", ARRAY, chunks=(2, 2, 2))
        with h5py.File(folder / "x.mat", "r+") as file:
            file.create_group("D").attrs["MATLAB_class"] = np.bytes_("dataset")
            file.move("X", "D/data")
            file["#refs#/a"] = [[1.0], [4], [5]]
            file["#refs#/a"].attrs["MATLAB_class"] = np.bytes_("double")
            file.create_dataset("D/includ", data=[[file["#refs#/a"].ref]], dtype=h5py.ref_dtype)
            file["D/includ"].attrs["MATLAB_class"] = np.bytes_("cell")

    root_does(write)
    equal(whole(parcpd.load(folder / "x.mat")), ARRAY[[0, 3, 4]])


@pytest.mark.serial
def test_an_npy_fit_loads_no_other_library(folder):
    arguments = ["-m", "parcpd", "fit", written(folder, "c.npy"), "-r", 1, "-o", folder / "m.npz"]
    done = run_python("-X", "importtime", *arguments)
    assert done.returncode == 0, done.stderr[-300:]
    imported = {line.split()[-1].partition(".")[0] for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"pandas", "h5py", "scipy", "zarr", "netCDF4"}


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_unsigned_bytes_and_packed_coordinates_are_as_xarray_reads_them(folder, zarr_format):
    def write():
        packing = {"_Unsigned": "true", "scale_factor": 0.25, "add_offset": 250.0}
        packed = np.arange(0, 240, 10, dtype="u1").view("i1").reshape(2, 3, 4)
        lon = "lon", np.array([0, 1000, 2000, 3000], "i2"), {"scale_factor": 0.01}
        data = xarray.Dataset({"t": (("i", "j", "lon"), packed, packing)}, {"lon": lon})
        data.to_zarr(folder / "x.zarr", zarr_format=zarr_format, consolidated=False)

    root_does(write)
    tensor = parcpd.load(folder / "x.zarr")
    expected = xarray.open_zarr(folder / "x.zarr", consolidated=False)
    equal(whole(tensor), expected["t"])
    equal(tensor.axes[2].values, expected["lon"])
    assert whole(tensor).max() == 250 + 230 / 4


def test_octave_stores_its_modes_in_reverse(folder):
    def write():
        with h5py.File(folder / "x.mat", "w") as file:
            file["X/value"] = ARRAY.T
            file["X"].attrs["OCTAVE_NEW_FORMAT"] = 1

    root_does(write)
    equal(whole(parcpd.load(folder / "x.mat")), ARRAY)


@pytest.mark.serial
def test_a_model_is_not_saved_under_a_workbooks_name(folder):
    with pytest.raises(InputError, match=r"use \.csv"):
        parcpd.CPModel(None, [np.ones((2, 1))] * 2).save(folder / "m.xlsx")
