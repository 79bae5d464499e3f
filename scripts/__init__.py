"""Tools for developers. Run each from the root, as in `python -m scripts.benchmarks.sweeps`."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WATER = ROOT / "examples/water.npy"
