"""A fit on two hosts, joined only by TCP, against the same fit on one process. Needs root."""

import json
from contextlib import ExitStack

import parcpd
from scripts.checks.checking import SAME_MODEL, checks, distance, listed, run
from scripts.checks.hosts import bytes_sent, connect, output_on

SHAPE, RANK, PROCESSES = (200, 200, 200), 16, 4


def main():
    with checks() as check, ExitStack() as cleanup:
        hosts = connect(cleanup, 2)
        run(f"generate x.npy --shape {listed(SHAPE)} -r {RANK} --noise 0.1 --collinearity 0.5")
        for method in "als", "auto":
            fit = f"fit x.npy -r {RANK} --method {method} --tol 0 --max-sweeps 30"
            run(f"{fit} -o reference.npz")
            before = bytes_sent(hosts[1])
            outcome = json.loads(output_on(hosts, PROCESSES // 2, f"{fit} -o m.npz --json"))
            sent, gap = bytes_sent(hosts[1]) - before, distance("m.npz", "reference.npz")
            # Start-up alone sends far less, so the sweeps did not go through shared memory.
            least = outcome["sweeps"] * parcpd.plan(SHAPE, RANK, PROCESSES).bytes_sent / 2
            check(
                gap <= SAME_MODEL and sent >= least and outcome["processes"] == PROCESSES,
                f"{method}: distance {gap:.1e}; the second host sent {sent:,} bytes over the cable",
            )


if __name__ == "__main__":
    main()
