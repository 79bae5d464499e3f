"""The one list of a fit's options. The keywords of `cp` and `scan_ranks`, their docstrings and the
flags of the command line all come from it, so it imports nothing heavy.
"""

from __future__ import annotations

import inspect
import os
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from functools import wraps
from typing import TYPE_CHECKING, Any, Protocol

from parcpd.base.errors import InputError

if TYPE_CHECKING:
    from parcpd.api.losses import Huber, Loss
    from parcpd.api.metric_methods import Hybrid, Mahalanobis
    from parcpd.solve.state import Sweep

METHODS = ("auto", "als", "amdm", "hybrid", "opt")
INITS = ("random", "svd")
CHECKPOINT_SECONDS = 300
SCAN_STARTS = 5
MODEL, METHOD, STOPPING = "model", "method", "stopping and resuming"  # sections of --help
# What TensorLy, pyttb and scikit-learn call the options.
OTHER_NAMES = {
    "random_state": "seed", "n_iter_max": "max_sweeps", "maxiters": "max_sweeps",
    "max_iter": "max_sweeps", "stoptol": "tol", "n_init": "n_starts", "verbose": "progress",
    "printitn": "progress", "l2_reg": "ridge", "non_negative": "nonnegative",
    "nn_modes": "nonnegative", "n_components": "rank", "weights": "entry_weights",
    "objective": "loss",
}  # fmt: skip

type Modes = int | str | Sequence[int | str] | None


def about(text: str, section: str | None = None, metavar: str = "", **flag: Any) -> dict[str, Any]:
    """An option's description. With a `section` it is also a flag, which shows as `metavar`."""
    return {"text": text, "section": section, "metavar": metavar, **flag}


@dataclass(frozen=True, kw_only=True)
class Options:
    method: str | Hybrid | Mahalanobis = field(default="auto", metadata=about(
        "auto reaches the best fit soonest; als is the textbook method; amdm finds exact models; "
        "hybrid goes from amdm to als; opt is L-BFGS",
        METHOD, "|".join(METHODS),
    ))  # fmt: skip
    init: Any = field(default="random", metadata=about(
        "the first start: random, svd or a model", METHOD, "random|svd|MODEL"
    ))  # fmt: skip
    n_starts: int | None = field(default=None, metadata=about(
        "keep the best of this many starts; by default auto chooses, and other methods run one",
        METHOD, "N", flag="--starts",
    ))  # fmt: skip
    effort: float = field(default=1.0, metadata=about(
        "how hard auto searches: 4 allows four times the starts and the sweeps", METHOD, "TIMES"
    ))  # fmt: skip
    seed: int = field(default=0, metadata=about("chooses the random starts", METHOD, "N"))
    tol: float = field(default=1e-9, metadata=about(
        "stop when a sweep gains less than this fraction of the error; 0 never does",
        STOPPING, "FRACTION",
    ))  # fmt: skip
    max_sweeps: int = field(default=5000, metadata=about(
        "end each start after this many sweeps", STOPPING, "N"
    ))  # fmt: skip
    max_seconds: float | None = field(default=None, metadata=about(
        "stop after the sweep that passes this time", STOPPING, "SECONDS"
    ))  # fmt: skip
    nonnegative: bool | str | Sequence[int | str] | None = field(default=False, metadata=about(
        "keep the factors non-negative: all of them, or those of the modes listed",
        MODEL, "MODES", alone=True,
    ))  # fmt: skip
    constraints: Mapping[Any, Any] | None = field(default=None, metadata=about(
        "for each of some modes, what its columns must be like: nonnegative, unimodal, orthogonal, "
        "smooth:STRENGTH or l1:STRENGTH",
        MODEL, "MODE=NAME,...",
    ))  # fmt: skip
    loss: str | Huber | Loss = field(default="gaussian", metadata=about(
        "gaussian is least squares; poisson is for counts, bernoulli for 0 and 1, gamma for "
        "positive data with relative errors, and huber or huber:DELTA for data with outliers",
        MODEL, "NAME",
    ))  # fmt: skip
    entry_weights: Any = field(default=None, metadata=about(
        "multiply each entry's loss by these, such as 1 / variance; they may be broadcast",
        MODEL, "FILE",
    ))  # fmt: skip
    ridge: float = field(default=0.0, metadata=about(
        "a penalty on the factors' squared norms", MODEL, "STRENGTH"
    ))  # fmt: skip
    fixed_modes: Modes = field(default=None, metadata=about(
        "keep these factors of the starting model", MODEL, "MODES"
    ))  # fmt: skip
    center: Modes = field(default=None, metadata=about(
        "subtract the mean across each of these modes, such as the samples", MODEL, "MODES"
    ))  # fmt: skip
    scale: Modes = field(default=None, metadata=about(
        "after centring, scale each slice of these modes to an RMS of 1", MODEL, "MODES"
    ))  # fmt: skip
    mask: Any = field(default=None, metadata=about(
        "1 where an entry is observed and 0 where not; NaN is missing without it", MODEL, "FILE"
    ))  # fmt: skip
    checkpoint: str | os.PathLike[str] | None = field(default=None, metadata=about(
        "keep the state in this file, and resume from it if it exists", STOPPING, "PATH"
    ))  # fmt: skip
    checkpoint_every: float | None = field(default=None, metadata=about(
        f"the seconds between checkpoints, {CHECKPOINT_SECONDS} by default; one is also written on "
        "a signal and at the end",
        STOPPING, "SECONDS",
    ))  # fmt: skip
    callback: Callable[[Sweep], object] | None = field(default=None, metadata=about(
        "called with each Sweep; True on any process stops the fit"
    ))  # fmt: skip
    progress: bool = field(default=False, metadata=about("show progress on standard error"))


