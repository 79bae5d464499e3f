"""The CP model, its axes and its files."""
