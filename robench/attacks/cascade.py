"""The cascade of `auto`, which spends its passes where a break is in reach.

Each (image, wrong class) pair has a `gap`, the smallest margin seen. Each image has a `swing`, by
how much its latest runs differed from the ones before. A pair gets a longer run while a few swings
would close its gap. On smooth models runs soon agree, and the swing dies; on rough ones it lasts.
Every decision rests on the image alone, so no verdict depends on the images beside it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from robench.attacks.apgd import Annealed
from robench.attacks.averaged import Averaged
from robench.attacks.base import Attack, OpenSweep
from robench.attacks.square import SQUARES
from robench.attacks.stages import with_rivals
from robench.runtime.rows import Rows, count, take
from robench.threats.losses import margin
from robench.threats.norms import Norm

RIVALS = 9
FADING = 0.6  # of the swing, with each round that does not renew it


class Round(NamedTuple):
    steps: int
    first_step: float  # as a share of eps
    swings: float  # a pair is in reach if its gap is below this many swings,
    slack: float  # plus this share of the margin that it has closed
    rough: float  # a swing above this share of that margin marks the image as rough


SCREEN = Round(1, 1.0, 0.0, 0.0, torch.inf)
ROUNDS = (
    Round(8, 1.0, 5.0, 0.3, 0.16),
    Round(20, 2.0, 2.0, 0.05, 0.08),
    Round(50, 1.0, 1.5, 0.01, 0.04),
    Round(100, 2.0, 1.0, 0.003, 0.04),
)
# For rough images only, and at full precision: there the search can climb its own rounding errors.
LONG_ROUNDS = (
    Round(100, 2.0, 2.0, 0.0, 0.0),
    Round(200, 0.5, 2.0, 0.0, 0.0),
    *[Round(100, 2.0, 2.0, 0.0, 0.0), Round(200, 1.0, 1.5, 0.0, 0.0)] * 3,
)
# A near miss may lie beside a slightly deeper basin: restarts, their steps, and the gap in reach.
RESTARTS = (12, 20, 0.01)
# Where the loss is curved, short runs rank the classes badly. Steps, and the gap that is in reach
# as a share of the margin closed: first by the image's nearest class for them all, then by each.
AVERAGED_ROUNDS = ((20, 0.3), (200, 0.2), (200, 0.06), (500, 0.03))
# Square's queries, and the gap that earns the next run, as a share of the margin closed.
QUERIES = ((10, 0.5), (200, 0.4), (1000, 0.22), (5000, 0.08), (5000, 0.05), (5000, 0.0))
FULL_QUERIES = 5000
KEEPING_UP = 0.6  # Square's share of what the gradients closed, on a rough image
AHEAD = 0.9  # the same on a smooth one
BLIND = 3.0  # from here on, the gradients say nothing


class Cascade:
    """The survivors of the opening, each at one radius. Tables are by job and rival."""

    def __init__(self, norm: Norm, sweep: OpenSweep, jobs: Rows, randomised: bool) -> None:
        self.norm, self.sweep, self.jobs, self.randomised = norm, sweep, jobs, randomised
        aim = {"label": sweep.labels}
        if sweep.targets is None:
            self.pairs = with_rivals(sweep, jobs, RIVALS)
        else:
            self.pairs, aim = jobs, aim | {"target": sweep.targets}
        rows = self.pairs | take(aim, self.pairs["image"])
        self.clean = -margin(sweep.logits[rows["image"]], rows).view(count(jobs), -1)
        self.gap = self.clean.clone()
        self.swing = torch.zeros_like(self.clean[:, 0])
        self.rough = torch.zeros_like(self.swing, dtype=torch.bool)

    def short_rounds(self) -> None:
        self._climb(SCREEN, torch.ones_like(self.gap, dtype=torch.bool), 0)
        self.swing.zero_()
        # The leading pair goes first, however far it is, to learn the image's swing.
        share = (self.gap / self.clean).nan_to_num(0)
        leading = torch.arange(share.shape[1]) == share.argmin(1, keepdim=True)
        self._climb(ROUNDS[0], leading, 0)
        self._climb(ROUNDS[0], self._in_reach(ROUNDS[0]) & ~leading, 0)
        for number, round_ in enumerate(ROUNDS[1:], 1):
            last = round_ is ROUNDS[-1]  # rough images take the long rounds instead
            self._climb(round_, self._in_reach(round_) & ~(self.rough[:, None] & last), number)

    def long_rounds(self, chosen: Tensor, curved: bool) -> None:
        if self.randomised:  # its gaps are too noisy to spend by
            return
        restarts, steps, slack = RESTARTS
        attack = Annealed(norm=self.norm, steps=steps, first_step=1)
        for number in range(restarts):
            near = (self.gap.abs() < slack * (self.clean - self.gap)) & chosen[:, None]
            self.gap = self.gap.fmin(self._reached(attack, near, "restart", number, exact=False))
        for number, round_ in enumerate(LONG_ROUNDS, len(ROUNDS)):
            rough = (self.rough & chosen)[:, None]
            self._climb(round_, self._in_reach(round_) & rough, number, exact=True)
        if curved:
            self.averaged_rounds(chosen)

    def averaged_rounds(self, chosen: Tensor) -> None:
        for number, (steps, slack) in enumerate(AVERAGED_ROUNDS):
            near = self.gap < slack * (self.clean - self.gap)
            near = (near if number else near.any(1, keepdim=True).expand_as(near)) & chosen[:, None]
            attack = Averaged(norm=self.norm, steps=steps)
            self.gap = self.gap.fmin(self._reached(attack, near, "averaged", number, exact=True))

    def _reached(
        self, attack: Attack, chosen: Tensor, stage: str, number: int, exact: bool
    ) -> Tensor:
        """The gaps after a run on the chosen pairs that still stand."""
        chosen, reached = chosen & self.sweep.standing(self.jobs)[:, None], self.gap.clone()
        jobs = take(self.pairs, chosen.flatten())
        loss = self.sweep.run(attack, jobs, f"{stage}-{attack.steps}", number, exact)
        reached[chosen] = -loss.to(reached)
        return reached

    def _in_reach(self, round_: Round) -> Tensor:
        closed = self.clean - self.gap
        return self.gap < round_.swings * self.swing[:, None] + round_.slack * closed

    def _climb(self, round_: Round, chosen: Tensor, number: int, exact: bool = False) -> None:
        chosen = chosen & self.sweep.standing(self.jobs)[:, None]
        steps, first_step = round_[:2]
        attack = Annealed(
            norm=self.norm, steps=steps, first_step=first_step, random_start=number > 0
        )
        reached = self._reached(attack, chosen, "ascent", number, exact)
        change = (reached - self.gap).abs().nan_to_num(0, 0)
        self.gap = self.gap.fmin(reached)
        if not self.randomised:  # there, runs differ by chance
            self.rough |= (change > round_.rough * (self.clean - self.gap)).any(1)
        faded = self.swing * (FADING if number else 1)
        self.swing = torch.where(chosen.any(1), change.amax(1).maximum(faded), self.swing)

    def queries(self, chosen: Tensor, on_a_route: bool = False) -> None:
        """Square, for as long as it keeps up with the gradients and a break stays in reach."""
        if self.randomised:  # it would climb the noise
            return
        clean, gap = self.clean.amin(1), self.gap.amin(1)
        best, chosen = clean.clone(), chosen.clone()
        for number, (queries, slack) in enumerate(QUERIES):
            chosen &= self.sweep.standing(self.jobs)
            pace = max(2000 / queries, 1)
            attack = SQUARES[self.norm.name](norm=self.norm, steps=queries, pace=pace)
            jobs, reached = take(self.jobs, chosen), best.clone()
            reached[chosen] = -self.sweep.run(attack, jobs, "square", number, number > 1).to(
                reached
            )
            gained, best = (best - reached).clamp_min(0), best.fmin(reached)
            share = (clean - best) / (clean - gap).clamp_min(1e-12)
            least = gap.fmin(best)
            near = least < slack * (clean - least) + gained * (best < gap)
            # Ten queries are too few to judge Square by, so a rough image gets its 200 anyway.
            needed = torch.where(self.rough, KEEPING_UP if number else 0, AHEAD)
            if on_a_route and number:  # the defence's steps make it rough, yet its gradient holds
                needed = needed.clamp_min(AHEAD if number == 1 else 1)
            blind = ((share > BLIND) | (gap >= clean)) & (queries < FULL_QUERIES)
            chosen &= blind | (near & (share >= needed))
