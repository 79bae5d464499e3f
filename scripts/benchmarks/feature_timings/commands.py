"""Whole commands, against a script that makes the same calls."""

import re
import subprocess
import sys
from functools import partial

import numpy as np

from scripts.benchmarks.feature_timings import row


def timings(array, rank, folder):
    def python(*arguments):
        command = [sys.executable, *arguments]
        return partial(subprocess.run, command, cwd=folder, check=True, capture_output=True)

    np.save(folder / "x.npy", array)
    shape, data, model = ",".join(map(str, array.shape)), "load('x.npy')", "load_model('m.npz')"
    for command, call in {
        f"fit x.npy -r {rank} -o m.npz": f"cp({data}, {rank}).model.save('m.npz')",
        f"scan x.npy --ranks {rank}": f"scan_ranks({data}, [{rank}])",
        "report m.npz --data x.npy -o r.html": f"report({model}, 'r.html', {data})",
        "reconstruct m.npz -o y.npy": f"save('y.npy', reconstruct({model}))",
        f"generate y.npy --shape {shape} -r 3": f"save('y.npy', synthetic([{shape}], 3)[0])",
        "convert x.npy y.h5": f"save('y.h5', {data})",
        "info x.npy": data,
        f"plan --shape {shape} -r {rank} --processes 64": f"plan([{shape}], {rank}, 64)",
    }.items():
        names = ", ".join(dict.fromkeys(re.findall(r"(?<![.\w])(\w+)\(", call)))
        ours = python("-m", "parcpd", *command.split())
        script = python("-c", f"from parcpd import {names}; {call}")
        yield row(f"`parcpd {command.split()[0]}`", ours, "A script", script)
