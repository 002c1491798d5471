"""FMN (Pintor, Roli, Brendel and Biggio, 2021): ascent in a ball that shrinks after each break."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from robench.attacks.apgd import cosine
from robench.attacks.base import Plan, Seen
from robench.attacks.minimal import TINY, Minimal, to_the_nearest_class
from robench.runtime.rows import Rows, choose
from robench.threats.norms import EUCLIDEAN, Norm


@dataclass(frozen=True, kw_only=True)
class Fmn(Minimal):
    first_step: float

    def init(self, rows: Rows) -> Rows:
        return super().init(rows) | {"radius": torch.zeros_like(rows["eps"])}

    def step(self, rows: Rows, seen: Seen) -> Rows:
        point, clean, age, norm = rows["point"], rows["clean"], rows["age"], self.norm
        size = norm.size(point - clean)
        state = self.remember(rows, seen.adversarial, size)
        change = (rows["radius"] * cosine(0.05, 0.001, age, self.steps)).clamp_min(norm.grain)
        # A little past the linear estimate, or the search would creep up on a tie for ever.
        rise = seen.loss.abs() + 2 * seen.doubt
        further = rise / norm.steepness(seen.gradient, point).clamp_min(TINY)
        # From the radius, since the pixel range may keep the point's own size well below that.
        reach = 1.001 * (rows["radius"] + further.clamp_min(norm.grain))
        grown = choose(state["best_size"].isfinite(), rows["radius"] + change, reach)
        shrunk = (rows["radius"] - change).minimum(state["best_size"] - norm.grain)
        radius = choose(seen.adversarial, shrunk, grown).clamp_min(norm.grain)
        radius = radius.minimum(norm.size(clean.maximum(1 - clean)))
        length = cosine(self.first_step, self.first_step / 100, age, self.steps).to(point.dtype)
        if "rival" in rows:  # steps many times the perturbation's length zigzag across ridges
            length = length * choose(age > 0, EUCLIDEAN.size(point - clean).clamp_max(1), 1 + size)
        point = self.moved(point, EUCLIDEAN.unit(seen.gradient), length, rows | {"eps": radius})
        return self.ending(state | {"radius": radius}, point, age + 1)


def plan(settings: dict[str, Any], norm: Norm, model: nn.Module) -> Plan:
    attack = Fmn(norm=norm, steps=settings["steps"], first_step=norm.stride)
    return to_the_nearest_class(attack, settings, passes=3 * attack.steps)
