"""Keyed random draws, under the name that users' own attacks import."""

from robench.runtime.noise import derive, normal, signs, skip, uniform

__all__ = ["derive", "normal", "signs", "skip", "uniform"]
