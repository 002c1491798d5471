"""RayS (Chen and Gu, 2020): flips ever smaller blocks of a ray's signs, by labels alone."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from robench.attacks.base import Plan
from robench.attacks.labels import LabelOnly, by_labels
from robench.runtime.rows import Rows, choose, per_row
from robench.threats.norms import Norm

TOLERANCE = 1e-3  # of a bisection, and the least gain that counts, as a share of the radius


@dataclass(frozen=True, kw_only=True)
class Rays(LabelOnly):
    """The best ray so far is adversarial at `high`. While it is bisected, it is not at `low`."""

    def init(self, rows: Rows) -> Rows:
        up, one, zero = torch.ones_like(rows["clean"]), torch.ones_like(rows["eps"]), rows["age"]
        rays = {"point": up, "signs": up, "trial": up}
        blocks = {"start": zero, "width": zero + up.shape[1:].numel()}
        return super().init(rows) | rays | blocks | {"tried": one, "low": one, "high": one}

    def next_query(self, rows: Rows, hit: Tensor) -> Rows:
        lost = ~(rows["found"] | hit)  # until a ray hits, every flip stays
        signs = choose(hit | lost, rows["trial"], rows["signs"])
        high = choose(hit, rows["tried"], rows["high"])
        bisected = rows["low"] < rows["high"]
        low = choose(hit, rows["low"] * bisected, choose(bisected, rows["tried"], high))
        bisecting = high - low > TOLERANCE * high.clamp_min(1e-4)

        values, start, width = signs.shape[1:].numel(), rows["start"], rows["width"]
        place = torch.arange(values, device=signs.device).view(signs.shape[1:])
        end = start + width * ~bisecting
        flipped = (place >= per_row(start, signs)) & (place < per_row(end, signs))
        trial = signs.addcmul(signs, flipped.to(signs.dtype), value=-2)
        tried = choose(bisecting, (low + high) / 2, high * (1 - TOLERANCE))
        finer = torch.where(width > 1, (width + 1) // 2, values)
        return {
            "point": rows["clean"].addcmul(trial, per_row(tried, trial)).clamp_(0, 1),
            "signs": signs,
            "trial": trial,
            "start": end * (end < values),
            "width": choose(end < values, width, finer),
            "tried": tried,
            "low": choose(bisecting, low, high),
            "high": high,
        }


def plan(settings: dict[str, Any], norm: Norm, model: nn.Module) -> Plan:
    return by_labels(Rays(norm=norm, steps=settings["steps"]), settings)
