"""Finds the stretches of a model whose gradient does not tell how their values really move.

Each tensor is tested from the nearest sound ones before it, at two scales. Honest curvature fades
at the finer one, while steps, gates and ripples do not.
"""

from collections import Counter
from collections.abc import Mapping

import torch
from torch import Tensor

from robench.runtime.device import ModelFn, out_of_memory
from robench.runtime.generators import seeded
from robench.search.routes.bridges import Bridge, Sample, explained, spans
from robench.search.routes.stream import LAYERS, Site, Stream, tied

LEAST_EXPLAINED = 0.12  # of a tensor's squared move at eps
MOST_UNEXPLAINED = 0.15  # at the finer scale
LEAST_GAIN = 0.02
RECENT_SOURCES = 6

Moves = dict[tuple[Site, int], Tensor]  # by site and visit


def real_moves(model: ModelFn, names: Mapping[int, str], images: Tensor, offset: Tensor) -> Moves:
    """How each tensor differs between the two sides of `images`, under the same random draws."""
    ahead, behind = _Values(names), _Values(names)
    for stream, side in ((ahead, images + offset), (behind, images - offset)):
        with seeded(0, images.device):
            stream.run(model, side.clamp(0, 1))
    return {
        key: value.sub_(behind.values[key])
        for key, value in ahead.values.items()
        if key in behind.values and behind.values[key].shape == value.shape
    }


class _Visits(Stream):
    def __init__(self, names: Mapping[int, str]) -> None:
        super().__init__(names)
        self._visits = Counter[Site]()

    def key(self, site: Site) -> tuple[Site, int]:
        self._visits[site] += 1
        return site, self._visits[site]


class _Values(_Visits):
    def __init__(self, names: Mapping[int, str]) -> None:
        super().__init__(names)
        self.values: Moves = {}

    def meet(self, site: Site, tensor: Tensor) -> None:
        self.values[self.key(site)] = tensor.clone()


class Survey(_Visits):
    """One pass, which leaves the `bridges` of one kind that do better than the gradient."""

    def __init__(
        self, names: Mapping[int, str], moves: tuple[Moves, Moves], kind: type[Bridge]
    ) -> None:
        super().__init__(names)
        self.moves, self.kind = moves, kind
        self.bridges: dict[Site, Bridge] = {}
        self.met_unsound = False
        self._sources: list[tuple[Sample, Tensor]] = []  # each with its shadow
        self._from_layers: dict[int, Tensor] = {}

    def run(self, model: ModelFn, images: Tensor) -> Tensor:
        # A sound tensor's shadow moves as it really does when these grow, one for each scale.
        self._shares = [images.new_zeros((), requires_grad=True) for _ in self.moves]
        with seeded(0, images.device):
            return super().run(model, images)

    def made(self, tensor: Tensor, operator: str, operands: list[Tensor]) -> None:
        self._from_layers.pop(id(tensor), None)
        if operator in LAYERS:
            self._from_layers[id(tensor)] = tensor

    def meet(self, site: Site, tensor: Tensor) -> None:
        key = self.key(site)
        moves = [one[key] for one in self.moves if key in one and one[key].shape == tensor.shape]
        if len(moves) < len(self.moves) or not (moves[0].any() and moves[0].isfinite().all()):
            return
        here = Sample(site, tensor.clone(), moves[0])
        given = site.operator == "input" or id(tensor) in self._from_layers
        tangents = moves if given else self._tangents(self.shadow(tensor), moves)
        share = 1.0 if given else explained(tangents[0], moves[0])
        if given or (share >= LEAST_EXPLAINED and _agree(tangents[1], moves[1])):
            line = sum(part * move for part, move in zip(self._shares, moves, strict=True))
            self.set_shadow(tensor, tied(tensor, line))  # type: ignore[arg-type]
            self._sources.append((here, self.shadow(tensor).clone()))
        else:
            self.met_unsound = True
            self._bridge(tensor, here, share + LEAST_GAIN)

    def _bridge(self, tensor: Tensor, end: Sample, to_beat: float) -> None:
        sources = [one for one in self._sources if spans(one[0].value, tensor)]
        for source, shadow in (*sources[: -RECENT_SOURCES - 1 : -1], *sources[:1]):
            bridge, share = self.kind.fitted(source, end)
            if share > to_beat:
                to_beat, self.bridges[end.site] = share + LEAST_GAIN, bridge
                self.set_shadow(tensor, tied(tensor, shadow, bridge.slope(shadow, tensor)))

    def _tangents(self, shadow: Tensor, moves: list[Tensor]) -> list[Tensor]:
        """The moves that the gradient predicts: a backward pass of the backward pass."""
        tangents = [torch.zeros_like(shadow) for _ in moves]
        if not shadow.requires_grad:
            return tangents
        seed = torch.zeros_like(shadow, requires_grad=True)
        try:
            pulls = torch.autograd.grad((shadow * seed).sum(), self._shares, create_graph=True)
            return [
                torch.autograd.grad(pull, seed, retain_graph=True, materialize_grads=True)[0]
                if pull.requires_grad
                else zero
                for pull, zero in zip(pulls, tangents, strict=True)
            ]
        except RuntimeError as error:  # no second derivative: the whole route's test must tell
            if out_of_memory(error):
                raise
        return moves


def _agree(tangent: Tensor, move: Tensor) -> bool:
    return bool((tangent - move).square().sum() <= MOST_UNEXPLAINED * move.square().sum())
