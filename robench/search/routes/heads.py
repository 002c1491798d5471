"""The logits as the networks give them, before whatever is done to them afterwards."""

from collections import Counter
from collections.abc import Mapping, Sequence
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
    model: ModelFn, names: Mapping[int, str], batches: Sequence[Tensor], classes: int
) -> Members | None:
    """None if the output is as good as the heads, or if they do not tell its class."""
    passes = [_LooseHeads(names, len(images), classes) for images in batches]
    for stream, images in zip(passes, batches, strict=True):
        stream.follow(model, images)
    heads = [head for head in passes[0].heads if all(head in one.heads for one in passes)]
    if not heads:
        return None
    predicted = torch.cat([one.output for one in passes]).argmax(1)

    def joined(tables: str, head: Head, interleaved: bool) -> Tensor:
        parts = [_by_copy(getattr(one, tables)[head], one.rows, interleaved) for one in passes]
        return torch.cat(parts, 1)

    def agreement(head: Head, interleaved: bool) -> float:
        own = joined("heads", head, interleaved).mean(0).argmax(1)
        return float((own == predicted).float().mean())

    order = max((False, True), key=lambda one: sum(agreement(head, one) for head in heads))
    shares = {head: agreement(head, order) for head in heads}
    scores, pulls = (
        torch.cat([joined(one, h, order) for h in heads]) for one in ("heads", "pulls")
    )
    mixed = torch.cat([one.mixed for one in passes])
    if max(shares.values()) < LEAST_AGREEMENT or _is_affine(mixed, scores, pulls):
        return None
    odd = frozenset(head for head in heads if shares[head] < max(shares.values()) - ODD_ONE_OUT)
    count = sum(len(joined("heads", head, order)) for head in heads if head not in odd)
    return Members(frozenset(layer for layer, _ in heads), odd, order, count)


class _LooseHeads(HeadStream):
    """Cuts each head loose, to follow the gradient from the output back to it."""

    def follow(self, model: ModelFn, images: Tensor) -> None:
        self._leaves: dict[Head, Tensor] = {}
        with seeded(0, images.device), torch.enable_grad():
            output = self.run(model, images)
            # Weights that sum to zero see only differences between classes.
            weights = torch.arange(output.shape[1], device=output.device).to(output.dtype).sin()
            mixed = (output * (weights - weights.mean())).sum(1)
            leaves = [self._leaves[head] for head in self.heads]
            pulls = [torch.zeros_like(leaf) for leaf in leaves]
            if leaves and mixed.requires_grad:
                pulls = list(torch.autograd.grad(mixed.sum(), leaves, materialize_grads=True))
        self.output, self.mixed = output.detach(), mixed.detach()
        self.pulls = dict(zip(self.heads, pulls, strict=True))

    def kept(self, head: Head, tensor: Tensor) -> Tensor:
        self._leaves[head] = torch.zeros_like(tensor, requires_grad=True)
        self.set_shadow(tensor, tied(tensor, self._leaves[head]))
        return tensor.clone()


def _is_affine(mixed: Tensor, scores: Tensor, pulls: Tensor) -> bool:
    """As after a temperature, a mean or a log-softmax: one slope serves all images."""
    terms = pulls[:, :1] * scores
    rest = mixed - terms.sum((0, 2))
    same_slope = (pulls - pulls[:, :1]).abs().max() <= 1e-3 * pulls.abs().max()
    return bool(same_slope & ((rest - rest[0]).abs().max() < 1e-2 * terms.abs().max()))


def _by_copy(scores: Tensor, rows: int, interleaved: bool) -> Tensor:
    if interleaved:
        return scores.unflatten(0, (rows, -1)).transpose(0, 1)
    return scores.unflatten(0, (-1, rows))
