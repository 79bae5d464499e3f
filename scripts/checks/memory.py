"""The highest peak of resident memory over a fit's processes, against `parcpd plan`."""

import re
import tempfile

import parcpd
from scripts import ROOT
from scripts.checks.checking import checks, command, listed, output, run

CASES = {
    ((500, 500, 500), 16, "float64"): (1, 2, 3, 7, 16, 32),
    ((400, 400, 400), 64, "float32"): (2, 8),
    ((100, 100, 100, 100), 12, "float64"): (2, 5, 16),
    ((20000, 80, 50), 10, "float64"): (2, 13),
    ((1_000_000, 8, 6), 10, "float64"): (8,),
    ((600, 300, 200), 32, "float64"): (4,),
}
ALLOWED = 0.15


def main():
    with checks() as check:
        for (shape, rank, dtype), counts in CASES.items():
            run(f"generate x.npy --shape {listed(shape)} -r {rank} --noise 0.1 --dtype {dtype}", 2)
            for count in counts:
                # A core spares `auto` the starts on the tensor, which its own plan must allow for.
                planned = parcpd.plan(shape, rank, count, dtype=dtype).memory_bytes / 1e6
                for method in "als", "auto":
                    line = (
                        f"fit x.npy -r {rank} --method {method} --max-sweeps 4 --starts 1 -o m.npz"
                    )
                    with tempfile.TemporaryDirectory() as cache:  # the plan must cover compiling
                        words = command(line, count, [ROOT / "scripts/checks/peak_memory.py"])
                        report = output(words, XDG_CACHE_HOME=cache)
                    peak = float(re.search(r"highest peak: (\S+)", report)[1])
                    check(
                        abs(peak / planned - 1) <= ALLOWED,
                        f"{listed(shape)} {dtype} rank {rank} on {count}, {method}: peak "
                        f"{peak:.0f} MB, planned {planned:.0f} MB, {peak / planned:.3f}",
                    )


if __name__ == "__main__":
    main()
