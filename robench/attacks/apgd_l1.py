"""APGD-L1 (Croce and Hein, 2021): each step is spread over about as many values as have moved."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from robench.attacks.base import Attack, Seen
from robench.runtime import noise
from robench.runtime.rows import Rows, choose
from robench.threats.norms import total
from robench.threats.norms.sparse import leading

FIRST_SHARE = 0.2  # of the values, that a first step moves
CHECKS = 25  # of the sparsity, in a run


@dataclass(frozen=True, kw_only=True)
class SparseApgd(Attack):
    """It spends 30% of its steps in a ball of three times eps, and 30% in one of twice eps."""

    minimal: ClassVar[bool] = True  # so that only points inside the real ball count

    def init(self, rows: Rows) -> Rows:
        clean, eps = rows["clean"], rows["eps"]
        start = clean + noise.normal(rows["key"], *clean.shape[1:]).to(clean.dtype)
        point = self.norm.project(start, clean, eps * self._width(rows["age"]))
        state = {"point": point, "best": point, "best_gradient": torch.zeros_like(clean)}
        return state | self._afresh(rows)

    def step(self, rows: Rows, seen: Seen) -> Rows:
        clean, age = rows["clean"], rows["age"]
        improved = seen.loss > rows["best_loss"]
        best = choose(improved, rows["point"], rows["best"])
        best_gradient = choose(improved, seen.gradient, rows["best_gradient"])
        radius, moved = rows["eps"] * self._width(age), total((best - clean).sign().abs())

        due = (age + 1) % max(self.steps // CHECKS, 1) == 0
        sparser = due & (moved < 0.95 * rows["moved"])
        length = choose(sparser, radius, (rows["length"] / 1.5).maximum(radius / 10))
        state = {
            "length": choose(due, length, rows["length"]),
            "moving": choose(due, (moved / 1.5).clamp_min(1), rows["moving"]),
            "moved": choose(due, moved, rows["moved"]),
            "best_loss": choose(improved, seen.loss, rows["best_loss"]),
        }
        narrower = self._width(age + 1) < self._width(age)
        afresh = self._afresh(rows | {"age": age + 1})
        state = {name: choose(narrower, afresh[name], state[name]) for name in state}

        back = sparser | narrower
        point = choose(back, best, rows["point"])
        gradient = choose(back, best_gradient, seen.gradient)
        direction = self.norm.unit(gradient.sign() * leading(gradient.abs(), state["moving"]))
        ball = rows | {"eps": rows["eps"] * self._width(age + 1)}
        point = self.moved(point, direction, state["length"] * ~narrower, ball)
        return state | {"point": point, "best": best, "best_gradient": best_gradient}

    def _width(self, age: Tensor) -> Tensor:
        return 1 + (age < 3 * self.steps // 10).long() + (age < 6 * self.steps // 10).long()

    def _afresh(self, rows: Rows) -> Rows:
        eps, values = rows["eps"], rows["clean"].shape[1:].numel()
        return {
            "length": eps * self._width(rows["age"]),
            "moving": torch.full_like(eps, FIRST_SHARE * values),
            "moved": torch.full_like(eps, values),
            "best_loss": eps - torch.inf,
        }
