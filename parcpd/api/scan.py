"""Fits of several ranks, compared."""

from __future__ import annotations

import math
import sys
import textwrap
import time
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from parcpd import defaults, signals
from parcpd.api.checkpoint import Checkpoint, Slot, identity
from parcpd.api.fit import fit_tensor, require_fit_memory
from parcpd.api.masks import as_mask
from parcpd.api.metrics import Mahalanobis
from parcpd.api.options import Options, check_options
from parcpd.api.result import Result
from parcpd.diagnostics.consistency import consistency, obstacle
from parcpd.diagnostics.holdout import Holdout
from parcpd.diagnostics.rank_choice import RankChoice, Row
from parcpd.diagnostics.residuals import Observed
from parcpd.diagnostics.slices import resolution
from parcpd.errors import InputError, whole_numbers
from parcpd.parallel.threads import sized_threads
from parcpd.reporting.scan_figure import scan_figure
from parcpd.tensor.create import as_tensor
from parcpd.tensor.dense import Tensor
from parcpd.tensor.gaps import find_gaps
from parcpd.tensor.masked import target_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEFAULTS = {
    "n_starts": defaults.SCAN_STARTS,
    "tol": defaults.SCAN_TOL,
    "max_sweeps": defaults.SCAN_MAX_SWEEPS,
}
PROGRESS = "rank {rank}: error {rel_error:.5g} in {seconds:.3g} s"
NO_CORE = "no core consistency at rank {rank}: {core_consistency_note}"
HEADING = "rank       error    held out  starts agree  core consistency"


@dataclass(frozen=True)
class Scan:
    """The outcome of `scan_ranks`, the same on every process. Its rows are dicts of JSON values."""

    rows: list[Row]
    suggested_rank: int | None
    reason: str
    interrupted: bool = False  # by a signal; the rows are those finished, and no rank is suggested

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __str__(self) -> str:
        verdict = f"suggested rank {self.suggested_rank or 'unknown'}: {self.reason}"
        absent = [row for row in self.rows if row["core_consistency_note"]][:1]
        notes = (NO_CORE.format_map(row) for row in absent)
        return "\n".join([HEADING, *map(_line, self.rows), *notes, textwrap.fill(verdict, 100)])

    def figure(self) -> Figure:
        """The errors, the agreement between starts and the core consistency against the rank."""
        if self.suggested_rank is None:
            raise InputError(f"there is no figure of a scan that was {self.reason}")
        return scan_figure(self.rows, self.suggested_rank)


class _Interrupted(Exception):
    pass


def scan_ranks(X: Any, ranks: Any, **options: Any) -> Scan:
    """Fit each of `ranks`, and suggest one. See docs/diagnostics.md.

    The options are those of `cp`, but for `fixed_modes` and a model as `init`, and their limits
    apply to each fit. `progress=True` prints a line per rank on standard error.
    """
    tensor = as_tensor(X)
    group = tensor.layout.group
    options |= {name: value for name, value in DEFAULTS.items() if options.get(name) is None}
    with group.sharing_failure():
        ranks = _check_ranks(ranks)
        _refuse_unsuitable(options)
        checked = check_options(tensor, ranks[0], options)
    group.require_same("ranks and options", (ranks, checked.record()))
    require_fit_memory(tensor, ranks[-1])

    with signals.deferring(checked.checkpoint is not None), sized_threads(group):
        options["mask"] = as_mask(checked.mask, tensor)
        observed = Observed(tensor, options["mask"])
        group.warn(observed.remarks)
        if checked.checkpoint is not None:
            options["checkpoint"] = _open_checkpoint(tensor, options["mask"], checked)
        holdout = Holdout(observed, checked.seed)
        rows = list[Row]()
        for rank in ranks:
            try:
                rows.append(_row(holdout, rank, options))
            except _Interrupted as stop:
                return Scan(rows, None, f"{stop} at rank {rank}", interrupted=True)
            if checked.progress and group.index == 0:
                print(PROGRESS.format_map(rows[-1]), file=sys.stderr, flush=True)
    choice = RankChoice(rows, tensor.shape, observed.count, resolution(tensor.dtype))
    return Scan(rows, *group.from_root(choice.suggestion))


