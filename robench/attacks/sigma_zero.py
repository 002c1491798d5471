"""Sigma-zero (Cinà et al., 2025): descent on a smooth count of the changed pixels.

The paper counts values. Here a pixel's channels are counted, and dropped, together.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from robench.attacks.apgd import cosine
from robench.attacks.base import Plan, Seen
from robench.attacks.minimal import Minimal, adam, to_the_nearest_class
from robench.runtime.rows import Rows, per_row
from robench.threats.norms import LINF, Norm

SMOOTHING = 1e-3  # the squared change that counts as half a pixel
FIRST_THRESHOLD, THRESHOLD_RATE = 0.3, 0.01


@dataclass(frozen=True, kw_only=True)
class SigmaZero(Minimal):
    def init(self, rows: Rows) -> Rows:
        zeros = torch.zeros_like(rows["clean"])
        threshold = torch.full_like(rows["eps"], FIRST_THRESHOLD)
        return super().init(rows) | {"mean": zeros, "spread": zeros, "threshold": threshold}

    def step(self, rows: Rows, seen: Seen) -> Rows:
        point, clean, age = rows["point"], rows["clean"], rows["age"]
        delta = point - clean
        state = self.remember(rows, seen.adversarial, self.norm.size(delta))
        squares = delta.square().mean(1, keepdim=True)
        downhill = delta * (-2 * SMOOTHING / delta.shape[1:].numel() / (squares + SMOOTHING) ** 2)
        downhill.addcmul_(seen.gradient, per_row(~seen.adversarial, delta).to(delta.dtype))
        move, moments = adam(LINF.unit(downhill), rows, age)
        rate = cosine(1, 0.1, age, self.steps).to(point.dtype)
        delta = point.addcmul(move, per_row(rate, move)).clamp_(0, 1).sub_(clean)
        drift = THRESHOLD_RATE * torch.where(seen.adversarial, rate, -rate)
        threshold = (rows["threshold"] + drift).clamp(0, 1)
        kept = delta.square().mean(1, keepdim=True) >= per_row(threshold**2, delta)
        point = clean.addcmul(delta, kept.to(delta.dtype)).clamp_(0, 1)
        return self.ending(state | moments | {"threshold": threshold}, point, age + 1)


def plan(settings: dict[str, Any], norm: Norm, model: nn.Module) -> Plan:
    attack = SigmaZero(norm=norm, steps=settings["steps"])
    return to_the_nearest_class(attack, settings, passes=3 * attack.steps)
