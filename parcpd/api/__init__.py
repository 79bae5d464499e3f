"""The public calls: they check their arguments and assemble the parts."""
