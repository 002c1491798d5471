"""What could make a result false: the preflight, the quick checks and the checklist."""
