"""Fits that are killed or signalled must resume, on another process count, to the same model.

Arguments, such as `als-small` or `mid-fit`, pick the checks whose names hold them all.
"""

import collections
import contextlib
import itertools
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from scripts.checks.checking import PARCPD, SAME_MODEL, checks, command, distance, output, run

SMALL = "--shape 30,28,26 -r 6 --noise 0.05 --collinearity 0.9"
LARGE = "--shape 220,210,200 -r 10 --noise 0.05 --collinearity 0.9"
CASES = {  # the tensor, the fit, and the phase that it must begin with
    "als-small": (SMALL, "-r 6 --method als --starts 4 --tol 0 --max-sweeps 300", "als"),
    "als-large": (LARGE, "-r 10 --method als --tol 0 --max-sweeps 60", "als"),
    "auto-small": (SMALL, "-r 7 --starts 8", None),
    "auto-large": (LARGE, "-r 10 --tol 0 --max-sweeps 40", "core"),
}
MOMENTS, COUNTS = 20, (1, 2, 3)
CAUGHT = signal.SIGINT, signal.SIGTERM, signal.SIGUSR1

# Some stages are too short to hit by chance, so there process 0 signals itself.
STAGES = {
    "loading": "parcpd.io.loading.load",
    "checkpoint": "parcpd.base.archive.write_archive",
    "final save": "parcpd.base.files.publish",
}
SIGNAL_AT = """
import os, parcpd.cli, parcpd.parallel.launcher, {module} as module
def signalling(*arguments, real=module.{name}, **options):
    wanted = "{name}" != "publish" or str(arguments[1]) == "m.npz"
    if wanted and parcpd.parallel.launcher.launched_index() == 0:
        os.kill(os.getpid(), {number})
    return real(*arguments, **options)
module.{name} = signalling
raise SystemExit(parcpd.cli.main())
"""


def kill_tree(pid):
    """Each process is stopped before its children are listed, so that it can start no more."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGSTOP)
        for row in output(["ps", "-eo", "ppid=,pid="]).splitlines():
            parent, child = map(int, row.split())
            if parent == pid:
                kill_tree(child)
        os.kill(pid, signal.SIGKILL)


def interrupted(line, processes, number, when, mid_fit):
    """The exit code of a fit that gets a signal after `when` seconds, or at that stage.

    With `mid_fit`, the seconds count from its first checkpoint.
    """
    program = PARCPD
    if when in STAGES:
        module, _, name = STAGES[when].rpartition(".")
        program = "-c", SIGNAL_AT.format(module=module, name=name, number=int(number))
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    job = subprocess.Popen(command(line, processes, program), **pipes)
    try:
        if when not in STAGES:
            while mid_fit and not Path("c").exists() and job.poll() is None:
                time.sleep(0.005)
            time.sleep(when)
            if job.poll() is None:
                kill_tree(job.pid) if number == signal.SIGKILL else job.send_signal(number)
        job.communicate(timeout=120)  # waits for every process that holds the pipe
    finally:
        if job.poll() is None:
            kill_tree(job.pid)
    return job.returncode


def clear():
    for path in Path("c"), Path("m.npz"), *Path().glob(".*.part"):
        path.unlink()


def trial(line, number, when, mid_fit, rng):
    """What the interrupted fit left behind, and how far from the reference it resumes to."""
    first, second = rng.sample(COUNTS, 2)
    status = interrupted(line, first, number, when, mid_fit)
    if status == 0 and when not in STAGES:  # it finished first, which shows nothing
        clear()
        return trial(line, number, when * rng.uniform(0.3, 0.7), mid_fit, rng)
    files = [path for path in (Path("c"), Path("m.npz")) if path.exists()]
    for path in files:
        with np.load(path) as archive:
            dict(archive)  # verifies every checksum
    if status == 75:
        assert len(files) == 2, f"exit {status}, but only {files}"
    if when in STAGES and number != signal.SIGKILL:
        assert status == (0 if when == "final save" else 75), f"exit {status} at {when}"
    run(line, second)
    gap, temporaries = distance("m.npz", "reference.npz"), list(Path().glob(".*.part"))
    clear()
    state = ("nothing saved", "checkpoint", "both files")[len(files)]
    return f"exit {status}, {state}" + ", temporary file left" * bool(temporaries), gap


def prepare(tensor, fit, phase):
    """Make the tensor and the reference model. Returns the seconds of a launch, and of its fit."""
    run(f"generate x.npy {tensor}")
    began = time.monotonic()
    outcome = run(f"fit x.npy {fit} -o reference.npz")
    seconds = time.monotonic() - began
    with np.load("reference.npz") as reference:
        assert phase is None or f'"phase": "{phase}"' in str(reference["metadata"])
    return seconds, outcome["seconds"]


def steps(kind, launch_seconds, fit_seconds, rng):
    if kind == "stages":
        return [(n, stage, False) for stage in STAGES for n in (rng.choice(CAUGHT), signal.SIGKILL)]
    mid_fit, numbers = "mid-fit" in kind, CAUGHT if kind == "signals" else [signal.SIGKILL]
    spacing = (fit_seconds if mid_fit else launch_seconds) / MOMENTS
    return [(rng.choice(numbers), (i + rng.random()) * spacing, mid_fit) for i in range(MOMENTS)]


if __name__ == "__main__":
    rng = random.Random(0)
    with checks() as check:
        for case, kind in itertools.product(CASES, ("kills", "mid-fit kills", "signals", "stages")):
            if not all(word in f"{case} {kind}" for word in sys.argv[1:]):
                continue
            tensor, fit, phase = CASES[case]
            plan = steps(kind, *prepare(tensor, fit, phase), rng)
            every = 0 if kind == "stages" else 0.05  # the first checkpoint must not be the last
            line = f"fit x.npy {fit} --checkpoint c --checkpoint-every {every} -o m.npz"
            endings, gaps = zip(*(trial(line, *step, rng) for step in plan), strict=True)
            tally = "".join(f"\n{n:10} {e}" for e, n in collections.Counter(endings).items())
            worst = np.max(gaps)
            check(worst <= SAME_MODEL, f"{case}, {kind}: distance at most {worst:.1e}{tally}")
