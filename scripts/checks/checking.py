"""What the checks share: launching commands, comparing models and giving verdicts."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import parcpd

MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
PARCPD = ("-m", "parcpd")
SAME_MODEL = 1e-6  # the greatest distance allowed


def command(line, processes=1, program=PARCPD, launcher=()):
    """Python running `program` with the words of `line`, under mpiexec."""
    words = [MPIEXEC, *launcher, "-n", processes, sys.executable, *program, *line.split()]
    return list(map(str, words))


def attempt(words, **env):
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 900}
    return subprocess.run(words, env=os.environ | env, **options)


def output(words, **env):
    done = attempt(words, **env)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, words))} exited {done.returncode}:\n{done.stderr}")
    return done.stdout


def run(line, processes=1):
    """The outcome of a parcpd command."""
    return json.loads(output(command(f"{line} --json", processes)))


def listed(numbers):
    return ",".join(map(str, numbers))


def is_open_mpi():
    return "Open MPI" in output([MPIEXEC, "--version"])


def distance(path, reference):
    """The relative distance between the tensors of two model files."""
    found, expected = (parcpd.load_model(name).to_array() for name in (path, reference))
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@contextlib.contextmanager
def checks():
    """Work in a temporary folder. Yields `check(passed, text)`; exits 1 if any did not pass."""
    verdicts = []

    def check(passed, text):
        verdicts.append(bool(passed))
        print("ok    " if passed else "FAILED", text, flush=True)

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        yield check
    sys.exit(not (verdicts and all(verdicts)))
