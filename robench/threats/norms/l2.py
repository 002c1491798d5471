"""The change may have a Euclidean length of eps."""

import torch
from torch import Tensor

from robench.runtime import noise
from robench.runtime.rows import choose, per_row
from robench.spec.radii import GREY_LEVELS
from robench.threats.norms.base import Norm, add_levels, total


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
        return add_levels(clean, (levels * per_row(low, levels)).round())


NORM = L2()
