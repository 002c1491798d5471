"""Tests gradients against what the model really does at the scale of eps.

For random moves u of that size, g·2u should equal L(x+u) - L(x-u). The measure is their cosine
over the moves, and its median over the images. Agreement between runs would prove nothing, as
useless gradients agree too.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from robench.engine.chunk import Chunk
from robench.engine.prepared import PreparedModel
from robench.runtime import noise
from robench.runtime.device import out_of_memory
from robench.runtime.generators import seeded
from robench.runtime.rows import Rows, batches, join
from robench.search.choice import PROBE
from robench.search.model import Search, gradients_fail
from robench.search.routes import Route, candidate_routes
from robench.spec.errors import first_line
from robench.threats.norms import EUCLIDEAN, Norm, total

BLOCK = 4  # moves are constant over such squares, or a network would hardly notice them
SCALES = (
    2**-8,
    2**-2,
)  # for each pixel: a grey level, up to where the image is lost
FINER, FINE = 8, 2**-10  # the finer scale: so many times smaller, and no larger than this
LARGE = 1 << 14  # values in an image
SMOOTH = 0.9  # from this cosine on, the model's own gradient holds
CURVED = 0.25  # and from this one, if curvature is the cause: then finer moves give
FINELY_SMOOTH = 0.8
ROUTE_HOLDS = 0.7  # a route smooths over real steps, so it cannot agree as well
SKIPPING_HOLDS = 0.5  # less so if it leaves them out; the judge then shows where that misleads
SAME = 0.999  # the cosine from which two gradients are one


class Effort(NamedTuple):
    images: int
    moves: int  # for each; more if there are fewer images
    surveyed: int


# For small images and for large ones.
QUICK = Effort(8, 3, 4), Effort(3, 3, 1)
THOROUGH = Effort(16, 8, 8), Effort(4, 4, 1)


@dataclass(frozen=True, eq=False)
class Way:
    """The model's own gradient, or a route around it, and how it did in the test."""

    search: Search
    cosine: float
    trusted: bool
    has_gradient: bool
    route: Route | None = None

    @property
    def is_curved(self) -> bool:
        return self.cosine < SMOOTH

    @property
    def is_real(self) -> bool:
        return self.route is None or self.route.is_real


@dataclass(frozen=True)
class Diagnosis:
    own: Way
    routes: tuple[Way, ...]
    finer_cosine: float  # of the model's own gradient
    sound: bool  # if so and it is not trusted, the model is only very curved at this scale
    images: int
    passes: int

    @property
    def trusted(self) -> bool:
        return any(way.trusted for way in (self.own, *self.routes))

    @property
    def is_plain(self) -> bool:
        return self.own.trusted and not self.routes


def scale_of(eps: float, norm: Norm, images: Tensor) -> float:
    """What each pixel moves by if all do. It is a power of two, so that near radii share a test."""
    return 2.0 ** round(math.log2(min(max(eps / norm.diameter(images), SCALES[0]), SCALES[1])))


def diagnose(
    prepared: PreparedModel, chunk: Chunk, scale: float, efforts: tuple[Effort, Effort]
) -> Diagnosis:
    effort = efforts[chunk.pixels[0].numel() > LARGE]
    return _Test(prepared, chunk.first(effort.images), scale, effort).diagnosis()


