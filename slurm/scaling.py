"""For the scaling jobs: time ALS sweeps on this launch's processes, or print the table of times."""

import argparse
import json
import math
from pathlib import Path

import numpy as np

import parcpd
from parcpd.base.text import shape_text
from parcpd.cli.common import add_shape_and_rank
from parcpd.parallel.group import group_of


def measure(arguments):
    world, order = group_of(), len(arguments.shape)
    growth = world.size ** (1 / order) if arguments.grow else 1
    shape = [round(length * growth) for length in arguments.shape]
    plan = parcpd.plan(shape, arguments.rank, world.size)
    # Naming the grid keeps even a small tensor distributed.
    tensor, _ = parcpd.synthetic(shape, arguments.rank, noise=0.1, grid=plan.grid)
    # Passes repeat every order - 1 sweeps, so whole cycles are timed. The first one compiles.
    cycle = order - 1
    sweeps = 1 + cycle * (arguments.cycles + 1)
    result = parcpd.cp(tensor, arguments.rank, method="als", tol=0, max_sweeps=sweeps)
    ends = [record.seconds for record in result.history[cycle::cycle]]
    if world.index == 0:
        with arguments.rows.open("a") as file:
            row = vars(plan) | {"measured": np.median(np.diff(ends)) / cycle}
            print(json.dumps(row), file=file)


def table(arguments):
    rows = [json.loads(line) for line in arguments.rows.read_text().splitlines()]
    costs = [row["measured"] * row["processes"] / math.prod(row["shape"]) for row in rows]
    line = "{:>9}  {:>20}  {:>12}  {:>10}  {:>12}  {:>10}".format
    print(line("processes", "shape", "grid", "ms/sweep", "predicted", "efficiency"))
    for row, cost in zip(rows, costs, strict=True):
        layout = (shape_text(row[name]) for name in ("shape", "grid"))
        times = (f"{row[name] * 1e3:.4g}" for name in ("measured", "seconds_per_sweep"))
        print(line(row["processes"], *layout, *times, f"{costs[0] / cost:.0%}"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    actions = parser.add_subparsers(required=True)
    for action in table, measure:
        command = actions.add_parser(action.__name__)
        command.add_argument("rows", type=Path, help="a file with one JSON object per launch")
        command.set_defaults(action=action)
    add_shape_and_rank(command)
    command.add_argument("--grow", action="store_true", help="keep the entries per process fixed")
    command.add_argument("--cycles", type=int, default=5, help="timings to take the median of")
    parsed = parser.parse_args()
    parsed.action(parsed)
