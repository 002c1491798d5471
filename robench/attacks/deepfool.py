"""DeepFool (Moosavi-Dezfooli, Fawzi and Frossard, 2016): steps past the linearised boundary."""

from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from robench.attacks.base import OpenSweep, Plan, Seen
from robench.attacks.minimal import (
    Converging,
    move_to_plane,
    rise_needed,
    to_the_end,
    toward_the_nearest,
)
from robench.runtime.rows import Rows, choose, per_row, take
from robench.threats.norms import Norm, total

CLEARANCE = 0.002  # past the boundary, as a share of the distance
WORTH_A_PASS = 0.01  # likewise


@dataclass(frozen=True, kw_only=True)
class DeepFool(Converging):
    """After its first break it steps back once toward the clean image, to undo the overshoot."""

    overshoot: float = 0.02

    def init(self, rows: Rows) -> Rows:
        return super().init(rows) | {"point": rows.get("start", rows["clean"])}

    def step(self, rows: Rows, seen: Seen) -> Rows:
        point, clean = rows["point"], rows["clean"]
        delta = point - clean
        state = self.remember(rows, seen.adversarial, self.norm.size(delta))
        climbed = total(seen.gradient * delta)
        rise = rise_needed(seen) + CLEARANCE * climbed.abs()
        move = move_to_plane(self.norm, point, -rise, seen.gradient)
        onward = point.add(move, alpha=1 + self.overshoot)
        excess = (-rise / climbed).nan_to_num(0).clamp(0, 1)
        back = point.addcmul(delta, per_row(excess, delta), value=-1)
        done = rows["best_size"].isfinite() | (seen.adversarial & (excess < WORTH_A_PASS))
        point = choose(seen.adversarial, back, onward).clamp_(0, 1)
        return self.ending_if(done, state, point, rows["age"])


def plan(settings: dict[str, Any], norm: Norm, model: nn.Module) -> Plan:
    attack = DeepFool(norm=norm, steps=settings["steps"], overshoot=settings["overshoot"])

    def run(sweep: OpenSweep, jobs: Rows) -> None:
        if settings["targets"] and sweep.targets is None:
            # Choosing the class has all that the first step needs.
            aimed = toward_the_nearest(sweep, jobs, norm, settings["targets"], 1 + attack.overshoot)
            sweep.run(replace(attack, steps=attack.steps - ("start" in aimed)), aimed, "deepfool")
        sweep.run(attack, take(jobs, sweep.closest_class(jobs) < 0), "deepfool")

    return to_the_end(run, passes=2 * (5 + settings["targets"]))