class _Test:
    def __init__(self, prepared: PreparedModel, chunk: Chunk, scale: float, effort: Effort) -> None:
        self.prepared, self.passes = prepared, 0
        self.images, self.labels = chunk.images(slice(None)), chunk.labels.to(prepared.device)
        self.surveyed = min(effort.surveyed, len(self.images), prepared.judge.sizes.most)
        moves = min(effort.moves * effort.images // len(self.images), 8)
        keys = [noise.derive(chunk.keys, f"move/{one}").to(prepared.device) for one in range(moves)]
        self.moves = [scale * _move(one, self.images, BLOCK) for one in keys]
        self.finer_moves = [min(scale / FINER, FINE) * _move(one, self.images, 1) for one in keys]
        self._changes: dict[tuple[str, bool], Tensor] = {}

    def diagnosis(self) -> Diagnosis:
        plain = self.prepared.plain
        answer = self._answer(plain)
        cosine = finer = self._cosine(answer, None)
        if cosine < SMOOTH and answer["steep"].any():
            finer = self._cosine(answer, None, finer=True)
        enough = ROUTE_HOLDS if self.prepared.has_surrogate else SMOOTH
        sound = (cosine >= enough or finer >= FINELY_SMOOTH) and not gradients_fail(answer)
        own = Way(plain, cosine, sound and cosine >= CURVED, bool(answer["steep"].any()))
        routes: list[Way] = []
        try:
            self._find_routes(answer, routes)
        except Exception as error:  # users' code may do anything; then the fallback is in full
            if out_of_memory(error):
                raise
            self.prepared.refused["routes"] = first_line(error)
        routes.sort(key=lambda way: (not way.trusted, not way.is_real, -way.cosine))
        routes = [way for way in routes if way.trusted or way.cosine >= routes[0].cosine - 0.2]
        return Diagnosis(own, tuple(routes), finer, sound, len(self.images), self.passes)

    def _find_routes(self, own: Rows, ways: list[Way]) -> None:
        offsets = self.moves[0][: self.surveyed], self.finer_moves[0][: self.surveyed]
        known = [("", own["gradient"])]
        self.passes += len(self.images) + 6 * self.surveyed
        parts = self.images.split(self.prepared.judge.sizes.most)
        for route in candidate_routes(self.prepared.model, parts, offsets, own["logits"]):
            faithful = route.is_real and not route.head
            search = self.prepared.fitted(Search(route, route.name, faithful=faithful))
            answer = self._answer(search)
            gradient, steep = answer["gradient"], bool(answer["steep"].any())
            if any(head == route.head and _same(gradient, one) for head, one in known):
                continue
            known.append((route.head, gradient))
            if steep or route.head:
                cosine = self._cosine(answer, route)
                enough = ROUTE_HOLDS if route.is_real else SKIPPING_HOLDS
                holds = cosine >= enough and not gradients_fail(answer)
                ways.append(Way(search, cosine, holds, steep, route))

    def _answer(self, search: Search) -> Rows:
        rows = {"point": self.images, "label": self.labels}
        self.passes += 2 * len(self.images)
        with seeded(0, self.images.device):
            return join([search.differentiate(PROBE, r) for r in batches(rows, search.sizes.most)])

    def _cosine(self, answer: Rows, route: Route | None, finer: bool = False) -> float:
        sides = [self._sides(move) for move in (self.finer_moves if finer else self.moves)]
        key = route.head if route else "", finer
        if key not in self._changes:
            real = route.unbridged if route else self.prepared.judge.forward
            search = self.prepared.fitted(Search(real, ""))
            changes = [self._loss(search, up) - self._loss(search, down) for up, down in sides]
            self._changes[key] = torch.stack(changes, 1).nan_to_num(0, 0, 0)
        gradient = EUCLIDEAN.unit(answer["gradient"])
        predicted = torch.stack([total(gradient * (up - down)) for up, down in sides], 1)
        cosines = total(EUCLIDEAN.unit(predicted) * EUCLIDEAN.unit(self._changes[key]))
        return float(cosines.cpu().quantile(0.5))

    def _sides(self, move: Tensor) -> tuple[Tensor, Tensor]:
        return (self.images + move).clamp(0, 1), (self.images - move).clamp(0, 1)

    def _loss(self, search: Search, points: Tensor) -> Tensor:
        """Under the same random draws each time, so that only the move shows."""
        self.passes += len(points)
        parts = batches({"point": points, "label": self.labels}, search.sizes.most)
        with seeded(0, points.device):
            return torch.cat([search.look(PROBE, part)["loss"] for part in parts])


def _move(keys: Tensor, like: Tensor, block: int) -> Tensor:
    """About one in size. Pixels differ in that, or 8-bit values would all meet a step at once."""
    channels, height, width = like.shape[1:]
    side = min(block, max(min(height, width) // 4, 1))
    coins = noise.signs(noise.uniform(keys, channels, -(-height // side), -(-width // side)))
    signs = coins.repeat_interleave(side, 2).repeat_interleave(side, 3)[..., :height, :width]
    return (signs * (0.5 + noise.uniform(noise.derive(keys, "size"), *like.shape[1:]))).to(like)


def _same(first: Tensor, second: Tensor) -> bool:
    distance = EUCLIDEAN.size(EUCLIDEAN.unit(first) - EUCLIDEAN.unit(second))
    return bool((distance.square() <= 2 * (1 - SAME)).all())
