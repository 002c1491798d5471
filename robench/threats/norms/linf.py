"""Each pixel may change by eps."""

from torch import Tensor

from robench.runtime import noise
from robench.runtime.rows import per_row
from robench.spec.radii import GREY_LEVELS
from robench.threats.norms.base import Norm, add_levels, peak, total


class Linf(Norm):
    name = "linf"
    stride = 10.0

    def size(self, delta: Tensor) -> Tensor:
        return peak(delta)

    def dual(self, gradient: Tensor) -> Tensor:
        return total(gradient.abs())

    def ascent(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def shrink(self, delta: Tensor, eps: Tensor) -> Tensor:
        radius = per_row(eps, delta)
        return delta.minimum(radius).clamp_min_(-radius)

    def draw(self, keys: Tensor, like: Tensor) -> Tensor:
        return (2 * noise.uniform(keys, *like.shape[1:]) - 1).to(like.dtype)

    def to_grey_levels(self, point: Tensor, clean: Tensor, eps: Tensor) -> Tensor:
        levels = ((point - clean) * GREY_LEVELS).round()
        return add_levels(clean, self.shrink(levels, (eps * GREY_LEVELS + 1e-4).floor()))


NORM = Linf()
