"""Time every feature beside the best peer or its floor, and list the worst gap first.

    OMP_NUM_THREADS=1 python -m scripts.benchmarks.features [--only GROUP,...] [SHAPE:RANK ...]

A ratio is the reference's time over parcpd's, so higher is better.
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import parcpd
from scripts.benchmarks.feature_timings import calls, commands, files, fits, sweeps
from scripts.benchmarks.timing import parse_case
from scripts.reporting import print_table

CASES = ["43x31x37:9", "229x191x233:9", "487x443x467:9"]
GROUPS = {
    module.__name__.rpartition(".")[2]: module for module in (sweeps, fits, calls, files, commands)
}


def planted(shape, rank):
    """Non-negative, with 10% noise."""
    rng = np.random.default_rng(0)
    array = parcpd.CPModel(None, [rng.random((n, rank)) ** 2 for n in shape]).to_array()
    array *= 1 + 0.35 * (rng.random(shape, np.float32) - 0.5)
    return array


def milliseconds(seconds):
    return np.format_float_positional(1e3 * seconds, 2, fractional=False, trim="-")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--only", default=",".join(GROUPS))
    arguments, table = parser.parse_args(), {}
    warnings.simplefilter("ignore")
    for case in arguments.cases:
        shape, rank = parse_case(case)
        array = planted(shape, rank)
        for group in arguments.only.split(","):
            with tempfile.TemporaryDirectory() as folder:
                for name, ours, peer, theirs in GROUPS[group].timings(array, rank, Path(folder)):
                    table.setdefault((name, peer), {})[case] = theirs / ours, ours
                    print(f"{case} {name}: {theirs / ours:.2g}", file=sys.stderr)

    def cell(ratio, seconds):
        return f"{milliseconds(ratio / 1e3)} ({milliseconds(seconds)})"

    print_table(
        ["Ratio (parcpd's ms)", "Reference", *arguments.cases],
        [
            [*names, *(cell(*row[case]) if case in row else "" for case in arguments.cases)]
            for names, row in sorted(table.items(), key=lambda item: min(item[1].values()))
        ],
    )


if __name__ == "__main__":
    main()
