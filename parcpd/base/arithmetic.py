"""Whole-number arithmetic that Python lacks."""


def ceil_div(numerator: int, denominator: int) -> int:
    """The quotient rounded up. Unlike math.ceil, it is exact at any size."""
    return -(-numerator // denominator)
