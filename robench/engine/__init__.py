"""The loop, the sweep over radii, the judge and the grid of verdicts."""
