"""How often each format is read and written, from the kernel's counts for all the processes.

Those leave out mapped files, which a node's processes share through the page cache. Needs Linux.
"""

import sys
from pathlib import Path

import numpy as np

import parcpd
from scripts import ROOT
from scripts.checks.checking import checks, command, output

# NetCDF's library reads 4 MB of a file on opening it, which would swamp a small one.
SHAPE, ALLOWED = (200, 600, 600), 1.3
WRITTEN = "x.npy", "x.mat", "x.h5", "x.nc", "x.zarr", "x.bin", "x.dntn"
CHUNKED = "steps.h5", "steps.nc"


def size_of(name):
    return sum(
        file.stat().st_size for file in [Path(name), *Path(name).rglob("*")] if file.is_file()
    )


def measure():
    from mpi4py.MPI import COMM_WORLD as world

    def moved(work):
        def counts():
            return np.array(Path("/proc/self/io").read_text().split()[1:4:2], int)

        before = counts()
        work()
        return world.allreduce(counts() - before)

    def block(box):
        return np.random.default_rng(world.rank).random([span.stop - span.start for span in box])

    tensor, small = parcpd.from_function(SHAPE, block), parcpd.distribute(np.ones((3, 3, 3)))
    for name in *WRITTEN, *CHUNKED:
        parcpd.save(f"warm-{name}", small)  # so that importing the libraries is not counted
        parcpd.load(f"warm-{name}")
        saving = moved(lambda name=name: name in WRITTEN and parcpd.save(name, tensor))
        loading = moved(lambda name=name: parcpd.load(name))
        if world.rank == 0:
            print(name, saving.sum() / size_of(name), loading[0] / size_of(name))


def main():
    import h5py
    import xarray

    with checks() as check:
        array, chunks = np.random.default_rng(0).random(SHAPE), (1, *SHAPE[1:])
        with h5py.File("steps.h5", "w") as file:
            file.create_dataset("X", data=array, chunks=chunks, compression="lzf")
        encoding = {"X": {"chunksizes": chunks, "zlib": True, "complevel": 1}}
        xarray.DataArray(array, name="X").to_netcdf("steps.nc", encoding=encoding)
        for count in 8, 32:
            lines = output(command("measure", count, [__file__]), PYTHONPATH=str(ROOT))
            for name, *times in map(str.split, lines.splitlines()):
                saving, loading = map(float, times)
                text = f"{name} on {count}: a save moves {saving:.2f} of it, a load {loading:.2f}"
                check(max(saving, loading) <= ALLOWED, text)


if __name__ == "__main__":
    measure() if sys.argv[1:] else main()
