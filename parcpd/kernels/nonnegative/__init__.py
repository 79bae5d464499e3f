"""Non-negative least squares for many rows at once."""

NEGLIGIBLE_PIVOT = 1e-14  # of the trace; along such a direction the data determine nothing
