"""Attacks that look for the closest adversarial point: FAB and FMN.

FAB is by Croce and Hein (2020), and FMN by Pintor, Roli, Brendel and Biggio (2021).
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from robench.attacks.apgd import cosine
from robench.attacks.base import Attack, Seen
from robench.runtime.rows import Rows, choose, per_row
from robench.threats.norms import EUCLIDEAN, Norm, total

NEWTON_STEPS = 6
TINY = 1e-20


def move_to_plane(norm: Norm, start: Tensor, height: Tensor, slope: Tensor) -> Tensor:
    """The shortest move inside [0,1] that takes a linear function from `height` to zero."""
    downhill = slope * per_row(-height.sign(), slope)
    heading, weight = downhill.sign(), slope.abs()
    room = ((heading + 1) / 2 - start).abs_()
    speed = norm.ascent(weight)
    rate = weight * speed
    # The drop is concave and piecewise linear in the time, so Newton closes in from below.
    drop, full_rate = height.abs(), total(rate)
    time = drop / full_rate.clamp_min(TINY)
    for _ in range(NEWTON_STEPS - 1):
        spare = room.addcmul(speed, per_row(time, speed), value=-1).clamp_max_(0)
        left = drop - time * full_rate - total(weight * spare)
        free_rate = full_rate + total(spare.sign_().mul_(rate))
        time = time + left / free_rate.maximum(1e-4 * full_rate + TINY)
    return (speed * per_row(time, speed)).minimum(room).mul_(heading)


@dataclass(frozen=True, kw_only=True)
class Minimal(Attack):
    minimal: ClassVar[bool] = True

    def init(self, rows: Rows) -> Rows:
        far = torch.full_like(rows["eps"], torch.inf)
        return {"point": rows["clean"], "best": rows["clean"], "best_size": far}

    def remember(self, rows: Rows, seen: Seen, size: Tensor) -> Rows:
        closer = seen.adversarial & (size < rows["best_size"])
        return {
            "best": choose(closer, rows["point"], rows["best"]),
            "best_size": choose(closer, size, rows["best_size"]),
        }

    def ending(self, state: Rows, point: Tensor, age: Tensor) -> Rows:
        """The state with its next point, which after the last step is the best one."""
        finished = (age >= self.steps) & state["best_size"].isfinite()
        return state | {
            "point": choose(finished, state["best"], point),
            "age": age,
            "sure": finished,
        }


@dataclass(frozen=True, kw_only=True)
class Fab(Minimal):
    def init(self, rows: Rows) -> Rows:
        retreated = torch.zeros_like(rows["age"], dtype=torch.bool)
        return super().init(rows) | {"retreated": retreated}

    def step(self, rows: Rows, seen: Seen) -> Rows:
        point, clean = rows["point"], rows["clean"]
        delta = point - clean
        state = self.remember(rows, seen, self.norm.size(delta))
        from_point = move_to_plane(self.norm, point, seen.loss, seen.gradient)
        clean_height = seen.loss - total(seen.gradient * delta)
        from_clean = move_to_plane(self.norm, clean, clean_height, seen.gradient)
        near, far = (self.norm.size(move).clamp_min(1e-8) for move in (from_point, from_clean))
        pull = per_row((near / (near + far)).clamp_max(0.1), point)
        onward = point.add(from_point, alpha=1.05).lerp(clean.add(from_clean, alpha=1.05), pull)
        # Stepping back from an adversarial point belongs to the iteration that reached it.
        retreat = seen.adversarial & ~rows["retreated"]
        point = choose(retreat, clean.add(delta, alpha=0.9), onward.clamp_(0, 1))
        return self.ending(state | {"retreated": retreat}, point, rows["age"] + ~retreat)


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
