"""DDN (Rony et al., 2019): the gradient sets the direction, and each verdict the length."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from robench.attacks.apgd import cosine
from robench.attacks.base import Plan, Seen
from robench.attacks.minimal import TINY, Minimal, rise_needed, to_the_nearest_class
from robench.runtime.rows import Rows, choose, per_row
from robench.threats.norms import Norm

LAST_CHANGE = 0.002


@dataclass(frozen=True, kw_only=True)
class Ddn(Minimal):
    """The linear estimate leads the length to the boundary, which saves most of the steps."""

    gamma: float = 0.05

    def init(self, rows: Rows) -> Rows:
        return super().init(rows) | {"radius": torch.zeros_like(rows["eps"])}

    def step(self, rows: Rows, seen: Seen) -> Rows:
        point, clean, age, norm = rows["point"], rows["clean"], rows["age"], self.norm
        delta = point - clean
        state = self.remember(rows, seen.adversarial, norm.size(delta))
        change = cosine(self.gamma, LAST_CHANGE, age, self.steps).to(point.dtype)
        estimate = rows["radius"] + rise_needed(seen) / norm.dual(seen.gradient).clamp_min(TINY)
        grown = rows["radius"] * (1 + change)
        grown = choose(state["best_size"].isfinite(), grown, estimate.maximum(grown))
        shrunk = (rows["radius"] * (1 - change)).minimum(estimate)
        radius = choose(seen.adversarial, shrunk.maximum(rows["radius"] / 2), grown)
        radius = radius.clamp_max(2 * delta.shape[1:].numel() ** 0.5)
        length = radius * cosine(1, 0.01, age, self.steps).to(point.dtype)
        direction = norm.unit(delta.addcmul_(norm.unit(seen.gradient), per_row(length, delta)))
        point = clean.addcmul(direction, per_row(radius, delta)).clamp_(0, 1)
        return self.ending(state | {"radius": radius}, point, age + 1)


def plan(settings: dict[str, Any], norm: Norm, model: nn.Module) -> Plan:
    attack = Ddn(norm=norm, steps=settings["steps"], gamma=settings["gamma"])
    return to_the_nearest_class(attack, settings, passes=3 * attack.steps)
