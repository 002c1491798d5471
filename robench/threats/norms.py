"""All that differs between threat models. Every method treats each image on its own."""

from abc import ABC, abstractmethod
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from robench.runtime import noise
from robench.runtime.rows import choose, per_row
from robench.spec.radii import GREY_LEVELS

Lengths = TypeVar("Lengths", Tensor, np.ndarray)


def within(distance: Lengths, eps: Lengths) -> Lengths:
    """Inside the ball, allowing for float32 rounding and nothing more."""
    return distance <= eps * (1 + 2e-6) + 5e-7


def as_float(pixels: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """A new tensor on the [0,1] scale, from 8-bit or float pixels."""
    return pixels.contiguous().to(dtype) / (GREY_LEVELS if pixels.dtype == torch.uint8 else 1)


class Norm(ABC):
    name: str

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

    def unit(self, delta: Tensor) -> Tensor:
        """`delta` scaled to size one, however small it is. Zero stays zero."""
        delta = _divide(delta, LINF.size(delta))
        return _divide(delta, self.size(delta))


class Linf(Norm):
    name = "linf"

    def size(self, delta: Tensor) -> Tensor:
        return delta.abs().amax(tuple(range(1, delta.ndim)))

    def dual(self, gradient: Tensor) -> Tensor:
        return total(gradient.abs())

    def ascent(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def shrink(self, delta: Tensor, eps: Tensor) -> Tensor:
        radius = per_row(eps, delta)
        return delta.clamp(-radius, radius)

    def draw(self, keys: Tensor, like: Tensor) -> Tensor:
        return (2 * noise.uniform(keys, *like.shape[1:]) - 1).to(like.dtype)

    def to_grey_levels(self, point: Tensor, clean: Tensor, eps: Tensor) -> Tensor:
        levels = ((point - clean) * GREY_LEVELS).round()
        return _add_levels(clean, self.shrink(levels, (eps * GREY_LEVELS + 1e-4).floor()))


class L2(Norm):
    name = "l2"

    def size(self, delta: Tensor) -> Tensor:
        # sum() adds pairwise. vector_norm does not, and drifts by 1e-4 on an ImageNet image.
        return total(delta.square()).sqrt()

    def dual(self, gradient: Tensor) -> Tensor:
        return self.size(gradient)

    def ascent(self, gradient: Tensor) -> Tensor:
        return self.unit(gradient)

    def shrink(self, delta: Tensor, eps: Tensor) -> Tensor:
        # Leaves room for the rounding of each pixel when it is added to the clean image.
        eps = (eps - delta.shape[1:].numel() ** 0.5 * torch.finfo(delta.dtype).eps / 4).clamp_min(0)
        size = self.size(delta)
        return delta * per_row(torch.where(size > eps, eps / size, 1), delta)

    def draw(self, keys: Tensor, like: Tensor) -> Tensor:
        direction = self.unit(noise.normal(keys, *like.shape[1:]).to(like.dtype))
        return direction * per_row(noise.uniform(noise.derive(keys, "length")), direction)

    def to_grey_levels(self, point: Tensor, clean: Tensor, eps: Tensor) -> Tensor:
        # Rounding changes the length, so search for the largest scale that still fits.
        levels = (point - clean) * GREY_LEVELS
        low, high = torch.zeros_like(eps), torch.full_like(eps, 2.0)
        for _ in range(12):
            middle = (low + high) / 2
            fits = self.size((levels * per_row(middle, levels)).round()) <= eps * GREY_LEVELS
            low, high = choose(fits, middle, low), choose(fits, high, middle)
        return _add_levels(clean, (levels * per_row(low, levels)).round())


def total(values: Tensor) -> Tensor:
    return values.sum(tuple(range(1, values.ndim)))


def _divide(delta: Tensor, size: Tensor) -> Tensor:
    return delta / per_row(torch.where(size > 0, size, 1), delta)


def _add_levels(clean: Tensor, levels: Tensor) -> Tensor:
    return ((clean * GREY_LEVELS).round() + levels).clamp(0, GREY_LEVELS) / GREY_LEVELS


LINF, EUCLIDEAN = Linf(), L2()
NORMS: dict[str, Norm] = {norm.name: norm for norm in (LINF, EUCLIDEAN)}
