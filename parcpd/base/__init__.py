"""What every layer shares: types, errors, checks, atomic files, signals and geometry."""
