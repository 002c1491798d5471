"""A sweep in which an adaptive attack can search along routes around masked gradients."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robench.attacks.base import Plan
from robench.diagnostics.gradients import THOROUGH, Diagnosis, Way, diagnose, scale_of
from robench.engine.prepared import PreparedModel
from robench.engine.steps import Task
from robench.engine.sweep import Sweep
from robench.runtime.rows import Rows, batches, take
from robench.threats.norms import Norm

VIA = " via "  # between a stage and its route, in the records
WIDEST_STEP = 2**-3


class Diagnoses:
    """One for each scale, made when an image is first left standing there.

    They rest on the model's fixed sample, so no verdict depends on the chunk or the rank.
    """

    def __init__(self, prepared: PreparedModel, norm: Norm) -> None:
        self.prepared, self.norm = prepared, norm
        self.by_scale: dict[float, Diagnosis] = {}

    def at(self, eps: float) -> Diagnosis:
        return self._at_scale(scale_of(eps, self.norm, self.prepared.images))

    def _at_scale(self, scale: float) -> Diagnosis:
        if scale not in self.by_scale:
            found = diagnose(self.prepared, self.prepared.sample, scale, THOROUGH)
            if not (found.trusted or found.sound) and scale < WIDEST_STEP:
                # Few moves cross a step that is wider than they are, so try ones that span it.
                wider = self._at_scale(2 * scale)
                found = wider if wider.trusted and not wider.own.trusted else found
            self.by_scale[scale] = found
        return self.by_scale[scale]


def sweep_class(diagnoses: Diagnoses, plan: Plan) -> Callable[..., Sweep]:
    """What to build in place of `Sweep`, with the same arguments."""
    return partial(RoutedSweep, diagnoses) if plan.adaptive else Sweep


class RoutedSweep(Sweep):
    def __init__(self, diagnoses: Diagnoses, *args: Any, **kwargs: Any) -> None:
        self.diagnoses, self._via = diagnoses, ""
        self.randomised = diagnoses.prepared.judge.draws > 1
        self._route_logits: dict[Way, Tensor] = {}
        super().__init__(*args, **kwargs)

    def ways(self, jobs: Rows) -> Iterator[tuple[Diagnosis, Rows]]:
        groups: dict[int | None, tuple[Diagnosis, list[float]]] = {}
        for eps in jobs["eps"].unique().tolist():
            found = self.diagnoses.at(eps)
            groups.setdefault(None if found.is_plain else id(found), (found, []))[1].append(eps)
        for found, radii in groups.values():
            some = take(jobs, torch.from_numpy(np.isin(jobs["eps"].numpy(), radii)))
            if any(route.trusted for route in found.routes):
                # The model's own gradient could not test these, but the routes can.
                self.grid.flagged[some["image"].numpy()] = False
            yield found, some

    @contextmanager
    def along(self, way: Way, jobs: Rows) -> Iterator[None]:
        if way.route is None:
            yield
            return
        own = self.engine, self.logits
        draws = self.engine.search.draws
        search = self.diagnoses.prepared.fitted(replace(way.search, draws=draws))
        self.engine = replace(self.engine, search=search, exact=search, opener=None)
        self._via = VIA + way.route.name
        try:
            if not search.faithful:
                self.logits = self._clean_logits(way, jobs["image"])
            yield
        finally:
            (self.engine, self.logits), self._via = own, ""

    def mark_untested(self, jobs: Rows) -> None:
        self.grid.flagged[jobs["image"].numpy(), self.grid.column(jobs["eps"].numpy())] = True

    def execute(
        self, task: Task, jobs: Rows, stage: str, restart: int = 0
    ) -> tuple[Tensor, dict[int, Tensor]]:
        return super().execute(task, jobs, stage + self._via, restart)

    def _clean_logits(self, way: Way, image: Tensor) -> Tensor:
        known = self._route_logits.setdefault(way, torch.full_like(self.logits, torch.nan))
        image = image[known[image, 0].isnan()]
        for part in batches(image, self.engine.batch_size):
            pixels = self.chunk.images(part.to(self.device))
            known[part] = self.engine.search.logits(pixels, self.labels[part].to(self.device)).cpu()
        self.spend(image.numpy(), 1, 0)
        return known
