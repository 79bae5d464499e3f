"""Defaults that the Python interface and the command line share."""

METHODS = ("als", "amdm", "hybrid", "opt")
METHOD = "als"
TOL = 1e-9
MAX_SWEEPS = 5000
