"""A fit on two hosts, joined only by TCP, against the same fit on one process. Needs root.

The hosts are network namespaces with a virtual cable between them, and no other route.
"""

import json
import os
from contextlib import ExitStack
from pathlib import Path

import parcpd
from scripts.checks.checking import (
    SAME_MODEL,
    checks,
    command,
    distance,
    is_open_mpi,
    listed,
    output,
    run,
)

PREFIX, HOSTS = f"parcpd-{os.getpid()}-", ("10.77.0.1", "10.77.0.2")
SHAPE, RANK, PROCESSES = (200, 200, 200), 16, 4
# Stands in for ssh. Each host has its own name, or MPI would take them for one.
REMOTE_SHELL = f"""#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1
shift
exec ip netns exec {PREFIX}$host unshare --uts sh -c "hostname $host; $*"
"""


def ip(line):
    return output(["ip", *line.split()])


def connect(cleanup):
    first, second = names = [PREFIX + host for host in HOSTS]
    for name in names:
        ip(f"netns add {name}")
        cleanup.callback(ip, f"netns delete {name}")
    ip(f"-n {first} link add cable type veth peer name cable netns {second}")
    for name, host in zip(names, HOSTS, strict=True):
        ip(f"-n {name} address add {host}/24 dev cable")
        ip(f"-n {name} link set cable up")
        ip(f"-n {name} link set lo up")


def bytes_on_cable():
    (link,) = json.loads(ip(f"-n {PREFIX}{HOSTS[1]} -json -statistics link show cable"))
    return link["stats64"]["tx"]["bytes"]


def run_on_hosts(line):
    shell = Path("remote-shell").resolve()
    shell.write_text(REMOTE_SHELL)
    shell.chmod(0o755)
    hosts = ",".join(f"{host}:{PROCESSES // 2}" for host in HOSTS)
    if is_open_mpi():
        launcher = ["--host", hosts, "--prtemca", "plm_ssh_agent", shell, "--bind-to", "none"]
    else:
        launcher = ["-hosts", hosts, "-launcher", "ssh", "-launcher-exec", shell]
    words = command(f"{line} --json", PROCESSES, launcher=launcher)
    return json.loads(
        output([shell, HOSTS[0], *words], UCX_TLS="tcp,self", OMPI_MCA_btl="tcp,self")
    )


def main():
    with checks() as check, ExitStack() as cleanup:
        connect(cleanup)
        run(f"generate x.npy --shape {listed(SHAPE)} -r {RANK} --noise 0.1 --collinearity 0.5")
        for method in "als", "auto":
            fit = f"fit x.npy -r {RANK} --method {method} --tol 0 --max-sweeps 30"
            run(f"{fit} -o reference.npz")
            before = bytes_on_cable()
            outcome = run_on_hosts(f"{fit} -o m.npz")
            sent, gap = bytes_on_cable() - before, distance("m.npz", "reference.npz")
            # Start-up alone sends far less, so the sweeps did not go through shared memory.
            least = outcome["sweeps"] * parcpd.plan(SHAPE, RANK, PROCESSES).bytes_sent / 2
            check(
                gap <= SAME_MODEL and sent >= least and outcome["processes"] == PROCESSES,
                f"{method}: distance {gap:.1e}; the second host sent {sent:,} bytes over the cable",
            )


if __name__ == "__main__":
    main()
