"""Each reader and writer, against the format's own library. Text takes part of a large tensor."""

import os
from functools import partial

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pyttb
import scipy.io
import zarr

import parcpd
from parcpd.io.registry import output_format
from scripts.benchmarks.feature_timings import row

TEXT_ENTRIES = 1 << 20


def write_hdf5(path, array, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=array, **options)


def read_hdf5(path):
    with h5py.File(path) as file:
        return file["X"][...]


def write_netcdf(path, array):
    with netCDF4.Dataset(path, "w") as file:
        names = [file.createDimension(f"mode{k}", n) for k, n in enumerate(array.shape)]
        file.createVariable("X", "f8", names)[:] = array


def read_netcdf(path):
    with netCDF4.Dataset(path) as file:
        return file["X"][:]


def write_table(path, array, **options):
    index = pd.MultiIndex.from_product(
        map(range, array.shape), names=list("ijklmnop")[: array.ndim]
    )
    pd.Series(array.ravel(), index, name="value").to_csv(path, **options)


def read_table(path):
    table = pd.read_csv(path, float_precision="round_trip")
    return table.set_index(list(table.columns[:-1])).to_xarray()


def write_toolbox(path, array):
    pyttb.export_data(pyttb.tensor(array), str(path))


BINARY = {
    ".npy": ("NumPy", np.save, np.load),
    ".npz": ("NumPy", np.savez, lambda path: np.load(path)["arr_0"]),
    ".h5": ("h5py", write_hdf5, read_hdf5),
    ".nc": ("netCDF4", write_netcdf, read_netcdf),
    ".mat": ("SciPy", lambda path, a: scipy.io.savemat(path, {"X": a}), scipy.io.loadmat),
    ".zarr": ("zarr", lambda path, a: zarr.create_array(path, data=a, overwrite=True), zarr.load),
}
# Column-major entries after a header, which NumPy can write and read without understanding it.
BARE = dict.fromkeys((".dntn", ".bin"), ("NumPy", lambda p, a: a.ravel("F").tofile(p), np.fromfile))
TEXT = {
    ".tns": ("pyttb", write_toolbox, lambda path: pyttb.import_data(str(path))),
    ".csv": ("pandas", write_table, read_table),
    " FROSTT .tns": ("NumPy", partial(write_table, sep=" ", header=False), np.loadtxt),
}


def durably(write, *arguments):
    """parcpd's outputs are on the disk before they get their names."""
    write(*arguments)
    os.sync()


def timings(array, rank, folder):
    for suffix, (peer, write, read) in (BINARY | BARE | TEXT).items():
        if suffix in TEXT and array.size > 20 * TEXT_ENTRIES:
            continue
        part = array[: max(2, TEXT_ENTRIES // array[0].size)] if suffix in TEXT else array
        ours, theirs = folder / f"ours{suffix}", folder / f"theirs{suffix}"
        if output_format(ours) and " " not in suffix:
            save = partial(parcpd.save, ours, parcpd.distribute(part))
            yield row(f"Write {suffix}", save, peer, partial(durably, write, theirs, part))
        else:
            write(theirs, part)
        path = ours if suffix in BARE else theirs
        yield row(f"Read {suffix.strip()}", partial(parcpd.load, path), peer, partial(read, path))
        for file in ours, theirs:
            if file.is_file():
                file.unlink()
    model, path = parcpd.cp(array, rank).model, folder / "model.npz"
    theirs = partial(durably, np.savez, folder / "factors.npz", model.weights, *model.factors)
    yield row("Write a model", partial(model.save, path), "NumPy", theirs)
    yield row("Read a model", partial(parcpd.load_model, path), "NumPy", lambda: {**np.load(path)})
