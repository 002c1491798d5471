"""What attacks share that look for the closest adversarial point."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from robench.attacks.base import Attack, Seen
from robench.runtime.rows import Rows, choose, per_row
from robench.threats.norms import Norm, total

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
        return state | {"point": choose(finished, state["best"], point)}

    def claims_a_break(self, rows: Rows) -> Tensor:
        return rows["best_size"].isfinite()
