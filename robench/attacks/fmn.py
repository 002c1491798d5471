"""FMN (Pintor, Roli, Brendel and Biggio, 2021): ascent in a ball that shrinks after each break."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from robench.attacks.apgd import cosine
from robench.attacks.base import OpenSweep, Plan, Seen, Stage
from robench.attacks.minimal import TINY, Minimal, move_to_plane
from robench.attacks.stages import with_rivals
from robench.runtime.rows import Rows, choose, count, take
from robench.threats.norms import EUCLIDEAN, Norm

FIRST_STEP = {"linf": 10.0, "l2": 1.0}


@dataclass(frozen=True, kw_only=True)
class Fmn(Minimal):
    first_step: float

    def init(self, rows: Rows) -> Rows:
        return super().init(rows) | {"radius": torch.zeros_like(rows["eps"])}

    def step(self, rows: Rows, seen: Seen) -> Rows:
        point, clean, age = rows["point"], rows["clean"], rows["age"]
        size = self.norm.size(point - clean)
        state = self.remember(rows, seen, size)
        change = cosine(0.05, 0.001, age, self.steps)
        # A little past the linear estimate, or the search would creep up on a tie for ever.
        rise = seen.loss.abs() + 2 * seen.doubt
        reach = 1.001 * (size + rise / self.norm.dual(seen.gradient).clamp_min(TINY))
        grown = choose(state["best_size"].isfinite(), rows["radius"] * (1 + change), reach)
        shrunk = (rows["radius"] * (1 - change)).minimum(state["best_size"])
        radius = choose(seen.adversarial, shrunk, grown)
        radius = radius.minimum(self.norm.size(clean.maximum(1 - clean)))
        length = cosine(self.first_step, self.first_step / 100, age, self.steps).to(point.dtype)
        point = self.moved(point, EUCLIDEAN.unit(seen.gradient), length, rows | {"eps": radius})
        return self.ending(state | {"radius": radius}, point, age + 1)


def plan(settings: dict[str, Any], norm: Norm, model: nn.Module) -> Plan:
    """FMN follows the class that leads, so run again where another's boundary looks nearer."""
    attack = Fmn(norm=norm, steps=settings["steps"], first_step=FIRST_STEP[norm.name])
    rivals = settings["targets"]

    def distance_to_boundary(rows: Rows, seen: Seen) -> Tensor:
        return attack.norm.size(move_to_plane(attack.norm, rows["clean"], seen.loss, seen.gradient))

    def run(sweep: OpenSweep, jobs: Rows) -> None:
        jobs = jobs | {"eps": torch.zeros_like(jobs["eps"])}  # no radius is close enough to stop
        sweep.run(attack, jobs, "fmn")
        if rivals and sweep.targets is None:
            pairs = with_rivals(sweep, jobs, rivals)
            distances = sweep.measure(attack, pairs, distance_to_boundary).view(count(jobs), -1)
            nearest = pairs["rival"].view_as(distances).gather(1, distances.argmin(1, True))[:, 0]
            missed = nearest != sweep.closest_class(jobs)
            sweep.run(attack, take(jobs | {"rival": nearest}, missed), "fmn")

    return Plan((Stage(run, minimal=True),), passes=3 * attack.steps, exact=True)
