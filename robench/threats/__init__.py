"""Norms, goals and losses."""
