"""Hosts that are network namespaces on a virtual switch, with no other route. Needs root."""

import json
import os
from pathlib import Path

from scripts.checks.checking import PARCPD, command, is_open_mpi, output

PREFIX = f"parcpd-{os.getpid()}-"
# Stands in for ssh. Each host has its own name, or MPI would take them for one.
REMOTE_SHELL = f"""#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1
shift
exec ip netns exec {PREFIX}$host unshare --uts sh -c "hostname $host; $*"
"""


def ip(line):
    return output(["ip", *line.split()])


def connect(cleanup, count, rate=None):
    """Their addresses. Each sends at `rate`, such as "1gbit", if that is given."""
    hosts, switch = [f"10.77.0.{number + 1}" for number in range(count)], f"{PREFIX}switch"
    for name in switch, *(PREFIX + host for host in hosts):
        ip(f"netns add {name}")
        cleanup.callback(ip, f"netns delete {name}")
    ip(f"-n {switch} link add switch up type bridge")
    for number, host in enumerate(hosts):
        name = PREFIX + host
        ip(f"-n {name} link add cable type veth peer name port{number} netns {switch}")
        ip(f"-n {switch} link set port{number} master switch up")
        ip(f"-n {name} address add {host}/24 dev cable")
        ip(f"-n {name} link set cable up")
        ip(f"-n {name} link set lo up")
        if rate:
            ip(f"netns exec {name} tc qdisc add dev cable root tbf rate {rate} burst 32k limit 8m")
    return hosts


def bytes_sent(host):
    (link,) = json.loads(ip(f"-n {PREFIX}{host} -json -statistics link show cable"))
    return link["stats64"]["tx"]["bytes"]


def output_on(hosts, each, line, program=PARCPD):
    shell = Path("remote-shell").resolve()
    shell.write_text(REMOTE_SHELL)
    shell.chmod(0o755)
    places = ",".join(f"{host}:{each}" for host in hosts)
    if is_open_mpi():
        launcher = ["--host", places, "--prtemca", "plm_ssh_agent", shell, "--bind-to", "none"]
    else:
        launcher = ["-hosts", places, "-launcher", "ssh", "-launcher-exec", shell]
    words = command(line, each * len(hosts), program, launcher)
    tcp = {"UCX_TLS": "tcp,self", "OMPI_MCA_btl": "tcp,self", "OMPI_MCA_mpi_yield_when_idle": "1"}
    return output([shell, hosts[0], *words], **tcp)
