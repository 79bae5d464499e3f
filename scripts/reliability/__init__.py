"""How often fits and scans find the right answer, over many problems and seeds."""
