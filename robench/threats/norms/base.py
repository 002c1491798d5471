"""What a norm must offer. Every method treats each image on its own."""

from abc import ABC, abstractmethod
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from robench.runtime.rows import per_row
from robench.spec.radii import GREY_LEVELS

Lengths = TypeVar("Lengths", Tensor, np.ndarray)
ROUNDING = 5e-7  # by which float32 may move a pixel that nobody has changed


def within(distance: Lengths, eps: Lengths) -> Lengths:
    """Inside the ball, allowing for float32 rounding and nothing more."""
    return distance <= eps * (1 + 2e-6) + ROUNDING


def as_float(pixels: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """A new tensor on the [0,1] scale, from 8-bit or float pixels."""
    values = pixels.to(dtype, copy=True, memory_format=torch.contiguous_format)
    return values.div_(GREY_LEVELS) if pixels.dtype == torch.uint8 else values


class Norm(ABC):
    name: str
    sparse = False  # whether its ball's corners change few values, so that dense steps are wasted
    grain = 0.0  # the least difference between two sizes
    stride = 1.0  # the Euclidean length of a first step that suits its projection

    @abstractmethod
    def size(self, delta: Tensor) -> Tensor: ...

    @abstractmethod
    def dual(self, gradient: Tensor) -> Tensor:
        """How much a linear function with this gradient can rise in the unit ball."""

    @abstractmethod
    def ascent(self, gradient: Tensor) -> Tensor:
        """The step of size one along which it rises most."""

    @abstractmethod
    def shrink(self, delta: Tensor, eps: Tensor) -> Tensor:
        """The nearest perturbation inside the ball."""

    @abstractmethod
    def draw(self, keys: Tensor, like: Tensor) -> Tensor:
        """A random perturbation inside the unit ball."""

    @abstractmethod
    def to_grey_levels(self, point: Tensor, clean: Tensor, eps: Tensor) -> Tensor:
        """A nearby 8-bit image inside the ball, for a clean image that is 8-bit itself."""

    def project(self, point: Tensor, clean: Tensor, eps: Tensor) -> Tensor:
        return self.shrink(point - clean, eps).add_(clean).clamp_(0, 1)

    def steepness(self, gradient: Tensor, point: Tensor) -> Tensor:
        """As `dual`, for moves from `point` that the pixel range may stop."""
        return self.dual(gradient)

    def diameter(self, images: Tensor) -> float:
        """The radius from which a ball holds every image of this shape."""
        return self.size(torch.ones(1, *images.shape[1:])).item()

    def unit(self, delta: Tensor) -> Tensor:
        """`delta` scaled to size one, however small it is. Zero stays zero."""
        delta = scaled_to_peak(delta)
        return _divide(delta, self.size(delta))


def peak(values: Tensor) -> Tensor:
    return values.abs().amax(tuple(range(1, values.ndim)))


def total(values: Tensor) -> Tensor:
    return values.sum(tuple(range(1, values.ndim)))


def scaled_to_peak(values: Tensor) -> Tensor:
    return _divide(values, peak(values))


def _divide(delta: Tensor, size: Tensor) -> Tensor:
    return delta / per_row(torch.where(size > 0, size, 1), delta)


def add_levels(clean: Tensor, levels: Tensor) -> Tensor:
    return ((clean * GREY_LEVELS).round() + levels).clamp(0, GREY_LEVELS) / GREY_LEVELS