def _row(holdout: Holdout, rank: int, options: dict[str, Any]) -> Row:
    """The starts never see the held-out entries. The best is then refined on all the data."""
    began = time.perf_counter()
    observed = holdout.observed
    group = observed.layout.group
    trained = _fit(observed.tensor, rank, options | {"mask": holdout.training}, "held out")
    refining = options | {"init": trained.model, "n_starts": 1}
    final = _fit(observed.tensor, rank, refining, f"refined from sweep {trained.sweeps}")
    shares = holdout.shares(trained.model)
    reason = group.from_root(lambda: obstacle(final.model))
    return {
        "rank": rank,
        "rel_error": final.rel_error,
        "held_out_error": math.sqrt(sum(shares)),
        "stability": trained.agreeing_starts / trained.n_starts if trained.n_starts > 1 else None,
        "agreeing_starts": trained.agreeing_starts,
        "n_starts": trained.n_starts,
        "core_consistency": None if reason else consistency(observed, final.model),
        "core_consistency_note": reason,
        "degenerate": final.degenerate,
        "converged": final.converged,
        "stop_reason": final.stop_reason,
        "seconds": group.broadcast(time.perf_counter() - began),
        "held_out_shares": shares,
    }


def _fit(tensor: Tensor, rank: int, options: dict[str, Any], name: str) -> Result:
    """A fit that the checkpoint shows as finished returns at once."""
    if checkpoint := options.get("checkpoint"):
        options = options | {"checkpoint": Slot(checkpoint, f"rank {rank}, {name}")}
    # The scan has already warned about the user's gaps, and the held-out ones are its own.
    result = fit_tensor(tensor, rank, options | {"progress": False}, warn_of_gaps=False)
    if result.interrupted:
        raise _Interrupted(result.stop_reason)
    return result


def _open_checkpoint(tensor: Tensor, mask: Any, options: Options) -> Checkpoint:
    """Each rank has its own places in it, so the list of ranks may change between runs."""
    gaps = find_gaps(tensor, mask)
    with target_of(tensor, gaps, impute=True) as target:
        belongs_to = identity(target.tensor, gaps, options) | {"rank": "scan"}
    return Checkpoint(options.checkpoint, tensor.layout.group, belongs_to)


def _check_ranks(ranks: Any) -> list[int]:
    if isinstance(ranks, Integral):
        raise InputError(f"ranks must list the ranks to fit, such as range(1, {int(ranks) + 1})")
    ranks = sorted(set(whole_numbers("ranks", ranks, 1)))
    if not ranks:
        raise InputError("ranks is empty")
    return ranks


def _refuse_unsuitable(options: dict[str, Any]) -> None:
    if not isinstance(options.get("init", "random"), str):
        raise InputError("a scan cannot start from a model, which has one rank; use random or svd")
    fixed = options.get("fixed_modes")
    if fixed is not None and fixed is not False and np.size(fixed):
        raise InputError("a scan cannot have fixed modes, since their factors have one rank")
    if isinstance(method := options.get("method"), Mahalanobis) and method.correlated:
        raise InputError("a scan holds entries out, so a Mahalanobis metric must be diagonal")


def _line(row: Row) -> str:
    core = "-" if row["core_consistency"] is None else f"{row['core_consistency']:.4g}"
    starts = f"{row['agreeing_starts']} of {row['n_starts']}" if row["n_starts"] > 1 else "-"
    note = "  degenerate" if row["degenerate"] else "" if row["converged"] else "  not converged"
    errors = f"{row['rel_error']:#11.5g} {row['held_out_error']:#11.5g}"
    return f"{row['rank']:4} {errors} {starts:>13} {core:>17}{note}"
