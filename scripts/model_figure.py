"""Draws docs/figures/model.png: python -m scripts.model_figure"""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Polygon

from scripts import ROOT

DEPTH = np.array([0.55, 0.45])  # the direction in which the third mode is drawn
COLOURS, SIDE, SPACING = ("C0", "C1", "C2"), 1.6, 3.1


def draw_tensor(axes):
    corner = np.array([SIDE, SIDE])
    faces = (
        [(0, 0), (SIDE, 0), corner, (0, SIDE)],
        [(0, SIDE), corner, corner + DEPTH, np.add((0, SIDE), DEPTH)],
        [(SIDE, 0), np.add((SIDE, 0), DEPTH), corner + DEPTH, corner],
    )
    for face, grey in zip(faces, ("0.9", "0.8", "0.7"), strict=True):
        axes.add_patch(Polygon(face, facecolor=grey, edgecolor="0.3"))
    axes.text(SIDE / 2, SIDE / 2, "X", ha="center", va="center", size=18)
    axes.text(-0.08, SIDE / 2, "sample", rotation=90, ha="right", va="center")
    axes.text(SIDE / 2, -0.08, "emission", ha="center", va="top")
    axes.text(0.1, SIDE + 0.05, "excitation", rotation=39, ha="center", va="bottom")


def draw_component(axes, r, rng):
    left, colour, along = SPACING * (r + 1) + 0.35, COLOURS[r], np.linspace(0, 1, 80)
    heights = np.linspace(0, SIDE - 0.2, 7)
    axes.barh(heights, -rng.uniform(0.08, 0.4, 7), 0.15, left, color=colour)
    peak = np.exp(-(((along - 0.25 - 0.25 * r) / 0.14) ** 2))
    axes.fill_between(
        left + 0.15 + SIDE * along, SIDE - 0.1 - 0.45 * peak, SIDE - 0.1, color=colour
    )
    line = np.add((left + 0.05, SIDE), 1.5 * np.outer(along, DEPTH))
    raised = line + np.outer(0.3 * peak[::-1], (-DEPTH[1], DEPTH[0])) / np.hypot(*DEPTH)
    axes.add_patch(Polygon([*line, *raised[::-1]], color=colour))
    axes.text(left - 0.72, SIDE / 2, "+" if r else "≈", ha="center", va="center", size=18)
    axes.text(left + 0.08, 0.25, f"A[:, {r}]")
    axes.text(left + 0.15 + SIDE / 2, SIDE - 0.62, f"B[:, {r}]", ha="center", va="top")
    axes.text(left + 0.9, SIDE + 0.45, f"C[:, {r}]")


if __name__ == "__main__":
    figure, rng = Figure(figsize=(9, 2.1), layout="tight"), np.random.default_rng(0)
    axes = figure.add_subplot(aspect="equal", xlim=(-0.4, 11.6), ylim=(-0.35, 2.55))
    axes.set_axis_off()
    draw_tensor(axes)
    for r in range(len(COLOURS)):
        draw_component(axes, r, rng)
    figure.savefig(ROOT / "docs/figures/model.png", dpi=110)
