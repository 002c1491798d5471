"""`auto` in sparse norms: a cascade that spends its passes where a break is in reach.

An (image, wrong class) pair is in reach while the margin that it has left is a small share of the
margin that it has closed, or of the amount by which the image's runs disagree. Every decision
rests on the image alone.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from robench.attacks.apgd import cosine
from robench.attacks.apgd_l1 import SparseApgd
from robench.attacks.base import Attack, Climb, OpenSweep, Plan, Seen, Stage
from robench.attacks.sigma_zero import SigmaZero
from robench.attacks.stages import repeated, with_rivals
from robench.runtime import noise
from robench.runtime.rows import Rows, choose, count, per_row, take
from robench.threats.losses import margin
from robench.threats.norms import LINF, Norm

RIVALS = 9
MEMORY = 0.85  # of the moves that the projection has refused
# Steps, the first one's length, and the reach as shares of the closed margin and of the swing.
ROUNDS = (
    (10, 6.0, 0.8, 0.0),
    (30, 4.0, 0.25, 1.0),
    (60, 8.0, 0.1, 1.5),
    (100, 2.0, 0.05, 1.5),
    (100, 6.0, 0.03, 1.5),
    (100, 16.0, 0.02, 1.5),
    (200, 4.0, 0.02, 1.0),
)
FADING = 0.7  # of the swing, with each round that does not renew it
SECOND_OPINION = (300, 0.05, 1.0)  # steps and reach
# Queries of random search, and its share of what the gradients closed that earns the next run.
QUERIES = ((20, 0.4), (200, 0.7), (1000, 0.9), (5000, 0.0))


@dataclass(frozen=True, kw_only=True)
class Accumulating(Climb):
    """Remembers moves that the projection refuses, so a pixel gets in by being steep for long."""

    first_step: float = 6.0  # for the steepest value

    def init(self, rows: Rows) -> Rows:
        wanted = clean = rows["clean"]
        if not self.random_start:
            return {"point": clean, "wanted": wanted}
        scatter = noise.uniform(rows["key"], *clean.shape[1:]).to(clean.dtype) - 0.5
        return self._toward(clean, scatter, 2 * self.first_step, rows)

    def step(self, rows: Rows, seen: Seen) -> Rows:
        length = cosine(self.first_step, 0, rows["age"], self.steps)
        start = rows["point"].lerp(rows["wanted"], MEMORY)
        return self._toward(start, LINF.unit(seen.gradient), length, rows)

    def _toward(self, start: Tensor, direction: Tensor, length: Tensor | float, rows: Rows) -> Rows:
        wanted = start.addcmul(direction, per_row(length * rows["eps"].clamp_max(1), start))
        return {"point": self.norm.project(wanted, rows["clean"], rows["eps"]), "wanted": wanted}


@dataclass(frozen=True, kw_only=True)
class PixelSearch(Attack):
    """Swaps changed pixels for others in random full colours, ever fewer, and keeps what helps."""

    needs_gradient: ClassVar[bool] = False

    def init(self, rows: Rows) -> Rows:
        point = self._swapped(rows["clean"], torch.ones_like(rows["eps"]), rows["key"], rows)
        return {"point": point, "best": point, "best_loss": rows["eps"] - torch.inf}

    def step(self, rows: Rows, seen: Seen) -> Rows:
        kept = seen.loss >= rows["best_loss"]  # on a plateau, it wanders
        best = choose(kept, rows["point"], rows["best"])
        share = (0.5 / (1 + rows["age"] / 10).sqrt()).to(best.dtype)
        return {
            "point": self._swapped(best, share, noise.derive(rows["key"], rows["age"]), rows),
            "best": best,
            "best_loss": choose(kept, seen.loss, rows["best_loss"]),
        }

    def _swapped(self, point: Tensor, share: Tensor, keys: Tensor, rows: Rows) -> Tensor:
        clean, eps = rows["clean"], rows["eps"]
        draws = noise.uniform(keys, clean.shape[1] + 2, *clean.shape[2:]).to(clean.dtype)
        share = share.maximum(0.5 / eps.clamp_min(1))
        dropped = draws[:, :1] < per_row(share, draws)
        added = draws[:, 1:2] * clean.shape[2:].numel() < per_row(1.5 * share * eps + 1, draws)
        point = point.lerp(clean, dropped.to(clean.dtype))
        return self.norm.project(
            point.lerp(draws[:, 2:].round(), added.to(clean.dtype)), clean, eps
        )


def climber(norm: Norm, steps: int) -> Climb:
    return Accumulating(norm=norm, steps=steps)


def plan(settings: dict[str, Any], norm: Norm, model: nn.Module) -> Plan:
    stages = (
        repeated(climber(norm, 10), "descent"),
        Stage(lambda sweep, jobs: _Pursuit(norm, sweep, jobs).run()),
    )
    return Plan(stages, passes=400, requires_gradient=False)


class _Pursuit:
    """The survivors of the descent, each at one radius. Tables are by job and rival."""

    def __init__(self, norm: Norm, sweep: OpenSweep, jobs: Rows) -> None:
        self.norm, self.sweep, self.jobs = norm, sweep, jobs
        self.pairs = with_rivals(sweep, jobs, RIVALS) if sweep.targets is None else jobs
        image = self.pairs["image"]
        aims = {"label": sweep.labels[image]}
        aims |= self.pairs if sweep.targets is None else {"target": sweep.targets[image]}
        self.start = -margin(sweep.logits[image], aims).view(count(jobs), -1)
        self.left = self.start.clone()
        self.swing = torch.zeros_like(self.left[:, :1])

    def run(self) -> None:
        norm, everyone = self.norm, torch.ones_like(self.left, dtype=torch.bool)
        places = torch.arange(everyone.shape[1])
        self._climb(climber(norm, 2), everyone, "ascent-2")
        for number, (steps, first_step, *reach) in enumerate(ROUNDS):
            attack = Accumulating(
                norm=norm, steps=steps, first_step=first_step, random_start=number > 0
            )
            # However far it is, the nearest class gets the two runs that show the image's swing.
            nearest = (places == self.left.argmin(1, keepdim=True)) & (number < 2)
            change = self._climb(
                attack, self._in_reach(*reach) | nearest, f"ascent-{steps}", number
            )
            self.swing = change.maximum(FADING * self.swing) * (number > 0)
        steps, *reach = SECOND_OPINION
        if norm.grain:
            close = self._in_reach(*reach).any(1) & self.sweep.standing(self.jobs)
            self.sweep.run(SigmaZero(norm=norm, steps=steps), take(self.jobs, close), "sigma-zero")
        else:
            close = self._in_reach(*reach) & self.sweep.standing(self.jobs)[:, None]
            attack = SparseApgd(norm=norm, steps=steps // 3)
            self.sweep.run(attack, take(self.pairs, close.flatten()), "apgd-l1")
        self._query()

    def _in_reach(self, slack: float, swings: float) -> Tensor:
        return self.left < slack * (self.start - self.left) + swings * self.swing

    def _climb(self, attack: Attack, chosen: Tensor, stage: str, number: int = 0) -> Tensor:
        """Returns the most by which each image's runs differed from its best ones before."""
        chosen = chosen & self.sweep.standing(self.jobs)[:, None]
        loss = self.sweep.run(attack, take(self.pairs, chosen.flatten()), stage, number)
        found = self.left.masked_scatter(chosen, -loss.to(self.left))
        change = (found - self.left).abs().nan_to_num(0, 0)
        self.left = self.left.fmin(found)
        return change.amax(1, keepdim=True)

    def _query(self) -> None:
        """Random search, for as long as it keeps up with the gradients."""
        start = self.start.amin(1)
        closed, chosen = start - self.left.amin(1), torch.ones_like(start, dtype=torch.bool)
        for number, (queries, needed) in enumerate(QUERIES):
            chosen &= self.sweep.standing(self.jobs)
            attack, jobs = PixelSearch(norm=self.norm, steps=queries), take(self.jobs, chosen)
            loss = self.sweep.run(attack, jobs, "pixel-search", number).to(start)
            gained = (start + torch.zeros_like(start).masked_scatter(chosen, loss)).clamp_min(0)
            chosen &= gained >= needed * closed
