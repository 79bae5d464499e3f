"""The checkpoint file: what it belongs to, and a snapshot of each fit that the job has begun."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from parcpd.api.options import Options
from parcpd.errors import InputError
from parcpd.files import PathLike, check_writable, explained, remove_leftovers, replacing
from parcpd.parallel.group import Group
from parcpd.stopwatch import counts_as
from parcpd.strategies.job import Job
from parcpd.strategies.snapshot import Snapshot, freeze, thaw
from parcpd.tensor.dense import Tensor
from parcpd.tensor.fingerprint import fingerprint, same_fingerprint
from parcpd.tensor.gaps import Gaps

FORMAT_VERSION = 1
MAY_CHANGE = ("tol", "max_sweeps", "max_seconds", "mask")  # the mask is part of the data


def identity(zeroed: Tensor, gaps: Gaps | None, options: Options) -> dict[str, Any]:
    """Collective: everything that decides a fit's iterates. `zeroed` has zeros in its gaps."""
    values = {name: value for name, value in options.record().items() if name not in MAY_CHANGE}
    layout = {"shape": list(zeroed.shape), "dtype": zeroed.dtype.name}
    return layout | values | {"data": fingerprint(zeroed, gaps)}


class Checkpoint:
    """Collective. Only process 0 touches the file, and holds the snapshots."""

    def __init__(self, path: PathLike, group: Group, belongs_to: dict[str, Any]) -> None:
        self.path, self.group, self.belongs_to = path, group, belongs_to
        self.snapshots: dict[str, Snapshot] = {}
        group.from_root(self._open)

    def snapshot(self, name: str) -> Snapshot | None:
        return self.group.broadcast(self.snapshots.get(name))

    def save(self, name: str, snapshot: Snapshot) -> None:
        """A failure leaves the last checkpoint in place, and the fit running."""
        self.group.warn(self._write(name, snapshot) if self.group.index == 0 else [])

    @counts_as("I/O")
    def _write(self, name: str, snapshot: Snapshot) -> list[str]:
        self.snapshots[name] = snapshot
        fits = [[name, fit.record, len(fit.arrays)] for name, fit in self.snapshots.items()]
        arrays = [array for fit in self.snapshots.values() for array in fit.arrays]
        text = json.dumps({"belongs_to": self.belongs_to, "fits": fits}).encode()
        try:
            with replacing(self.path) as temporary, open(temporary, "wb") as file:
                np.savez(file, *arrays, checkpoint_version=FORMAT_VERSION, record=text)
        except InputError as error:
            return [f"{error}; going on without a new checkpoint"]
        return []

    @counts_as("I/O")
    def _open(self) -> None:
        if os.path.exists(self.path):
            self._check_owner(self._read())
        check_writable(self.path)
        remove_leftovers(self.path)

    def _read(self) -> dict[str, Any]:
        with explained("read the checkpoint", self.path), open(self.path, "rb") as file:
            try:
                npz = np.lib.npyio.NpzFile(file)
                if (version := int(npz["checkpoint_version"])) > FORMAT_VERSION:
                    raise self._refusal(f"has format version {version}, from a newer parcpd")
                record = json.loads(npz["record"].item())
                first = 0
                for name, fit, count in record["fits"]:
                    arrays = [npz[f"arr_{i}"] for i in range(first, first + count)]
                    self.snapshots[name] = Snapshot(fit, arrays)
                    first += count
                return record["belongs_to"]
            except InputError:
                raise
            except Exception as error:  # zipfile and NumPy meet damage with many kinds of error
                raise self._refusal("is damaged, or is not a parcpd checkpoint") from error

    def _check_owner(self, saved: dict[str, Any]) -> None:
        for name, value in self.belongs_to.items():
            if name == "data":
                if not same_fingerprint(saved["data"], value):
                    raise self._refusal("belongs to other data, or to another mask")
            elif saved.get(name) != value:
                raise self._refusal(f"was made with {name} {saved.get(name)}, not {value}")

    def _refusal(self, cause: str) -> InputError:
        return InputError(
            f"the checkpoint {self.path} {cause}; it was left alone. To start afresh, remove it "
            "or name another"
        )


@dataclass(frozen=True)
class Slot:
    """One fit's place in a checkpoint, which may hold several."""

    checkpoint: Checkpoint
    name: str

    def __fspath__(self) -> str:
        return os.fspath(self.checkpoint.path)


def resumed(job: Job, options: Options, gaps: Gaps | None) -> Job:
    """`job` from where its checkpoint stands, and set to keep that up to date."""
    target, watch, slot = job.problem.target, job.watch, options.checkpoint
    if not isinstance(slot, Slot):
        slot = Slot(Checkpoint(slot, watch.group, identity(target.tensor, gaps, options)), "fit")
    if snapshot := slot.checkpoint.snapshot(slot.name):
        progress, seconds = thaw(snapshot, target.layout, options.tol)
        job = replace(job, progress=progress)
        # The clock runs on from the earlier runs, but each run has max_seconds to itself.
        watch.began -= seconds
        watch.saved_at = seconds
        watch.max_seconds += seconds

    def save() -> None:
        now = freeze(job.progress, target.layout, watch.clock(), options.tol)
        slot.checkpoint.save(slot.name, now)

    watch.save, watch.save_every = save, options.checkpoint_every
    return job
