"""What norms share whose best moves take a few values to the end of the pixel range."""

from abc import abstractmethod

import torch
from torch import Tensor

from robench.threats.norms.base import Norm


class SparseNorm(Norm):
    """Clipping after the ball would waste most of it, so both are met at once.

    Its own methods deal in the moves' lengths, value by value, and in the `room` for each.
    """

    sparse = True

    @abstractmethod
    def fitted(self, wanted: Tensor, room: Tensor, eps: Tensor) -> Tensor:
        """The moves inside the ball that are nearest to the `wanted` ones."""

    @abstractmethod
    def cheapest(self, weight: Tensor, room: Tensor, rise: Tensor) -> Tensor:
        """The smallest moves whose sum by `weight` is `rise`, or as near to it as can be."""

    def shrink(self, delta: Tensor, eps: Tensor) -> Tensor:
        return self.fitted(delta.abs(), delta.abs(), eps).view_as(delta).copysign(delta)

    def project(self, point: Tensor, clean: Tensor, eps: Tensor) -> Tensor:
        delta = point - clean
        moves = self.fitted(delta.abs(), room_toward(delta, clean), eps).view_as(delta)
        return clean.addcmul(moves, delta.sign_()).clamp_(0, 1)


def room_toward(direction: Tensor, point: Tensor) -> Tensor:
    """How far each value can move that way inside [0,1]."""
    return (direction.sign().clamp_min_(0) - point).abs_()


def leading(scores: Tensor, number: Tensor) -> Tensor:
    """Ones at each row's `number` highest scores, and zeros elsewhere."""
    order = scores.flatten(1).argsort(dim=1, descending=True, stable=True)
    first = torch.arange(order.shape[1], device=order.device) < number[:, None]
    return scores.new_empty(order.shape).scatter_(1, order, first.to(scores.dtype)).view_as(scores)
