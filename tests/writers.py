"""A tensor in each format, written by that format's own library or straight from its layout."""

import struct

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pyttb
import scipy.io
import zarr


def hdf5(path, array, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("run 1/é", data=array, **options)
        file["matrix"] = np.eye(3)


def netcdf(path, array, format, unlimited=False):
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.title = "odd"
        names = [f"mode {k}" for k in range(array.ndim)]
        for k, (name, length) in enumerate(zip(names, array.shape, strict=True)):
            file.createDimension(name, None if unlimited and k == 0 else length)
            file.createVariable(name, "i2", [name])[:] = 10 * np.arange(length)
        file.createVariable("sea level", "f8", names)[:] = array


def mat73(path, array, **options):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("X", data=array.T, **options).attrs["MATLAB_class"] = np.bytes_(
            "double"
        )
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def frostt(path, array):
    rows = np.column_stack([np.argwhere(array) + 1, array[array != 0]])
    np.savetxt(path, rows[::-1], ["%d"] * array.ndim + ["%.16e"])


def long_table(path, array, **options):
    index = pd.MultiIndex.from_product(map(range, array.shape), names=list("ijklm")[: array.ndim])
    pd.Series(array.ravel(), index, name="signal")[::-1].to_csv(path, **options)


def genten(path, array):
    sizes = struct.pack(f"<II{array.ndim + 1}Q", array.ndim, 64, *array.shape, array.size)
    path.write_bytes(b"dntn" + sizes + array.tobytes("F"))


def planc(path, array):
    path.write_bytes(array.tobytes("F"))
    path.with_suffix(".info").write_text(f"{array.ndim}\n{' '.join(map(str, array.shape))}\n")


def series(path, array):
    path.mkdir()
    for k in range(array.shape[-1]):
        (path / f"step{k + 8}.raw").write_bytes(array[..., k].tobytes("F"))


def in_chunks(array):
    return tuple(min(2, length) for length in array.shape)


WRITERS = {
    "c.npy": np.save,
    "fortran.npy": lambda path, a: np.save(path, np.asfortranarray(a, ">f8")),
    "plain.npz": lambda path, a: np.savez(path, x=a, y=np.eye(2)),
    "packed.npz": lambda path, a: np.savez_compressed(path, x=np.asfortranarray(a)),
    "plain é.H5": hdf5,
    "chunked.h5": lambda path, a: hdf5(path, a, chunks=in_chunks(a), compression="gzip"),
    "classic.nc4": lambda path, a: netcdf(path, a, "NETCDF3_CLASSIC"),
    "records.nc": lambda path, a: netcdf(path, a, "NETCDF3_64BIT_OFFSET", unlimited=True),
    "cdf5.nc": lambda path, a: netcdf(path, a, "NETCDF3_64BIT_DATA", unlimited=True),
    "netcdf4.dat": lambda path, a: netcdf(path, a, "NETCDF4", unlimited=True),
    "two.zarr": lambda path, a: zarr.create_array(path, data=a, zarr_format=2),
    "three.zarr": lambda path, a: zarr.create_array(path, data=a, chunks=(3, 4, 2)),
    "five.mat": lambda path, a: scipy.io.savemat(path, {"X": a, "note": "disp(1)"}),
    "seven.mat": lambda path, a: scipy.io.savemat(path, {"s": {"X": a}}, do_compression=True),
    "large.mat": mat73,
    "chunked.mat": lambda path, a: mat73(path, a, chunks=in_chunks(a.T), compression="gzip"),
    "dense.tns": lambda path, a: pyttb.export_data(pyttb.tensor(a), str(path)),
    "sparse.tns": lambda path, a: pyttb.export_data(pyttb.tensor(a).to_sptensor(), str(path)),
    "frostt.tns": frostt,
    "long.csv": long_table,
    "long.tsv": lambda path, a: long_table(path, a, sep="\t"),
    "genten.dat": genten,
    "planc.tns": planc,
    "tucker.mpi": lambda path, a: path.write_bytes(a.tobytes("F")),
    "series": series,
}
HEADERLESS = ("tucker.mpi", "series")
