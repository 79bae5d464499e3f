"""Fits of tensors that do not fit in memory. It needs 21 GB of disk under TMPDIR, and Linux.

With STREAMED_DATA set to a measured tensor's file, it is also enlarged to 2 GB and fitted.
"""

import json
import math
import os
import signal
import subprocess
import sys
import time
import warnings

import numpy as np

import parcpd
from parcpd.io.block_reader import BlockReader
from scripts import ROOT
from scripts.checks.checking import PARCPD, checks, output, run

RANK, NOISE = 20, 0.01


def write(name, shape, slab):
    """A slice at a time."""
    with open(name, "wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for index in range(shape[0]):
            slab(index).tofile(file)
        os.fsync(file.fileno())


def write_planted(name, side):
    """It returns the planted model's error."""
    rng, squares = np.random.default_rng(side), np.zeros(2)
    A, B, C = rng.standard_normal((3, side, RANK))

    def slab(index):
        noise = NOISE * math.sqrt(RANK) * rng.standard_normal((side, side))
        entries = B * A[index] @ C.T + noise
        squares[:] += np.vdot(noise, noise), np.vdot(entries, entries)
        return entries

    write(name, (side,) * 3, slab)
    return math.sqrt(squares[0] / squares[1])


def write_enlarged(name, source):
    """Each entry is repeated along each mode, until there are about 2 GB."""
    small = np.asarray(parcpd.load(source), float)
    shape = tuple(round(n * (2.5e8 / small.size) ** (1 / small.ndim)) for n in small.shape)
    first, *others = (np.arange(n) * m // n for n, m in zip(shape, small.shape, strict=True))
    write(name, shape, lambda index: small[first[index]][np.ix_(*others)])


def measure(name):
    entries, read = [], BlockReader.read
    BlockReader.read = lambda self, box, out: entries.append(out.size) or read(self, box, out)
    warnings.simplefilter("ignore")
    began = time.perf_counter()
    result = parcpd.cp(tensor := parcpd.load(name), RANK)
    peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024  # noqa: SIM115
    found = {"error": result.rel_error, "reads": sum(entries) / tensor.size, "peak": peak}
    print(json.dumps(found | {"ns": 1e9 * (time.perf_counter() - began) / tensor.size}))


def fitted(name, limit=""):
    words = [sys.executable, __file__, name]
    return json.loads(output(words, PARCPD_MAX_MEMORY=limit, PYTHONPATH=str(ROOT)))


def cold_read_ns(name):
    """For each entry, in one plain pass with nothing in the page cache."""
    with open(name, "rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        began, buffer = time.perf_counter(), bytearray(1 << 24)
        while file.readinto(buffer):
            pass
        return 8e9 * (time.perf_counter() - began) / file.tell()


def compare_with_memory(check, what):
    held, streamed = fitted("x.npy"), fitted("x.npy", "400MB")
    check(
        abs(streamed["error"] / held["error"] - 1) <= 1e-3 and streamed["peak"] <= 400e6,
        f"2 GB, {what}: error {streamed['error']:.6f}, in memory {held['error']:.6f}; "
        f"{streamed['peak'] / 1e6:.0f} MB, {streamed['reads']:.0f} reads",
    )


def kill_and_resume(check):
    line = f"fit x.npy -r {RANK} --max-memory 400MB -q"
    run(f"{line} -o whole.npz")
    line += " --checkpoint c --checkpoint-every 0 -o resumed.npz"
    job = subprocess.Popen([sys.executable, *PARCPD, *line.split()], stderr=subprocess.DEVNULL)
    while not os.path.exists("c"):
        time.sleep(0.01)
    job.send_signal(signal.SIGKILL)
    was_killed = job.wait() == -signal.SIGKILL
    run(line)
    score = parcpd.factor_match_score(*map(parcpd.load_model, ("whole.npz", "resumed.npz")))
    check(was_killed and score > 1 - 1e-6, f"killed and resumed: match {score:.9f}")


def main():
    with checks() as check:
        write_planted("x.npy", 630)
        compare_with_memory(check, "planted")
        kill_and_resume(check)
        if source := os.environ.get("STREAMED_DATA"):
            write_enlarged("x.npy", source)
            compare_with_memory(check, "measured")
        last = math.inf
        for side in 531, 780, 1145, 1357:
            planted, size = write_planted("x.npy", side), f"{8e-9 * side**3:.1f} GB"
            disk, found = cold_read_ns("x.npy"), fitted("x.npy", "1GB")
            is_good = found["error"] <= 1.001 * planted and found["reads"] <= 6
            check(
                is_good and found["peak"] <= 1e9 and (side > 1145 or found["ns"] <= 1.3 * last),
                f"{size}: {found['error'] / planted:.5f} of the planted error, "
                f"{found['reads']:.0f} reads, {found['peak'] / 1e6:.0f} MB, {found['ns']:.1f} ns "
                f"an entry after a cold read, which took {disk:.1f} ns an entry",
            )
            last = found["ns"]


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
