"""`auto`: the cascade along each way to a gradient, and all of AutoAttack where none is trusted."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch
from torch import nn

from robench.attacks import autoattack
from robench.attacks.apgd import Annealed
from robench.attacks.base import Attack, OpenSweep, Plan, Stage
from robench.attacks.cascade import Cascade
from robench.attacks.square import SQUARES
from robench.attacks.stages import repeated
from robench.runtime.rows import Rows, count, take
from robench.threats.losses import cross_entropy
from robench.threats.norms import Norm

OPENING_STEPS = 5


class Way(Protocol):
    """The model's own gradient, or a route around it."""

    @property
    def has_gradient(self) -> bool: ...

    @property
    def trusted(self) -> bool:
        """Whether its gradient tells how the model really behaves."""

    @property
    def is_real(self) -> bool:
        """Whether its networks get the values that they get before the judge."""


class Ways(Protocol):
    @property
    def own(self) -> Way: ...

    @property
    def routes(self) -> Sequence[Way]:
        """The most promising first."""


@runtime_checkable
class RoutedSweep(OpenSweep, Protocol):
    def ways(self, jobs: Rows) -> Iterator[tuple[Ways, Rows]]:
        """The jobs in groups, each with what the gradient test found at its radius."""

    def along(self, way: Any, jobs: Rows) -> AbstractContextManager[None]:
        """Meanwhile, runs and `logits` are those of this way."""


class Fallback(NamedTuple):
    """At least what AutoAttack would spend."""

    with_gradient: tuple[Stage, ...]
    without: tuple[Stage, ...]


def descent(norm: Norm, steps: int) -> Attack:
    return Annealed(norm=norm, steps=steps, first_step=1, random_start=False, loss=cross_entropy)


def plan(settings: dict[str, Any], norm: Norm, model: nn.Module) -> Plan:
    opening = repeated(descent(norm, OPENING_STEPS), "descent")
    square = SQUARES[norm.name](norm=norm, steps=autoattack.QUERIES)
    protocol = Fallback(
        autoattack.plan(settings, norm, model).stages, (repeated(square, "square", restarts=2),)
    )
    stages = (opening, Stage(partial(_survivors, norm, opening, protocol)))
    return Plan(stages, passes=200, requires_gradient=False)


def _survivors(
    norm: Norm, opening: Stage, protocol: Fallback, sweep: OpenSweep, jobs: Rows
) -> None:
    if not isinstance(sweep, RoutedSweep):
        Cascade(norm, sweep, jobs).run()
        return
    for ways, some in sweep.ways(jobs):
        routes = [route for route in ways.routes if route.has_gradient]
        for route in routes:
            with sweep.along(route, some):
                opening.run(sweep, some)
        if not count(some := take(some, sweep.standing(some))):
            continue
        if any(route.trusted for route in routes):
            _contest(norm, sweep, ways.own, routes, some)
            continue
        for way in [*routes, ways.own] if ways.own.has_gradient else routes:
            with sweep.along(way, some):
                cascade = Cascade(norm, sweep, some)
                cascade.run() if ways.own.trusted and way is ways.own else cascade.short_rounds()
        if not ways.own.trusted:
            _in_full(protocol, sweep, [*ways.routes[:1], ways.own], some)


def _contest(norm: Norm, sweep: RoutedSweep, own: Way, routes: list[Way], jobs: Rows) -> None:
    """All get the short rounds. The rest of an image's go to the route that came closest."""
    cascades = {}
    leaders = [route for route in routes if route.trusted and route.is_real]
    for way in [*routes, own] if own.trusted or (own.has_gradient and not leaders) else routes:
        with sweep.along(way, jobs):
            cascades[way] = Cascade(norm, sweep, jobs)
            cascades[way].short_rounds()
    leaders = leaders or routes[:1]
    closest = torch.stack([cascades[route].gap.amin(1) for route in leaders]).argmin(0)
    for place, route in enumerate(leaders):
        with sweep.along(route, jobs):
            cascades[route].long_rounds(closest == place)
            if route.is_real:
                cascades[route].queries(closest == place, on_a_route=True)
    if not leaders[0].is_real:
        # It speaks for another network. Where that fell and the model did not, it says nothing.
        unconfirmed = (cascades[leaders[0]].gap.amin(1) < 0) | own.trusted
        cascade = cascades.get(own) or Cascade(norm, sweep, jobs)
        cascade.long_rounds(unconfirmed)
        cascade.queries(unconfirmed)


def _in_full(protocol: Fallback, sweep: RoutedSweep, ways: list[Way], jobs: Rows) -> None:
    for way in ways:
        for stage in protocol.with_gradient if way.has_gradient else protocol.without:
            if count(jobs := take(jobs, sweep.standing(jobs))):
                with sweep.along(way, jobs):
                    stage.run(sweep, jobs)
