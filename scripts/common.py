"""What the experiments and benchmarks share."""

import time
from pathlib import Path

from matplotlib.figure import Figure

FIGURES = Path(__file__).parent.parent / "docs/figures"
COLOURS = {"als": "#0072b2", "amdm": "#d55e00", "hybrid": "#009e73"}


def panels(count, width=4.0):
    figure = Figure(figsize=(width * count, 3.3), layout="constrained")
    axes = figure.subplots(1, count, squeeze=False)[0]
    for axis in axes:
        axis.grid(alpha=0.25)
        axis.set_axisbelow(True)
    return figure, axes


def save(figure, name):
    FIGURES.mkdir(exist_ok=True)
    figure.savefig(FIGURES / f"{name}.png", dpi=90)
    print(f"wrote docs/figures/{name}.png")


def best_seconds(work, repeats=3):
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return min(seconds)


def print_table(header, rows):
    for row in header, ["---"] * len(header), *rows:
        print("| " + " | ".join(map(str, row)) + " |")


def parse_case(case):
    """From 400x400x400:32 to a shape, a rank and any further fields."""
    shape, rank, *rest = case.split(":")
    return tuple(map(int, shape.split("x"))), int(rank), *rest
