"""Fits of several ranks, compared."""

from __future__ import annotations

import math
import textwrap
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from parcpd.analysis.consistency import consistency, obstacle
from parcpd.analysis.counts import count_hints
from parcpd.analysis.figures.scan_figure import scan_figure
from parcpd.analysis.findings import BOUNDED, SHARED_CORE
from parcpd.analysis.holdout import Holdout, cell_sides
from parcpd.analysis.rank_choice import RankChoice, Row
from parcpd.analysis.slices import resolution
from parcpd.analysis.sparse_holdout import SparseHoldout
from parcpd.api.fit import fit, require_feasible, with_threshold
from parcpd.api.metric_methods import Mahalanobis
from parcpd.api.options import Options, ScanOptions, refuse_unknown, scan_keywords
from parcpd.api.outcome import with_record
from parcpd.api.result import Result
from parcpd.api.settings import Settings, check_options
from parcpd.api.validation import FEWEST_SAMPLES, halves
from parcpd.base.checks import whole_numbers
from parcpd.base.errors import InputError
from parcpd.base.progress import current_progress, progress_display
from parcpd.base.text import Displayed, shape_text
from parcpd.data.observed import Observed
from parcpd.data.sparse.listed import Listed
from parcpd.data.streamed.file_block import refuse_streamed
from parcpd.io.objects import tensor_of
from parcpd.model.axis import mode_number
from parcpd.model.cp_model import CPModel
from parcpd.parallel.guard import collective
from parcpd.parallel.memory import has_memory
from parcpd.search.checkpoint import Checkpoint, Slot
from parcpd.search.monitor import Monitor
from parcpd.solve.starts import Starts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PROGRESS = "rank {rank}: error {rel_error:.5g} in {seconds:.3g} s"
NO_CORE = "no core consistency at rank {rank}: {core_consistency_note}"
LEGEND = {"shared_core": f"* these starts {SHARED_CORE}", "bounded": f"bounded: {BOUNDED}"}
HEADING = "rank       error    held out  starts agree  core consistency  halves match"
SHORT_MODE = 8  # with fewer samples, a half seldom holds every component
PILOT_SWEEPS = 50


@dataclass(frozen=True)
class Scan(Displayed):
    """The outcome of `scan_ranks`, the same on every process. Its rows are dicts of JSON values.

    docs/diagnostics.md describes their keys.

    Examples
    --------
    >>> X, _ = parcpd.synthetic((12, 11, 10), rank=1, noise=0.1)
    >>> [row["rank"] for row in parcpd.scan_ranks(X, [1, 2], n_starts=1)]
    [1, 2]
    """

    rows: list[Row]
    suggested_rank: int | None  # None if no rank is clear
    reason: str
    interrupted: bool = False  # by a signal; the rows are those finished, and no rank is suggested
    checkpoint_failed: bool = False
    models: dict[int, CPModel] = field(default_factory=dict, repr=False, compare=False)  # by rank

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __str__(self) -> str:
        rank = f"suggested rank {self.suggested_rank}" if self.suggested_rank else "no clear rank"
        verdict = f"{rank}: {self.reason}"
        absent = [row for row in self.rows if row["core_consistency_note"]][:1]
        notes = [NO_CORE.format_map(row) for row in absent]
        notes += [note for key, note in LEGEND.items() if any(row[key] for row in self.rows)]
        if self.rows and (loss := self.rows[0].get("loss", "gaussian")) != "gaussian":
            notes.insert(0, f"the errors are roots of the share of the {loss} loss that remains")
        below = (textwrap.fill(text, 100) for text in (*notes, verdict))
        return "\n".join([HEADING, *map(_line, self.rows), *below])

    def figure(self) -> Figure:
        """The errors, the agreement between starts and the core consistency against the rank."""
        if self.interrupted:
            raise InputError(f"there is no figure of a scan that was {self.reason}")
        return scan_figure(self.rows, self.suggested_rank)


class _Interrupted(Exception):
    pass


