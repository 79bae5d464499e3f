"""Defaults that the Python interface and the command line share."""

METHODS = ("auto", "als", "amdm", "hybrid", "opt")
METHOD = "auto"
INITS = ("random", "svd")
TOL = 1e-9
MAX_SWEEPS = 5000
CHECKPOINT_SECONDS = 300
# Ranks that are too high converge slowly, and a scan needs only a few digits of their errors.
SCAN_STARTS, SCAN_TOL, SCAN_MAX_SWEEPS = 5, 1e-8, 500
