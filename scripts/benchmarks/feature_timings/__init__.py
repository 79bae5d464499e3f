"""Each module's `timings` yields a feature, its seconds, a reference and that one's seconds."""

from scripts.benchmarks.timing import seconds_of


def seconds(work):
    """The best of as many runs as fit in half a second: two at least, unless one takes five."""
    times = []
    while sum(times) < (5 if len(times) < 2 else 0.5) and len(times) < 50:
        times.append(seconds_of(work))
    return min(times)


def row(name, ours, peer, theirs):
    return name, seconds(ours), peer, seconds(theirs)