@scan_keywords(ScanOptions)
def scan_ranks(X: Any, ranks: Sequence[int], options: ScanOptions, unknown: list[str]) -> Scan:
    """Fit several ranks, and suggest one.

    The options are those of `cp`, but for `fixed_modes` and a model as `init`, and their limits
    apply to each fit.

    Parameters
    ----------
    X : Tensor or array_like
        A distributed tensor, which makes the call collective, or an array on this process.
    ranks : sequence of int
        From 1 to a few past the rank that you expect.

    Returns
    -------
    Scan
        A row for each rank, and the suggestion with its reason.

    Examples
    --------
    >>> X, _ = parcpd.synthetic((12, 11, 10), rank=2, noise=0.1)
    >>> parcpd.scan_ranks(X, range(1, 4)).suggested_rank
    2
    """
    tensor = tensor_of(X)
    group = tensor.layout.group
    limits = ("n_starts", "tol", "max_sweeps")
    unset = {name: getattr(ScanOptions, name) for name in limits if getattr(options, name) is None}
    options = replace(options, **unset)
    with collective(group, options.checkpoint is not None, X=tensor, ranks=ranks, **vars(options)):
        with group.sharing_failure():
            refuse_unknown(unknown)
        ranks = _check_ranks(ranks)
        _refuse_unsuitable(options)
        settings = replace(check_options(tensor, ranks[-1], options), rank=ranks[0])
        observed = settings.observed(tensor)
        require_feasible(observed, replace(settings, rank=ranks[-1]))
        mode = _split_mode(observed, replace(settings, rank=ranks[-1]), options.mode)
        group.warn(observed.warnings() + count_hints(observed))
        # Each rank has its own places in the checkpoint, so the list may change between runs.
        checkpoint = settings.checkpoint(observed, rank="scan")
        rows, models, rank = list[Row](), dict[int, CPModel](), ranks[0]
        try:
            with progress_display(options.progress and group.index == 0) as progress:
                # The ranks can be compared only under one threshold.
                monitor = Monitor(group, time.perf_counter(), progress=progress)
                observed, _ = with_threshold(observed, replace(settings, rank=ranks[-1]), monitor)
                if monitor.stop:
                    raise _Interrupted(monitor.stop.reason)
                holdout = _holdout(observed, replace(settings, rank=ranks[-1]))
                training = holdout.trained_on
                require_feasible(training, replace(settings, rank=ranks[-1]))
                for place, rank in enumerate(ranks, 1):
                    with progress.within(f"rank {rank} ({place} of {len(ranks)})"):
                        own = replace(settings, rank=rank)
                        row, models[rank] = _row(holdout, training, own, checkpoint, mode)
                    rows.append(row)
                    progress.note(PROGRESS.format_map(row))
        except _Interrupted as stop:
            scan = Scan(rows, None, f"{stop} at rank {rank}", interrupted=True)
        else:
            choice = RankChoice(rows, tensor.shape, observed.count, resolution(tensor.dtype))
            scan = Scan(rows, *group.from_root(choice.suggestion))
        if checkpoint:
            checkpoint.write()
        return replace(
            scan, models=models, checkpoint_failed=bool(checkpoint and checkpoint.failed)
        )


def _split_mode(observed: Observed, settings: Settings, asked: int | str | None) -> int | None:
    """Collective. None if no mode has enough slices, or there is no room for a half."""
    tensor, layout = observed.tensor, observed.layout
    if asked is not None:
        return mode_number(tensor.axes, asked)
    if tensor.device == "gpu" or tensor.storage == "streamed":
        return None
    lengths = [np.count_nonzero(counts) for counts in observed.per_slice]
    mode = 0 if lengths[0] >= SHORT_MODE else int(np.argmax(lengths))
    size = settings.footprint(observed).bytes_on(layout.dims)
    size += size / 2 if isinstance(observed, Listed) else tensor.block.nbytes
    fewest = FEWEST_SAMPLES
    if settings.shapes[mode].couples_rows:  # each half must have room for its constraints
        fewest = 2 * max(3, settings.rank)
    return mode if lengths[mode] >= fewest and has_memory(layout.group, size) else None


def _holdout(observed: Observed, settings: Settings) -> Holdout | SparseHoldout:
    """Collective. A short fit of the highest rank shows how far its residuals are correlated."""
    if observed.tensor.storage == "streamed":
        refuse_streamed("a scan of ranks")
    if isinstance(observed, Listed):
        return SparseHoldout(observed, settings.starts.seed)
    pilot = replace(
        settings,
        options=replace(settings.options, callback=None),
        starts=replace(settings.starts, count=1),
        max_sweeps=PILOT_SWEEPS,
        max_seconds=math.inf,
    )
    with current_progress().within("choosing what to hold out"):
        result = _fit(observed, pilot, None, "pilot")
    is_exact = result.rel_error <= resolution(observed.tensor.dtype)
    sides = None if is_exact else cell_sides(observed, result.model)
    return Holdout(observed, settings.starts.seed, sides)


