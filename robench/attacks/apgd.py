"""APGD (Croce and Hein, 2020), and a cheaper relative whose step shrinks on a fixed schedule."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from robench.attacks.apgd_l1 import SparseApgd
from robench.attacks.base import Climb, Plan, Seen
from robench.attacks.stages import looped
from robench.runtime.rows import Rows, choose
from robench.threats.losses import loss_for
from robench.threats.norms import Norm


def cosine(start: float, end: float, age: Tensor, steps: int) -> Tensor:
    return end + (start - end) * (1 + torch.cos(torch.pi * age / steps)) / 2


@dataclass(frozen=True, kw_only=True)
class WithInertia(Climb):
    """Each move is three parts gradient step and one part the move before."""

    random_start: bool = True

    def init(self, rows: Rows) -> Rows:
        point = clean = rows["clean"]
        if self.random_start:
            direction = self.norm.unit(self.norm.draw(rows["key"], clean))
            point = self.moved(clean, direction, rows["eps"], rows)
        return {"point": point, "previous": point}

    def glide(self, point: Tensor, gradient: Tensor, length: Tensor, rows: Rows) -> Rows:
        ahead = self.moved(point, self.norm.ascent(gradient), length, rows)
        inertia = 0.25 * (rows["age"] > 0).to(point.dtype)
        coasting = torch.lerp(rows["previous"], point, 2.0).sub_(ahead)
        return {"point": self.moved(ahead, coasting, inertia, rows), "previous": point}


@dataclass(frozen=True, kw_only=True)
class Annealed(WithInertia):
    first_step: float = 2.0  # as a share of eps

    def step(self, rows: Rows, seen: Seen) -> Rows:
        length = rows["eps"] * cosine(self.first_step, 0, rows["age"], self.steps)
        return self.glide(rows["point"], seen.gradient, length, rows)


@dataclass(frozen=True, kw_only=True)
class Apgd(WithInertia):
    """Halves its step, and returns to its best point, at checkpoints where progress stalls."""

    def init(self, rows: Rows) -> Rows:
        state = super().init(rows)
        lowest = torch.full_like(rows["eps"], -torch.inf)
        window = torch.full_like(rows["age"], self._share_of_steps(22))
        return state | {
            "length": 2 * rows["eps"],
            "best": state["point"],
            "best_gradient": torch.zeros_like(rows["clean"]),
            "best_loss": lowest,
            "checked_loss": lowest,
            "last_loss": -lowest,
            "rises": torch.zeros_like(window),
            "window": window,
            "checkpoint": window,
            "halved": torch.ones_like(window, dtype=torch.bool),
        }

    def step(self, rows: Rows, seen: Seen) -> Rows:
        improved = seen.loss > rows["best_loss"]
        best = choose(improved, rows["point"], rows["best"])
        best_gradient = choose(improved, seen.gradient, rows["best_gradient"])
        best_loss = choose(improved, seen.loss, rows["best_loss"])
        rises = rows["rises"] + (seen.loss > rows["last_loss"])

        due = rows["age"] == rows["checkpoint"]
        stalled = ~rows["halved"] & (best_loss <= rows["checked_loss"])
        halve = due & (stalled | (rises <= 0.75 * rows["window"]))
        length = choose(halve, rows["length"] / 2, rows["length"])
        shorter = (rows["window"] - self._share_of_steps(3)).clamp_min(self._share_of_steps(6))

        point = choose(halve, best, rows["point"])
        return self.glide(point, choose(halve, best_gradient, seen.gradient), length, rows) | {
            "length": length,
            "best": best,
            "best_gradient": best_gradient,
            "best_loss": best_loss,
            "checked_loss": choose(due, best_loss, rows["checked_loss"]),
            "last_loss": seen.loss,
            "rises": rises * ~due,
            "window": choose(due, shorter, rows["window"]),
            "checkpoint": rows["checkpoint"] + due * shorter,
            "halved": choose(due, halve, rows["halved"]),
        }

    def _share_of_steps(self, percent: int) -> int:
        return max(self.steps * percent // 100, 1)


def plan(settings: dict[str, Any], norm: Norm, model: nn.Module) -> Plan:
    kind = SparseApgd if norm.sparse else Apgd
    attack = kind(norm=norm, steps=settings["steps"], loss=loss_for(settings["loss"]))
    whole = looped(attack, settings)
    # Unlike other attacks that leave the ball, APGD-L1 needs a run at each radius.
    return replace(whole, stages=(replace(whole.stages[0], minimal=False),))
