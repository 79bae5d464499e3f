"""The sweep, what varies within it, and the driver that repeats it."""
