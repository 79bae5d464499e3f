"""The error that bad input raises, and the warning that a doubtful fit gives."""

from __future__ import annotations


class InputError(ValueError):
    """Bad input. A collective call raises it on every process."""


class FileError(InputError):
    """Its message already names the file."""


class NoFixedPoint(InputError):
    """An iteration did not settle on this input."""


class FitWarning(UserWarning):
    """The fit went ahead, but the input is probably not what was meant."""
