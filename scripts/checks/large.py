"""Blocks, files and messages of more than 2**31 entries. Needs 10 GB of memory and of disk."""

import math
from pathlib import Path

import numpy as np

import parcpd
from scripts.checks.checking import checks, command, listed, output, run

SHAPE, RANK = (1300, 1295, 1290), 3
# One byte for each entry keeps the messages' memory small; it is their count that MPI limits.
MESSAGES = """
import numpy as np
from parcpd.parallel.group import group_of
world, count = group_of(), 2**31 + 5
array = np.zeros(count, np.uint8)
array[[0, -1]] = world.index + 1
total = world.sum(array)[-1]
array[-2] = 7 * world.index
world.send(array, 0) if world.index else world.receive(array, 1)
received = array[-2]
array[-3] = 9 * (world.index == 0)
shared = world.broadcast(array)[-3]
if len(set(world.all_gather((total, received, shared)))) == 1 and world.index == 0:
    print(total, received, shared)
"""


def last_slice(model):
    weights, (a, b, c) = model
    return (b * weights * a[-1]) @ c.T


def last_slice_of_file(path):
    """Read by NumPy alone."""
    array = np.load(path, mmap_mode="r")
    assert (array.shape, array.dtype) == (SHAPE, np.float32)
    return np.array(array[-1], float)


def gap(found, expected):
    return np.abs(found - expected).max() / np.abs(expected).max()


def main():
    with checks() as check:
        assert math.prod(SHAPE) - math.prod(SHAPE[1:]) > 2**31
        words = output(command("", 2, ["-c", MESSAGES])).split()
        check(words == ["3", "7", "9"], "a sum, a message and a broadcast of 2**31 + 5 entries")
        for writers, readers, method in (1, 2, "als"), (2, 1, "auto"):
            run(f"generate x.npy --shape {listed(SHAPE)} -r {RANK} --dtype float32", writers)
            written = last_slice_of_file("x.npy")
            outcome = run(
                f"fit x.npy -r {RANK} --method {method} --max-sweeps 25 -o m.npz", readers
            )
            Path("x.npy").unlink()
            error, fitted = outcome["rel_error"], last_slice(parcpd.load_model("m.npz"))
            check(
                error < 1e-4 and gap(fitted, written) < 1e-4,
                f"written on {writers}, {method} on {readers}: error {error:.1e}, "
                f"and {gap(fitted, written):.1e} in the last slice",
            )


if __name__ == "__main__":
    main()