def _row(
    holdout: Holdout | SparseHoldout,
    training: Observed,
    settings: Settings,
    checkpoint: Checkpoint | None,
    mode: int | None,
) -> tuple[Row, CPModel]:
    """The starts never see the held-out entries. The best is then refined on all the data."""
    began, rank = time.perf_counter(), settings.rank
    observed = holdout.observed
    group = observed.layout.group
    current_progress().begin("fitting")
    cells = f" in cells of {shape_text(holdout.sides)}" if max(holdout.sides) > 1 else ""
    trained = _fit(training, settings, checkpoint, f"held out{cells}")
    refining = replace(settings, starts=Starts(trained.model, settings.starts.seed, count=1))
    final = _fit(observed, refining, checkpoint, f"refined from sweep {trained.sweeps}{cells}")

    def fit_half(half: Observed, name: str) -> Result:
        return _fit(half, settings, checkpoint, f"{name} of mode {mode}")

    split = None if mode is None else halves(observed, settings, mode, fit_half)
    shares = holdout.shares(trained.model)
    reason = group.from_root(
        lambda: obstacle(final.model.changed(metadata=final.summary()), observed)
    )
    shared_core = trained.shared_core and trained.n_starts > 1
    is_evidence = trained.n_starts > 1 and not shared_core
    # Refining starts from the bounded model, and may stop before the divergence shows again.
    bounded = trained.bounded or final.bounded
    # The record tells of the starts that were compared, not of the one that was refined.
    told = {name: getattr(trained, name) for name in ("n_starts", "agreeing_starts", "shared_core")}
    final = replace(final, bounded=bounded, degenerate=bounded or final.degenerate, **told)
    row = {
        "rank": rank,
        "rel_error": final.rel_error if final.explained is None else math.sqrt(1 - final.explained),
        "loss": final.loss,
        "objective": final.summary()["objective"],
        "held_out_error": math.sqrt(sum(shares)),
        "stability": trained.agreeing_starts / trained.n_starts if is_evidence else None,
        "agreeing_starts": trained.agreeing_starts,
        "n_starts": trained.n_starts,
        "shared_core": shared_core,
        "core_consistency": None if reason else consistency(observed, final.model),
        "core_consistency_note": reason,
        "split_half": split and split.score,
        "replicates": split and split.replicates,
        "degenerate": final.degenerate,
        "bounded": bounded,
        "converged": final.converged,
        "stop_reason": final.stop_reason,
        "seconds": group.broadcast(time.perf_counter() - began),
        "held_out_shares": shares,
        "held_out_cells": list(holdout.sides),
    }
    return row, with_record(final, observed.tensor, settings).model


def _fit(
    observed: Observed, settings: Settings, checkpoint: Checkpoint | None, name: str
) -> Result:
    """A fit that the checkpoint shows as finished returns at once."""
    slot = Slot(checkpoint, f"rank {settings.rank}, {name}") if checkpoint else None
    result = fit(observed, settings, time.perf_counter(), slot, current_progress())
    if result.interrupted:
        raise _Interrupted(result.stop_reason)
    return result


def _check_ranks(ranks: Any) -> list[int]:
    if isinstance(ranks, Integral):
        raise InputError(f"ranks must list the ranks to fit, such as range(1, {int(ranks) + 1})")
    ranks = sorted(set(whole_numbers("ranks", ranks, 1)))
    if not ranks:
        raise InputError("ranks is empty")
    return ranks


def _refuse_unsuitable(options: Options) -> None:
    if not isinstance(options.init, str):
        raise InputError("a scan cannot start from a model, which has one rank; use random or svd")
    fixed = options.fixed_modes
    if fixed is not None and fixed is not False and np.size(fixed):
        raise InputError("a scan cannot have fixed modes, since their factors have one rank")
    if isinstance(method := options.method, Mahalanobis) and method.correlated:
        raise InputError("a scan holds entries out, so a Mahalanobis metric must be diagonal")


def _line(row: Row) -> str:
    core = "-" if row["core_consistency"] is None else f"{row['core_consistency']:.4g}"
    match = "-" if row["split_half"] is None else f"{row['split_half']:.3f}"
    starts = f"{row['agreeing_starts']} of {row['n_starts']}" if row["n_starts"] > 1 else "-"
    starts += "*" if row["shared_core"] else " "
    flaws = [key for key in ("bounded", "degenerate") if row[key]]
    note = f"  {flaws[0]}" if flaws else "" if row["converged"] else "  not converged"
    errors = f"{row['rel_error']:#11.5g} {row['held_out_error']:#11.5g}"
    return f"{row['rank']:4} {errors} {starts:>14} {core:>16} {match:>13}{note}"
