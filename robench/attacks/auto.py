"""`auto`: the cascade along each way to a gradient, and all of AutoAttack where none is trusted."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol, cast

import torch
from torch import Tensor, nn

from robench.attacks import autoattack, sparse
from robench.attacks.apgd import Annealed
from robench.attacks.base import Attack, OpenSweep, Plan, Stage
from robench.attacks.cascade import Cascade
from robench.attacks.cgba import Cgba
from robench.attacks.rays import Rays
from robench.attacks.square import SQUARES
from robench.attacks.stages import repeated
from robench.runtime.rows import Rows, count, take
from robench.threats.losses import cross_entropy
from robench.threats.norms import Norm

OPENING_STEPS = 5
FAR = 0.25  # past the boundary, as a share of the mean clean gap to the rivals
LABEL_ONLY = {"linf": ("rays", Rays), "l2": ("cgba", Cgba)}


class Way(Protocol):
    """The model's own gradient, or a route around it."""

    @property
    def has_gradient(self) -> bool: ...

    @property
    def trusted(self) -> bool:
        """Whether its gradient tells how the model really behaves."""

    @property
    def is_curved(self) -> bool:
        """Whether it tells that only roughly, across the whole ball."""

    @property
    def is_real(self) -> bool:
        """Whether its networks get the values that they get before the judge."""


class Ways(Protocol):
    @property
    def own(self) -> Way: ...

    @property
    def routes(self) -> Sequence[Way]:
        """The most promising first."""


class RoutedSweep(OpenSweep, Protocol):
    """What the sweep of an adaptive plan offers as well."""

    randomised: bool

    def ways(self, jobs: Rows) -> Iterator[tuple[Ways, Rows]]:
        """The jobs in groups, each with what the gradient test found at its radius."""

    def along(self, way: Any, jobs: Rows) -> AbstractContextManager[None]:
        """Meanwhile, runs and `logits` are those of this way."""

    def mark_untested(self, jobs: Rows) -> None: ...


def descent(norm: Norm, steps: int) -> Attack:
    if norm.sparse:
        return sparse.climber(norm, steps)
    return Annealed(norm=norm, steps=steps, first_step=1, random_start=False, loss=cross_entropy)


def plan(settings: dict[str, Any], norm: Norm, model: nn.Module) -> Plan:
    survivors: _Survivors
    if norm.sparse:
        own = sparse.plan(settings, norm, model)
        survivors, passes = _SparseSurvivors(norm, own.stages[0], own.stages[1:]), own.passes
    else:
        opening = repeated(descent(norm, OPENING_STEPS), "descent")
        survivors = _Survivors(norm, opening, autoattack.plan(settings, norm, model).stages)
        passes = 200
    return Plan((survivors.opening, Stage(survivors.run)), passes, requires_gradient=False)


@dataclass(frozen=True)
class _Survivors:
    """What becomes of the images that withstand the opening along the model's own gradient."""

    norm: Norm
    opening: Stage
    protocol: tuple[Stage, ...]  # with its full budget

    def run(self, open_sweep: OpenSweep, jobs: Rows) -> None:
        sweep = cast(RoutedSweep, open_sweep)
        for ways, some in sweep.ways(jobs):
            routes = [route for route in ways.routes if route.has_gradient]
            for route in routes:
                _run_along(sweep, route, [self.opening], some)
            if not count(some := take(some, sweep.standing(some))):
                continue
            misled = take(some, self._pursue(sweep, ways.own, routes, some))
            if not any(way.trusted for way in (ways.own, *routes)):
                self._in_full(sweep, [*ways.routes[:1], ways.own], some)
            elif count(misled):
                self._in_full(sweep, [ways.own], misled)
                if not ways.own.trusted:
                    sweep.mark_untested(take(misled, sweep.standing(misled)))

    def _pursue(self, sweep: RoutedSweep, own: Way, routes: list[Way], jobs: Rows) -> Tensor:
        """All ways get the short rounds, and the rest go to the route that came closest.

        Returns the jobs on which that route is far past the boundary, and the model is not.
        """
        trusted = [route for route in routes if route.trusted]
        real = [route for route in trusted if route.is_real]
        cascades, nobody = {}, torch.zeros(count(jobs), dtype=torch.bool)
        for way in [*routes, own] if own.trusted or (own.has_gradient and not real) else routes:
            with sweep.along(way, jobs):
                cascades[way] = Cascade(self.norm, sweep, jobs, sweep.randomised)
                cascades[way].short_rounds()
                if not (trusted or own.trusted):
                    cascades[way].averaged_rounds(~nobody)
        leaders, misled = real or trusted[:1], nobody
        gaps = [cascades[route].gap.amin(1) for route in leaders]
        for place, route in enumerate(leaders):
            cascade, closest = cascades[route], torch.stack(gaps).argmin(0) == place
            with sweep.along(route, jobs):
                cascade.long_rounds(closest, route.is_curved and route.is_real)
                cascade.queries(closest & route.is_real, on_a_route=True)
            misled = misled | (closest & (cascade.gap.amin(1) < -FAR * cascade.clean.mean(1)))
        # A route that skips operators speaks for another network, so its breaks may not carry over.
        own_turn = nobody if real else nobody | own.trusted | (gaps[0] < 0 if gaps else False)
        if own_turn.any():
            cascade = cascades.get(own) or Cascade(self.norm, sweep, jobs, sweep.randomised)
            cascade.long_rounds(own_turn, own.is_curved)
            cascade.queries(own_turn)
        return misled & sweep.standing(jobs)

    def _in_full(self, sweep: RoutedSweep, ways: list[Way], jobs: Rows) -> None:
        """The last of the `ways` is the model's own."""
        for way in ways:
            _run_along(sweep, way, self.protocol if way.has_gradient else (), jobs)
        # Scores that are flat or misleading also stop Square, so labels get their turn.
        queries = self._queries(sweep, with_scores=not ways[-1].has_gradient)
        _run_along(sweep, ways[0], queries, jobs)

    def _queries(self, sweep: RoutedSweep, with_scores: bool) -> list[Stage]:
        """`with_scores` where the protocol, which has Square, could not run."""
        square = SQUARES[self.norm.name](norm=self.norm, steps=autoattack.QUERIES)
        if sweep.targets is not None or sweep.randomised:
            return [repeated(square, "square", restarts=2)] * with_scores
        name, kind = LABEL_ONLY[self.norm.name]
        by_labels = repeated(kind(norm=self.norm, steps=autoattack.QUERIES), name)
        return [repeated(square, "square")] * with_scores + [by_labels]


class _SparseSurvivors(_Survivors):
    """Here `protocol` is the sparse cascade."""

    def _pursue(self, sweep: RoutedSweep, own: Way, routes: list[Way], jobs: Rows) -> Tensor:
        for way in (*routes, own):
            if way.trusted:
                _run_along(sweep, way, self.protocol, jobs)
        return torch.zeros(count(jobs), dtype=torch.bool)

    def _queries(self, sweep: RoutedSweep, with_scores: bool) -> list[Stage]:
        search = sparse.PixelSearch(norm=self.norm, steps=autoattack.QUERIES)
        return [repeated(search, "pixel-search", restarts=2)]


def _run_along(sweep: RoutedSweep, way: Way, stages: Sequence[Stage], jobs: Rows) -> None:
    for stage in stages:
        if count(jobs := take(jobs, sweep.standing(jobs))):
            with sweep.along(way, jobs):
                stage.run(sweep, jobs)
