"""The logits as the networks give them, before whatever is done to them afterwards."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from robench.runtime.device import ModelFn
from robench.runtime.generators import seeded
from robench.search.routes.stream import LAYERS, Stream, tied

LEAST_AGREEMENT = 0.7  # of the heads' classes with the model's
ODD_ONE_OUT = 0.35  # a head that agrees this much less than the best one is no member

Head = tuple[str, int]  # a weighted layer, and which call of it


class HeadStream(Stream):
    """Keeps the first table of class scores after each weighted layer, unless another takes it."""

    def __init__(self, names: Mapping[int, str], rows: int, classes: int) -> None:
        super().__init__(names)
        self.rows, self.classes = rows, classes
        self.heads: dict[Head, Tensor] = {}
        self._calls = Counter[str]()
        self._last: tuple[Head, Tensor] | None = None
        self._due = False

    def made(self, tensor: Tensor, operator: str, operands: list[Tensor]) -> None:
        if operator in LAYERS:
            self._due = True
            if self._last and self._last[1] is operands[0] and tensor.shape == operands[0].shape:
                self.heads.pop(self._last[0], None)
        fits = tensor.shape[1:] == (self.classes,) and len(tensor) % self.rows == 0
        if self._due and fits and tensor.is_floating_point():
            self._calls[self.layer] += 1
            self._due, self._last = False, ((self.layer, self._calls[self.layer]), tensor)
            self.heads[self._last[0]] = self.kept(self._last[0], tensor)

    def kept(self, head: Head, tensor: Tensor) -> Tensor:
        return self.shadow(tensor).clone()


@dataclass(frozen=True)
class Members:
    """Which heads speak for the model, and how a head that scores many copies orders its rows."""

    layers: frozenset[str]
    left_out: frozenset[Head]
    interleaved: bool
    count: int

    def of(self, stream: HeadStream) -> list[Tensor]:
        """Each by copy, image and class."""
        kept = (scores for head, scores in stream.heads.items() if head not in self.left_out)
        return [_by_copy(scores, stream.rows, self.interleaved) for scores in kept]


def members_of(
    model: ModelFn, names: Mapping[int, str], images: Tensor, classes: int
) -> Members | None:
    """None if the output is as good as the heads, or if they do not tell its class."""
    stream = _LooseHeads(names, len(images), classes)
    with seeded(0, images.device), torch.enable_grad():
        output = stream.run(model, images)
        if not stream.heads:
            return None

        def agreement(scores: Tensor, interleaved: bool) -> float:
            predicted = _by_copy(scores, len(images), interleaved).mean(0).argmax(1)
            return float((predicted == output.argmax(1)).float().mean())

        heads = stream.heads
        order = max((False, True), key=lambda one: sum(agreement(z, one) for z in heads.values()))
        shares = {head: agreement(scores, order) for head, scores in heads.items()}
        if max(shares.values()) < LEAST_AGREEMENT or _is_affine(output, stream, order):
            return None
    odd = frozenset(head for head in heads if shares[head] < max(shares.values()) - ODD_ONE_OUT)
    count = sum(len(scores) for head, scores in heads.items() if head not in odd) // len(images)
    return Members(frozenset(layer for layer, _ in heads), odd, order, count)


class _LooseHeads(HeadStream):
    """Cuts each head loose, to follow the gradient from the output back to it."""

    def __init__(self, names: Mapping[int, str], rows: int, classes: int) -> None:
        super().__init__(names, rows, classes)
        self.leaves: dict[Head, Tensor] = {}

    def kept(self, head: Head, tensor: Tensor) -> Tensor:
        self.leaves[head] = torch.zeros_like(tensor, requires_grad=True)
        self.set_shadow(tensor, tied(tensor, self.leaves[head]))
        return tensor.clone()


def _is_affine(output: Tensor, stream: _LooseHeads, interleaved: bool) -> bool:
    """As after a temperature, a mean or a log-softmax: then differences between classes are."""
    if not output.requires_grad:
        return False
    weights = torch.arange(output.shape[1], device=output.device).to(output.dtype).sin()
    weights = weights - weights.mean()
    mixed = (output * weights).sum(1)
    leaves = [stream.leaves[head] for head in stream.heads]
    pulls = torch.autograd.grad(mixed.sum(), leaves, materialize_grads=True)
    rest, size = mixed.detach(), torch.zeros_like(mixed)
    for pull, scores in zip(pulls, stream.heads.values(), strict=True):
        terms = _by_copy(pull[:1] * scores, len(output), interleaved)
        rest, size = rest - terms.sum((0, 2)), size + terms.square().sum((0, 2))
        if (pull - pull[:1]).abs().max() > 1e-3 * pull.abs().max():
            return False
    return bool((rest - rest[0]).abs().max() < 1e-2 * size.max().sqrt())


def _by_copy(scores: Tensor, rows: int, interleaved: bool) -> Tensor:
    if interleaved:
        return scores.unflatten(0, (rows, -1)).transpose(0, 1)
    return scores.unflatten(0, (-1, rows))
