"""The changes of all values may add up to eps."""

import torch
from torch import Tensor

from robench.runtime import noise
from robench.runtime.rows import per_row
from robench.spec.radii import GREY_LEVELS
from robench.threats.norms.base import add_levels, peak, total
from robench.threats.norms.sparse import SparseNorm, leading, room_toward

BISECTIONS, SECANTS = 10, 3
STEP_SHARE = 0.01  # of the values, over which a step is spread


class L1(SparseNorm):
    name = "l1"
    stride = 10.0

    def size(self, delta: Tensor) -> Tensor:
        return total(delta.abs())

    def dual(self, gradient: Tensor) -> Tensor:
        return peak(gradient)

    def steepness(self, gradient: Tensor, point: Tensor) -> Tensor:
        return peak(gradient * room_toward(gradient, point).sign_())

    def ascent(self, gradient: Tensor) -> Tensor:
        # The steepest value alone would soon be stuck at the end of the pixel range.
        steep = gradient.abs()
        least = steep.flatten(1).topk(int(STEP_SHARE * steep.shape[1:].numel()) + 1).values[:, -1]
        return self.unit(gradient.sign() * (steep >= per_row(least, steep)))

    def fitted(self, wanted: Tensor, room: Tensor, eps: Tensor) -> Tensor:
        """Every value gives up the same amount: the least that brings their sum down to eps."""
        wanted, room, zero = wanted.flatten(1), room.flatten(1), wanted.new_zeros(())

        def kept(cut: Tensor) -> Tensor:
            return (wanted - cut[:, None]).clamp_(zero, room)

        # Each end of the bracket is a cut, and the sum that it leaves.
        low = torch.stack([torch.zeros_like(eps), total(wanted.minimum(room))])
        high = torch.stack([wanted.amax(1), torch.zeros_like(eps)])
        for turn in range(BISECTIONS + SECANTS):
            cut = low[0].lerp(high[0], 0.5 if turn < BISECTIONS else _share(low[1], high[1], eps))
            tried = torch.stack([cut, total(kept(cut))])
            over = tried[1] > eps
            low, high = torch.where(over, tried, low), torch.where(over, high, tried)
        moves = kept(low[0]).lerp_(kept(high[0]), _share(low[1], high[1], eps)[:, None])
        # Leaves room for the rounding of each value when it is added to the clean image.
        spare = eps - total(moves.sign()) * torch.finfo(eps.dtype).eps / 4
        return moves.mul_((spare / total(moves)).nan_to_num_(0).clamp_(0, 1)[:, None])

    def cheapest(self, weight: Tensor, room: Tensor, rise: Tensor) -> Tensor:
        weight, order = weight.flatten(1).sort(dim=1, descending=True)
        room = room.flatten(1).gather(1, order)
        left = rise[:, None] - ((weight * room).cumsum(1) - weight * room)
        moves = (left / weight).nan_to_num(0, 0, 0).clamp_min(0).minimum(room)
        return torch.empty_like(moves).scatter_(1, order, moves)

    def draw(self, keys: Tensor, like: Tensor) -> Tensor:
        direction = self.ascent(noise.normal(keys, *like.shape[1:]).to(like.dtype))
        return direction * per_row(noise.uniform(noise.derive(keys, "length")), direction)

    def to_grey_levels(self, point: Tensor, clean: Tensor, eps: Tensor) -> Tensor:
        # Rounds down, and spends the levels that this frees on the values that lost most.
        levels = (point - clean) * GREY_LEVELS
        whole = (levels.abs() + 1e-3).floor()
        lost = levels.abs() - whole
        spare = (eps * GREY_LEVELS + 1e-4).floor() - total(whole)
        # With many values, float32 may put their sum past a ball that they fill exactly.
        spare = spare - (total(whole.sign()) * torch.finfo(eps.dtype).eps > 2e-6 * eps).to(eps)
        raised = leading(lost, spare) * (lost > 1e-3)
        return add_levels(clean, levels.sign() * (whole + raised))


def _share(above: Tensor, below: Tensor, eps: Tensor) -> Tensor:
    return ((above - eps) / (above - below)).nan_to_num_(0).clamp_(0, 1)


NORM = L1()
