"""Carlini and Wagner's L2 attack (2017): Adam on the squared distance plus c times the gap.

Each image ends a round when its own objective stalls, and its search when rounds stop helping.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from robench.attacks.base import Plan, Seen
from robench.attacks.minimal import TINY, Converging, adam, to_the_nearest_class
from robench.runtime.rows import Rows, choose, per_row
from robench.threats.norms import Norm

INSIDE = 0.9  # of tanh's range; nearer its ends, black and white pixels take ages to move
COOLING = 0.5  # of the learning rate, with each stall
PATIENCE = 8  # steps in which the objective must fall
PROGRESS = 3e-3  # by this share
STALLS = 2  # rounds that bring the closest break no closer


@dataclass(frozen=True, kw_only=True)
class CarliniWagner(Converging):
    """`steps` is the most for all rounds together."""

    searches: int = 9
    c: float | None = None
    kappa: float = 0.0
    lr: float = 0.01

    def init(self, rows: Rows) -> Rows:
        clean, zero, none = rows["clean"], torch.zeros_like(rows["eps"]), rows["age"]
        images = {"mean": torch.zeros_like(clean), "spread": torch.zeros_like(clean)}
        images["angle"] = ((2 * clean - 1) * INSIDE).atanh()
        search = {"c": zero + (self.c or 0), "failing": zero, "succeeding": zero + torch.inf}
        round_ = {"round": none, "tick": none, "idle": none, "least": zero + torch.inf}
        search |= {"stalls": none, "earlier_size": zero + torch.inf}
        return super().init(rows) | images | search | round_ | {"succeeded": none > 0}

    def step(self, rows: Rows, seen: Seen) -> Rows:
        point, delta = rows["point"], rows["point"] - rows["clean"]
        size, reached = self.norm.size(delta), seen.gap < -seen.doubt - self.kappa
        shortfall = (self.kappa + 2 * seen.doubt - seen.loss).clamp_min(0)
        # On a linear model, half of this is the least c that succeeds.
        guess = 4 * shortfall / self.norm.dual(seen.gradient).square().clamp_min(TINY)
        c = choose(rows["c"] > 0, rows["c"], guess.clamp(TINY, 1e10))
        downhill = seen.gradient * per_row(c * (shortfall > 0), delta) - 2 * delta
        move, moments = adam(downhill * (1 - (INSIDE * (2 * point - 1)) ** 2), rows, rows["age"])
        # Steps that are longer than the whole perturbation would never settle.
        rate = (rows["best_size"] / delta.shape[1:].numel() ** 0.5).clamp_max(self.lr)
        rate = per_row(rate * COOLING ** rows["stalls"], move)
        angle = rows["angle"].addcmul(move, rate).clamp_(-math.atanh(INSIDE), math.atanh(INSIDE))
        state = self.remember(rows, reached, size) | moments | {"angle": angle, "c": c}
        state |= self._searched(rows | state, size**2 + c * shortfall, reached)
        done = (state["round"] >= self.searches) | (state["stalls"] >= STALLS)
        point = (angle.tanh() / INSIDE + 1).div_(2).clamp_(0, 1)
        return self.ending_if(done, state, point, rows["age"])

    def _searched(self, rows: Rows, objective: Tensor, reached: Tensor) -> Rows:
        """The search for c after one more step."""
        fell = objective < rows["least"] * (1 - PROGRESS)
        tick, idle = rows["tick"] + 1, (rows["idle"] + 1) * ~fell
        over = (idle >= PATIENCE) | (tick >= self.steps // self.searches)
        succeeded, c = rows["succeeded"] | reached, rows["c"]
        succeeding = choose(over & succeeded, c, rows["succeeding"])
        failing = choose(over & ~succeeded, c, rows["failing"])
        following = (failing * succeeding).sqrt()
        following = choose(succeeding.isinf(), 10 * c, choose(failing > 0, following, c / 4))
        no_closer = rows["best_size"] > (1 - PROGRESS) * rows["earlier_size"]
        stalled = over & succeeded & (failing > 0) & no_closer
        return {
            "stalls": rows["stalls"] + stalled,
            "earlier_size": choose(over, rows["best_size"], rows["earlier_size"]),
            "c": choose(over, following, c),
            "failing": failing,
            "succeeding": succeeding,
            "round": rows["round"] + over,
            "tick": tick * ~over,
            "idle": idle * ~over,
            "least": choose(fell, objective, rows["least"]).masked_fill(over, torch.inf),
            "succeeded": succeeded & ~over,
        }


def plan(settings: dict[str, Any], norm: Norm, model: nn.Module) -> Plan:
    own = {key: settings[key] for key in ("searches", "c", "kappa", "lr")}
    attack = CarliniWagner(norm=norm, steps=settings["steps"] * settings["searches"], **own)
    return to_the_nearest_class(attack, settings, passes=min(2 * attack.steps, 600))
