"""`auto` in sparse norms: a cascade that spends its passes where a break is in reach.

An (image, wrong class) pair is in reach while the margin that it has left is a small share of the
margin that it has closed, or of the amount by which the image's runs disagree. Every decision
rests on the image alone.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from robench.attacks.apgd import cosine
from robench.attacks.apgd_l1 import SparseApgd
from robench.attacks.base import Attack, Climb, OpenSweep, Plan, Seen, Stage
from robench.attacks.sigma_zero import SigmaZero
from robench.attacks.stages import repeated, with_rivals
from robench.runtime import noise
from robench.runtime.rows import Rows, choose, count, per_row, take
from robench.threats.losses import Loss, margin
from robench.threats.norms import LINF, Norm

RIVALS = 9
MEMORY = 0.85  # of the moves that the projection has refused
BOLDER = 5  # steps, where the choice of pixels is all or nothing
SCREEN = 5  # steps toward every rival


class Round(NamedTuple):
    steps: int
    first_step: float
    slack: float  # a pair is in reach if its margin is below this share of what it has closed,
    swings: float  # plus this many swings


ROUNDS = (
    Round(12, 6.0, 1.5, 0.0),
    Round(30, 4.0, 0.5, 1.0),
    Round(60, 8.0, 0.15, 1.5),
    Round(100, 2.0, 0.08, 1.5),
    Round(100, 6.0, 0.05, 1.5),
    Round(100, 16.0, 0.03, 1.5),
    Round(200, 4.0, 0.02, 1.0),
)
FADING = 0.7  # of the swing, with each round that does not renew it
SECOND_OPINION = Round(300, 0.0, 0.05, 1.0)  # of sigma-zero; APGD-L1 takes a third as many steps
# Queries of random search. The next run takes a share of what the gradients closed: the first
# if the margin left is below the second times its own gain, and otherwise the third.
QUERIES = (
    (20, 0.3, 8, 0.5),
    (200, 0.7, 1, 1.2),
    (1000, 0.9, 0.4, 2),
    (5000, 1, 0.1, 4),
    (10_000, 0, 0, 0),
)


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
        point = self.norm.project(wanted, rows["clean"], self._radius(rows))
        return {"point": point, "wanted": wanted}

    def _radius(self, rows: Rows) -> Tensor:
        return rows["eps"]


def _margin_in_the_ball(logits: Tensor, rows: Rows) -> Tensor:
    """Outside it the gradient is the same, but the value is nothing to go by."""
    return margin(logits, rows) + torch.zeros_like(rows["eps"]).masked_fill(
        rows["wide"], -torch.inf
    )


@dataclass(frozen=True, kw_only=True)
class Narrowing(Accumulating):
    """Starts with three times as many pixels, and drops those that do least.

    A gradient says little about a whole pixel's change until that has been made.
    """

    minimal: ClassVar[bool] = True  # so that only points inside the ball count
    loss: Loss = _margin_in_the_ball

    def init(self, rows: Rows) -> Rows:
        return {"wide": rows["age"] < 0} | super().init(rows)

    def _toward(self, start: Tensor, direction: Tensor, length: Tensor | float, rows: Rows) -> Rows:
        wide = self._radius(rows) > rows["eps"]
        return super()._toward(start, direction, BOLDER * length, rows) | {"wide": wide}

    def _radius(self, rows: Rows) -> Tensor:
        return (rows["eps"] * (3 - 2 * (rows["age"] / (0.6 * self.steps)).clamp_max(1))).floor()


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
        self._climb(Round(SCREEN, 3.0, 0, 0), torch.ones_like(self.left, dtype=torch.bool), 0)
        places = torch.arange(self.left.shape[1])
        for number, round_ in enumerate(ROUNDS):
            # However far it is, the nearest class gets the two runs that show the image's swing.
            nearest = (places == self.left.argmin(1, keepdim=True)) & (number < 2)
            change = self._climb(round_, self._in_reach(round_) | nearest, number)
            self.swing = change.maximum(FADING * self.swing) * (number > 0)
        self._ask_again()
        self._query()

    def _in_reach(self, round_: Round) -> Tensor:
        return self.left < round_.slack * (self.start - self.left) + round_.swings * self.swing

    def _standing(self, chosen: Tensor) -> Tensor:
        return chosen & self.sweep.standing(self.jobs)[:, None]

    def _climb(self, round_: Round, chosen: Tensor, number: int) -> Tensor:
        """Returns the most by which each image's runs differed from its best ones before."""
        chosen, (steps, first_step, *_) = self._standing(chosen), round_
        kind = Narrowing if self.norm.grain else Accumulating
        attack = kind(norm=self.norm, steps=steps, first_step=first_step, random_start=number > 0)
        loss = self.sweep.run(attack, take(self.pairs, chosen.flatten()), f"ascent-{steps}", number)
        found = self.left.masked_scatter(chosen, -loss.to(self.left))
        change = (found - self.left).abs().nan_to_num(0, 0)
        self.left = self.left.fmin(found)
        return change.amax(1, keepdim=True)

    def _ask_again(self) -> None:
        """Near misses go to an optimiser of another kind."""
        steps, close = SECOND_OPINION.steps, self._standing(self._in_reach(SECOND_OPINION))
        pairs = take(self.pairs, close.flatten())
        if self.norm.grain:
            self.sweep.run(SigmaZero(norm=self.norm, steps=steps), pairs, "sigma-zero")
        else:
            self.sweep.run(SparseApgd(norm=self.norm, steps=steps // 3), pairs, "apgd-l1")

    def _query(self) -> None:
        """Random search, for as long as it keeps up with the gradients."""
        start = self.start.amin(1)
        closed = start - self.left.amin(1) - 1e-4 * start  # rounding is no progress
        chosen = torch.ones_like(start, dtype=torch.bool)
        for number, (queries, if_near, slack, if_far) in enumerate(QUERIES):
            chosen &= self.sweep.standing(self.jobs)
            attack, jobs = PixelSearch(norm=self.norm, steps=queries), take(self.jobs, chosen)
            loss = self.sweep.run(attack, jobs, "pixel-search", number, number > 1).to(start)
            gained = (start - start.masked_scatter(chosen, -loss)).clamp_min(0)
            chosen &= (
                gained >= torch.where(start - gained < slack * gained, if_near, if_far) * closed
            )
