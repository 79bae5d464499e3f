"""The distributed dense tensor, and what solvers may ask of it."""
