"""The checkpoint file: what it belongs to, and a snapshot of each fit that the job has begun."""

from __future__ import annotations

import json
import math
import os
import time
import weakref
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from parcpd.base.archive import member_or_array, write_archive
from parcpd.base.errors import InputError
from parcpd.base.files import PathLike, check_writable, explained, remove_leftovers, replacing
from parcpd.base.stopwatch import counts_as
from parcpd.data.fingerprint import fingerprint, same_fingerprint
from parcpd.data.observed import Observed
from parcpd.parallel import long_rows
from parcpd.parallel.spread_rows import SpreadRows, served
from parcpd.search.candidates import Candidates
from parcpd.search.migration import from_version_1
from parcpd.search.monitor import Monitor
from parcpd.search.schema import Decoder, Encoder, Snapshot, is_spread
from parcpd.solve.problem import Problem

FORMAT_VERSION = 2
# As they were in files that lack them.
LATER_OPTIONS = {"effort": 1, "center": [], "scale": [], "loss": "gaussian"}
LATER_OPTIONS |= {"constraints": {}, "entry_weights": []}
FINGERPRINTS = {"data": "other data, or to another mask", "entry_weights": "other entry weights"}


class Checkpoint:
    """Collective. Only process 0 touches the file.

    `options` are those that decide a fit's iterates. The file is refused if it has others.
    """

    def __init__(
        self, path: PathLike, every: float, observed: Observed, options: dict[str, Any]
    ) -> None:
        self.path, self.every, self.group = path, every, observed.layout.group
        layout = {"shape": list(observed.tensor.shape), "dtype": observed.tensor.dtype.name}
        self.belongs_to: dict[str, Any] = layout | options | {"data": fingerprint(observed)}
        self.snapshots: dict[str, Snapshot] = {}
        self._most_numbers = long_rows.LONG_ROWS if is_spread(observed.layout) else math.inf
        self.group.from_root(self._open)
        self.written_at = time.perf_counter()
        self.is_current = True  # the file has every snapshot
        self.failed = False  # the last attempt to write it did

    def write(self) -> None:
        """A failure leaves the last checkpoint in place, and the fit running."""
        if not self.is_current:
            arrays = (array for fit in self.snapshots.values() for array in fit.arrays)
            complaints = served(self.group, arrays, self._write)
            self.failed = bool(complaints)
            self.is_current, self.written_at = True, time.perf_counter()
            self.group.warn(complaints)

    @counts_as("I/O")
    def _write(self) -> list[str]:
        fits = [[name, fit.record, len(fit.arrays)] for name, fit in self.snapshots.items()]
        arrays = [array for fit in self.snapshots.values() for array in fit.arrays]
        text = json.dumps({"belongs_to": self.belongs_to, "fits": fits}).encode()
        try:
            with replacing(self.path) as temporary:
                members = {f"arr_{number}": array for number, array in enumerate(arrays)}
                write_archive(
                    temporary, members | {"checkpoint_version": FORMAT_VERSION, "record": text}
                )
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
        with explained("read the checkpoint", self.path), ExitStack() as closing:
            file = closing.enter_context(open(self.path, "rb"))
            try:
                npz: Any = np.lib.npyio.NpzFile(file)
                if (version := int(npz["checkpoint_version"])) > FORMAT_VERSION:
                    raise self._refusal(f"has format version {version}, from a newer parcpd")
                record = json.loads(npz["record"].item())
                first = 0
                for name, fit, count in record["fits"]:
                    arrays = [
                        member_or_array(npz.zip, f"arr_{i}", self._most_numbers)
                        for i in range(first, first + count)
                    ]
                    self.snapshots[name] = Snapshot(
                        from_version_1(fit) if version == 1 else fit, arrays
                    )
                    first += count
                if self._most_numbers < math.inf:  # long arrays are read from it later
                    closing.callback(npz.close)
                    weakref.finalize(self, closing.pop_all().close)
                return LATER_OPTIONS | record["belongs_to"]
            except (InputError, MemoryError):
                raise
            except Exception as error:  # zipfile and NumPy meet damage with many kinds of error
                raise self._refusal("is damaged, or is not a parcpd checkpoint") from error

    def _check_owner(self, saved: dict[str, Any]) -> None:
        for name, value in self.belongs_to.items():
            if name in FINGERPRINTS:
                if not same_fingerprint(saved[name], value):
                    raise self._refusal(f"belongs to {FINGERPRINTS[name]}")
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

    def restore(self, problem: Problem, monitor: Monitor) -> Candidates:
        """Collective: where the fit stood. It sets the monitor's clock and its next save."""
        checkpoint, candidates = self.checkpoint, Candidates()
        own = checkpoint.snapshots.get(self.name)
        if snapshot := checkpoint.group.broadcast(own):
            snapshot = (
                own if own and checkpoint.group.index == 0 else snapshot
            )  # with its open file
            record = snapshot.record
            # The clock runs on from the earlier runs, but each run has max_seconds to itself.
            monitor.began -= record["seconds"]
            monitor.max_seconds += record["seconds"]
            candidates = Decoder(checkpoint.group, problem.term.layout, snapshot.arrays).candidates(
                record["candidates"]
            )
            if candidates.runs and problem.max_sweeps > record["max_sweeps"]:
                candidates = Candidates(
                    candidates.runs, candidates.best
                )  # those cut short may yet win
            elif candidates.decided and candidates.best and problem.tol != record["tol"]:
                candidates = replace(candidates, best=replace(candidates.best, stop=None))
        self._schedule(monitor)
        return candidates

    def keep(self, candidates: Candidates, problem: Problem, monitor: Monitor) -> None:
        """Collective. The file is written if that is due; else its owner sees to that."""
        checkpoint, arrays = self.checkpoint, list[Any]()
        record = {
            "candidates": Encoder(problem.term.layout, arrays).candidates(candidates),
            "seconds": monitor.clock(),
            "tol": problem.tol,
            "max_sweeps": problem.max_sweeps,
        }
        if checkpoint.group.index:  # the others keep only the rows that process 0 will ask for
            arrays = [array for array in arrays if isinstance(array, SpreadRows)]
        checkpoint.snapshots[self.name] = Snapshot(record, arrays)
        checkpoint.is_current = False
        if monitor.save_is_due:
            checkpoint.write()
            self._schedule(monitor)

    def _schedule(self, monitor: Monitor) -> None:
        monitor.next_save = self.checkpoint.written_at + self.checkpoint.every - monitor.began
