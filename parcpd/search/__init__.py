"""Whole fits, as stages built from runs of the driver. Begin with `auto.py`."""
