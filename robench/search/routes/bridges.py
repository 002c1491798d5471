"""Ways over a stretch of operators whose gradient fails, from a sound tensor before it."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from robench.search.routes.stream import Site, tied

BINS = 16
MOST_LEVELS = 64  # values that one source value may be spread into, as in a thermometer code
NEAR = 0.25  # a stretch can be left out if it changes no more than this share of the variance


class Sample(NamedTuple):
    """A tensor of the stream, and how it moves when the image moves by eps."""

    site: Site
    value: Tensor
    move: Tensor


class Bridge(Protocol):
    @property
    def source(self) -> Site: ...

    @classmethod
    def fitted(cls, source: Sample, end: Sample) -> "tuple[Bridge, float]":
        """With the share of the end's move that it explains."""

    def slope(self, source: Tensor, end: Tensor) -> Tensor | float: ...

    def shadow(self, source: Tensor, end: Tensor) -> Tensor: ...


def spans(source: Tensor, end: Tensor) -> bool:
    if source.ndim != end.ndim or not source.numel() <= end.numel() <= MOST_LEVELS * source.numel():
        return False
    same_rows = source.shape[:1] == end.shape[:1]
    return same_rows and all(a in (1, b) for a, b in zip(source.shape, end.shape, strict=True))


def explained(predicted: Tensor, move: Tensor) -> float:
    """The squared cosine, or 0 if they point apart."""
    predicted, move = predicted.expand_as(move).double(), move.double()
    product = (predicted * move).sum().clamp_min(0)
    return float((product**2 / (predicted.square().sum() * move.square().sum())).nan_to_num(0))


@dataclass(frozen=True)
class Straight:
    """The real values forward, and one slope backward (Athalye et al., 2018)."""

    source: Site
    scale: float

    @classmethod
    def fitted(cls, source: Sample, end: Sample) -> tuple[Bridge, float]:
        start = source.move.expand_as(end.move)
        scale = float((start * end.move).sum() / start.square().sum())
        return cls(source.site, scale), explained(scale * start, end.move)

    def slope(self, source: Tensor, end: Tensor) -> Tensor | float:
        return self.scale

    def shadow(self, source: Tensor, end: Tensor) -> Tensor:
        return tied(end, source, self.scale)


@dataclass(frozen=True)
class Smoothed:
    """Backward, the slope that values of this size showed at the scale of eps.

    Values that come through unchanged are counted apart from the others. That makes a soft gate of
    a hard one, wherever its threshold lies.
    """

    source: Site
    edges: Tensor
    slopes: Tensor

    @classmethod
    def fitted(cls, source: Sample, end: Sample) -> tuple[Bridge, float]:
        ordered = source.value.flatten().sort().values
        edges = ordered[torch.arange(1, BINS, device=ordered.device) * len(ordered) // BINS]
        cells = _cells(source.value, end.value, edges).flatten().cpu()
        start, move = source.move.expand_as(end.move).flatten().cpu(), end.move.flatten().cpu()
        size = 2 * BINS * (end.value.numel() // source.value.numel())
        products, squares = (cells.bincount(start * one, size) for one in (move, start))
        # A tenth of a cell's worth of the mean slope keeps every way open.
        prior = 0.1 / size
        slopes = (products + prior * products.sum()) / (squares + prior * squares.sum())
        share = explained(slopes[cells] * start, move) - 2 * size / len(cells)
        return cls(source.site, edges, slopes.to(end.value)), share

    def slope(self, source: Tensor, end: Tensor) -> Tensor | float:
        return self.slopes[_cells(source.detach(), end, self.edges)]

    def shadow(self, source: Tensor, end: Tensor) -> Tensor:
        return tied(end, source, self.slope(source, end))


@dataclass(frozen=True)
class Skipped:
    """Leaves out, forward as well, a stretch that hands on nearly what it was given."""

    source: Site

    @classmethod
    def fitted(cls, source: Sample, end: Sample) -> tuple[Bridge, float]:
        change = float((end.value - source.value).square().mean() / source.value.var())
        near = source.value.shape == end.value.shape and 0 < change < NEAR
        return cls(source.site), 2 - change if near else 0  # ahead of any gradient

    def slope(self, source: Tensor, end: Tensor) -> Tensor | float:
        return 1.0

    def shadow(self, source: Tensor, end: Tensor) -> Tensor:
        return source.to(end.dtype).clone()


def _cells(source: Tensor, end: Tensor, edges: Tensor) -> Tensor:
    spread = [b // a for a, b in zip(source.shape, end.shape, strict=True)]
    level = torch.arange(end.numel() // source.numel(), device=end.device).view(spread)
    return 2 * (torch.bucketize(source.contiguous(), edges) + BINS * level) + (end == source)
