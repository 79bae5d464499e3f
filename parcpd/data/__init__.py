"""The distributed tensor and its missing entries."""