@dataclass(frozen=True, kw_only=True)
class FitOptions(Options):
    gather: bool = field(default=True, metadata=about(
        "put the model together on every process; otherwise it is a DistributedModel, of which "
        "each process has the rows of its block"
    ))  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class ScanOptions(Options):
    """Ranks that are too high converge slowly, and a scan needs only a few digits of errors."""

    n_starts: int | None = SCAN_STARTS
    tol: float = 1e-8
    max_sweeps: int = 500
    mode: int | str | None = field(default=None, metadata=about(
        "the mode whose halves must have the same components; by default the first, or the "
        "longest if that is short",
        MODEL, "MODE",
    ))  # fmt: skip


DESCRIPTIONS = {
    f.name: f.metadata for f in (*fields(FitOptions), *fields(ScanOptions)) if f.metadata
}


class Fit[**Keywords, Outcome](Protocol):
    def __call__(
        self, X: Any, rank: int, *args: Keywords.args, **options: Keywords.kwargs
    ) -> Outcome: ...


class FitOfRanks[**Keywords, Outcome](Protocol):
    def __call__(
        self, X: Any, ranks: Sequence[int], *args: Keywords.args, **options: Keywords.kwargs
    ) -> Outcome: ...


class FitOfMode[**Keywords, Outcome](Protocol):
    def __call__(
        self,
        X: Any,
        rank: int,
        mode: int | str = 0,
        *args: Keywords.args,
        **options: Keywords.kwargs,
    ) -> Outcome: ...


def fit_keywords[**Keywords, Outcome](
    kind: Callable[Keywords, Options],
) -> Callable[[Callable[[Any, int, Options, list[str]], Outcome]], Fit[Keywords, Outcome]]:
    """Give a function of (X, rank, options, unknown) a keyword for each field of `kind` instead.

    Other keywords are `unknown`. The function refuses them itself, on all processes at once.
    """
    return lambda function: _with_keywords(function, kind)


def scan_keywords[**Keywords, Outcome](
    kind: Callable[Keywords, ScanOptions],
) -> Callable[
    [Callable[[Any, Sequence[int], ScanOptions, list[str]], Outcome]], FitOfRanks[Keywords, Outcome]
]:
    return lambda function: _with_keywords(function, kind)


def split_keywords[**Keywords, Outcome](
    kind: Callable[Keywords, Options],
) -> Callable[
    [Callable[[Any, int, int | str, Options, list[str]], Outcome]], FitOfMode[Keywords, Outcome]
]:
    return lambda function: _with_keywords(function, kind, mode=0)


def _with_keywords(function: Callable[..., Any], kind: Any, **defaults: Any) -> Any:
    own = inspect.signature(function)
    leading = [p.replace(default=defaults.get(p.name, p.empty)) for p in own.parameters.values()][
        :-2
    ]
    known = {option.name for option in fields(kind)}

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        named = {p.name: p.default for p in leading[len(arguments) :] if p.default is not p.empty}
        named |= {p.name: keywords.pop(p.name) for p in leading if p.name in keywords}
        unknown = {name: keywords.pop(name) for name in keywords.keys() - known}
        return function(*arguments, **named, options=kind(**keywords), unknown=sorted(unknown))

    keywords = [
        inspect.Parameter(
            f.name, inspect.Parameter.KEYWORD_ONLY, default=f.default, annotation=f.type
        )
        for f in fields(kind)
    ]
    vars(call)["__signature__"] = own.replace(parameters=[*leading, *keywords])
    call.__doc__ = (inspect.getdoc(function) or "").replace(
        "\n\nReturns\n", "".join(map(_documented, fields(kind))) + "\n\nReturns\n"
    )
    return call


def _documented(option: Any) -> str:
    text = DESCRIPTIONS[option.name]["text"]
    lines = textwrap.indent(textwrap.fill(f"{text[0].upper()}{text[1:]}.", 92), "    ")
    return f"\n{option.name} : {option.type}, default {option.default!r}\n{lines}"


def refuse_unknown(names: Sequence[str]) -> None:
    if "device" in names:
        raise InputError("a fit runs where its tensor is; give device= to load or distribute")
    known = [option.name for option in fields(Options)]
    for name in names:
        close = [OTHER_NAMES[name]] if name in OTHER_NAMES else get_close_matches(name, known, 1)
        hint = f"did you mean {close[0]!r}?" if close else f"there are {', '.join(known)}"
        raise InputError(f"there is no option {name!r}; {hint}")
