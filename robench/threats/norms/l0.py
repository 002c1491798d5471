"""Any eps pixels may change, in all their channels and by any amount."""

from torch import Tensor

from robench.runtime import noise
from robench.runtime.rows import per_row
from robench.spec.radii import GREY_LEVELS
from robench.threats.norms.base import ROUNDING, add_levels, peak, scaled_to_peak, total
from robench.threats.norms.sparse import SparseNorm, leading, room_toward


class L0(SparseNorm):
    name = "l0"
    stride = 10.0
    grain = 1.0

    def size(self, delta: Tensor) -> Tensor:
        return total((delta.abs().amax(1) > ROUNDING).to(delta.dtype))

    def dual(self, gradient: Tensor) -> Tensor:
        return peak(_by_pixel(gradient.abs()))

    def steepness(self, gradient: Tensor, point: Tensor) -> Tensor:
        return peak(_by_pixel(gradient.abs() * room_toward(gradient, point)))

    def ascent(self, gradient: Tensor) -> Tensor:
        # A step's length does not count in this norm, and the projection picks its pixels.
        return scaled_to_peak(gradient)

    def fitted(self, wanted: Tensor, room: Tensor, eps: Tensor) -> Tensor:
        """Keeps the pixels whose moves bring the image nearest to the one that is wanted."""
        moves = wanted.minimum(room)
        return moves * leading(_by_pixel(moves * (2 * wanted - moves)), eps.floor())

    def cheapest(self, weight: Tensor, room: Tensor, rise: Tensor) -> Tensor:
        gains = _by_pixel(weight * room)
        reached = gains.flatten(1).sort(dim=1, descending=True).values.cumsum(1)
        needed = (reached < rise[:, None]).sum(1) + (rise > 0)
        return room * weight.sign() * leading(gains, needed)

    def draw(self, keys: Tensor, like: Tensor) -> Tensor:
        draws = noise.uniform(keys, like.shape[1] + 1, *like.shape[2:]).to(like.dtype)
        return (2 * draws[:, 1:] - 1) * (draws[:, :1] == per_row(peak(draws[:, :1]), draws))

    def to_grey_levels(self, point: Tensor, clean: Tensor, eps: Tensor) -> Tensor:
        return add_levels(clean, ((point - clean) * GREY_LEVELS).round())


def _by_pixel(values: Tensor) -> Tensor:
    return values.sum(1, keepdim=True)


NORM = L0()
