"""What the benchmarks share: timers, and the notation for their cases."""

import time


def seconds_of(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def best_seconds(work, repeats=3):
    return min(seconds_of(work) for _ in range(repeats))


def parse_case(case):
    """From 400x400x400:32 to a shape, a rank and any further fields."""
    shape, rank, *rest = case.split(":")
    return tuple(map(int, shape.split("x"))), int(rank), *rest
