"""The tables and figures that the experiments and benchmarks make."""

from matplotlib.figure import Figure

from scripts import ROOT

FIGURES = ROOT / "docs/figures"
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


def print_table(header, rows):
    for row in header, ["---"] * len(header), *rows:
        print("| " + " | ".join(map(str, row)) + " |")
