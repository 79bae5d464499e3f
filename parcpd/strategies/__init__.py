"""Whole fits composed from runs of the driver: several starts, compression, `auto`."""
