"""Where `fit` puts its model, so that neither that model nor an earlier one is lost."""

from __future__ import annotations

import os
import secrets
import socket
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from parcpd.base import console
from parcpd.base.errors import InputError
from parcpd.base.files import (
    discard,
    numbered_names,
    remove_leftovers,
    same_file,
    unused_name,
    write_under_new_name,
)

if TYPE_CHECKING:
    from parcpd.model.cp_model import CPModel

STEM_LENGTH = 50  # of a rescued model's name, which must stay within the file system's limit


class Saved(NamedTuple):
    path: str | None  # None if no place would take the model
    rescued: bool = False  # whether the intended place failed


@dataclass(frozen=True)
class ModelOutput:
    """For process 0 alone.

    `requested` is -o, `stem` begins the name to use without it, and `start` is --init.
    """

    requested: str | None
    stem: str
    start: str

    @property
    def planned(self) -> str:
        return self.requested or unused_name(self.stem, ".npz")

    def remove_leftovers(self) -> None:
        """Remove what an earlier run of this job left half written when it was killed."""
        if self.requested:
            remove_leftovers(self.requested)
            remove_leftovers(self._partial_name(self.requested))

    def save(self, model: CPModel, interrupted: bool) -> Saved:
        """Save the model where it belongs or, failing that, anywhere."""
        try:
            return Saved(self._save_as_intended(model, interrupted))
        except InputError as error:
            path = _rescue(model, Path(self.planned).stem)
            if path:  # the temporary folder may be one that only this node sees
                fate = f"the model is in {path} on {socket.gethostname()} instead"
            else:
                fate = "nor could the working, temporary or home folder take the model"
            console.say(f"parcpd: error: {error}; {fate}")
            return Saved(path, rescued=True)

    def _save_as_intended(self, model: CPModel, interrupted: bool) -> str:
        output = self.requested
        if not output:
            return write_under_new_name(self.stem, ".npz", model.save)
        if interrupted and self._worth_keeping(output):
            partial, marked = self._partial_name(output), copy(model)
            marked.metadata = model.metadata | {"partial_of": Path(output).name}
            marked.save(partial)
            return partial
        model.save(output)
        for name in takewhile(os.path.lexists, _partial_names(output)):
            if self._is_own_partial(name, output):
                discard(Path(name))
        return output

    def _worth_keeping(self, output: str) -> bool:
        """Anything may be a finished model, unless its own record says that it is not."""
        if not os.path.exists(output) or os.path.getsize(output) == 0:
            return False
        return same_file(output, self.start) or not _metadata(output).get("interrupted")

    def _partial_name(self, output: str) -> str:
        """The same name for each run of one command, and never that of anyone else's file."""
        return next(
            name
            for name in _partial_names(output)
            if not os.path.lexists(name) or self._is_own_partial(name, output)
        )

    def _is_own_partial(self, name: str, output: str) -> bool:
        if same_file(name, self.start):
            return False
        return _metadata(name).get("partial_of") == Path(output).name


def _partial_names(output: str) -> Iterator[str]:
    """Always .npz, whatever the output's format, as that can record which output it is for."""
    return numbered_names(f"{output.removesuffix('.npz')}.partial", ".npz")


def _metadata(path: str) -> dict[str, Any]:
    """Empty for a format that holds none, and for a file that is not a model."""
    from parcpd.io.models import load_model

    try:
        return load_model(path).metadata
    except InputError:
        return {}


def _rescue(model: CPModel, stem: str) -> str | None:
    """Save under a new name in the first folder that has room, for the user's eyes only."""
    name = f"{stem[:STEM_LENGTH]}-rescued-{secrets.token_hex(4)}"
    for folder in os.getcwd, tempfile.gettempdir, Path.home:
        with suppress(InputError, OSError, RuntimeError):  # even finding the folder can fail
            return write_under_new_name(os.path.join(folder(), name), ".npz", model.save, 0o600)
    return None
