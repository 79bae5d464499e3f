"""Defaults that the Python interface and the command line share."""

METHODS = ("auto", "als", "amdm", "hybrid", "opt")
METHOD = "auto"
TOL = 1e-9
MAX_SWEEPS = 5000
CHECKPOINT_SECONDS = 300
