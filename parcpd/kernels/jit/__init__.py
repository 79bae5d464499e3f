"""Writing vector loops in Python, and compiling them for this CPU."""
