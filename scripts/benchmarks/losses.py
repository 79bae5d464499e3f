"""Seconds to the same objective under other losses and constraints, beside the peers.

python -m scripts.benchmarks.losses [--side 100] [--alto PATH] [--limit 60] [CASE ...]

The target of a loss is 99.9% of the best model's gain over rank 1. That of a constraint is the
error at which TensorLy stops. Run it on one process: each side may use all the cores.
"""

import argparse
import logging
import math
import re
import subprocess
import tempfile
import time
import warnings
from contextlib import suppress
from functools import partial

import numpy as np
import pyttb
from pyttb.gcp import fg_setup, handles, optimizers
from tensorly.decomposition import constrained_parafac

import parcpd
from scripts.reliability import cases
from scripts.reporting import print_table

RANK = 10
CASES = ["poisson", "bernoulli", "nonnegative", "unimodal"]


def first_to_reach(target, run, limit):
    """The time of the first of ever longer runs to end at the target, and whether any did."""
    steps = 1
    while True:
        seconds, objective = run(steps)
        if objective <= target or seconds > limit:
            return seconds, objective <= target
        steps = math.ceil(1.3 * steps)


def parcpd_run(case, measure, sweeps):
    began = time.perf_counter()
    result = parcpd.cp(case.array, RANK, max_sweeps=sweeps, n_starts=1, **case.options)
    return time.perf_counter() - began, getattr(result, measure)


def gcp_seconds(array, kind, target, limit):
    """It is stopped from within its loss, at the first evaluation that reaches the target."""
    value, gradient, lower = fg_setup.setup(handles.Objectives[kind])
    tensor, began, least = pyttb.tensor(array), time.perf_counter(), [math.inf]
    # Its own start is positive, from which signed factors are often missed.
    signed = pyttb.ktensor([0.3 * np.random.randn(n, RANK) for n in array.shape])  # noqa: NPY002

    def watched(x, m):
        values = value(x, m)
        least[0] = min(least[0], values.sum())
        if least[0] <= target or time.perf_counter() - began > limit:
            raise TimeoutError
        return values

    with suppress(TimeoutError):
        options = {"init": signed if lower < 0 else "random", "printitn": 0}
        pyttb.gcp_opt(tensor, RANK, (watched, gradient, lower), optimizers.LBFGSB(), **options)
    return time.perf_counter() - began, least[0] <= target


def apr_run(array, iterations):
    tensor, began = pyttb.tensor(array), time.perf_counter()
    outcome = pyttb.cp_apr(tensor, RANK, maxiters=iterations, printitn=0)[2]
    return time.perf_counter() - began, -outcome["obj"]


def alto_run(program, path, iterations, rank=RANK, seed=1):
    """Its own time for the iterations alone, and the objective."""
    command = f"{program} -l apr -r {rank} -m {iterations} -n 10 -x {seed} -i {path}"
    text = subprocess.run(command.split(), capture_output=True, text=True, check=True).stdout
    seconds, likelihood = (
        float(re.search(rf"{name} *= (\S+)", text)[1])
        for name in ("main iteration time", "log-likelihood")
    )
    return seconds, -likelihood


def loss_rows(name, shape, arguments):
    draw = cases.counts if name == "poisson" else cases.binary
    case = draw(np.random.default_rng(0), shape, RANK)
    case = cases.Case(np.asfortranarray(case.array, float), RANK, case.options)
    first, best = (parcpd.cp(case.array, rank, n_starts=1, **case.options) for rank in (1, RANK))
    target, limit = best.objective + 1e-3 * (first.objective - best.objective), arguments.limit
    ours = first_to_reach(target, partial(parcpd_run, case, "objective"), limit)
    kind = "POISSON" if name == "poisson" else "BERNOULLI_LOGIT"
    yield ours, best.seconds, "pyttb gcp_opt", gcp_seconds(case.array, kind, target, limit)
    if name == "poisson" and case.array.size < 1e7:  # its temporaries have rank times the size
        seconds = first_to_reach(target, partial(apr_run, case.array), limit)
        yield ours, best.seconds, "pyttb cp_apr", seconds
    if name == "poisson" and arguments.alto:
        with tempfile.NamedTemporaryFile(suffix=".tns") as file:
            indices = np.argwhere(case.array)
            np.savetxt(file.name, np.column_stack([indices + 1, case.array[*indices.T]]), "%d")
            seconds = first_to_reach(target, partial(alto_run, arguments.alto, file.name), limit)
        yield ours, best.seconds, "ALTO", seconds


def constraint_rows(name, shape, arguments):
    rng = np.random.default_rng(0)
    if name == "nonnegative":
        case, theirs = cases.skewed(rng, shape, RANK, 0.1), {"non_negative": True}
    else:
        case = cases.single_peaks(rng, shape, RANK)
        theirs = {"non_negative": {0: True}, "unimodality": {1: True, 2: True}}
    began = time.perf_counter()
    model, errors = constrained_parafac(
        case.array, RANK, init="random", return_errors=True, **theirs
    )
    seconds = time.perf_counter() - began
    target = np.linalg.norm(case.array - parcpd.CPModel(*model).to_array()) / np.linalg.norm(
        case.array
    )
    seconds *= (1 + np.argmax(np.array(errors) <= 1.001 * errors[-1])) / len(errors)
    whole = parcpd.cp(case.array, RANK, **case.options).seconds
    ours = first_to_reach(1.001 * target, partial(parcpd_run, case, "rel_error"), arguments.limit)
    yield ours, whole, "TensorLy", (seconds, True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="CASE")
    parser.add_argument("--side", type=int, default=100, help="of the cube")
    parser.add_argument("--alto", help="ALTO's program, compiled for rank 10")
    parser.add_argument("--limit", type=float, default=60, help="seconds, for each run")
    arguments, rows = parser.parse_args(), []
    shape = (arguments.side,) * 3
    warnings.simplefilter("ignore")
    logging.disable()  # pyttb warns of every copy
    np.random.seed(0)  # noqa: NPY002
    for name in arguments.cases:
        measured = loss_rows if name in CASES[:2] else constraint_rows
        for (ours, met), whole, peer, (theirs, also_met) in measured(name, shape, arguments):
            sign = "" if also_met else "over "
            ratio = f"{sign}{theirs / ours:.1f}" if met else "parcpd missed the target"
            rows.append((name, f"{ours:.3g}", f"{whole:.3g}", peer, f"{sign}{theirs:.3g}", ratio))
    print_table(("Case", "parcpd, s", "Converged, s", "Peer", "Peer, s", "Ratio"), rows)
