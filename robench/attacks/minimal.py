"""What attacks share that look for the closest adversarial point."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from robench.attacks.base import Attack, OpenSweep, Plan, Seen, Stage
from robench.attacks.stages import with_rivals
from robench.runtime.rows import Rows, choose, count, per_row, take
from robench.threats.norms import Norm, total
from robench.threats.norms.sparse import SparseNorm, room_toward

NEWTON_STEPS = 6
TINY = 1e-20
ENOUGH = 0.99  # of the way to a plane


def move_to_plane(norm: Norm, start: Tensor, height: Tensor, slope: Tensor) -> Tensor:
    """The shortest move inside [0,1] that takes a linear function from `height` to zero."""
    downhill = slope * per_row(-height.sign(), slope)
    heading, weight, room = downhill.sign(), slope.abs(), room_toward(downhill, start)
    if isinstance(norm, SparseNorm):
        return norm.cheapest(weight, room, height.abs()).view_as(start).mul_(heading)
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


def rise_needed(seen: Seen) -> Tensor:
    """A little past the boundary, or a search would creep up on a tie for ever."""
    return 2 * seen.doubt - seen.loss


def adam(direction: Tensor, rows: Rows, age: Tensor) -> tuple[Tensor, Rows]:
    """Adam's move at a rate of one, and its `mean` and `spread`, which start as zeros."""
    mean, spread = rows["mean"].lerp(direction, 0.1), rows["spread"].lerp(direction**2, 0.001)
    age = per_row(age + 1, mean).to(mean.dtype)
    scale = (spread / (1 - 0.999**age)).sqrt_().add_(1e-8).mul_(1 - 0.9**age)
    return mean / scale, {"mean": mean, "spread": spread}


@dataclass(frozen=True, kw_only=True)
class Minimal(Attack):
    minimal: ClassVar[bool] = True

    def init(self, rows: Rows) -> Rows:
        far = torch.full_like(rows["eps"], torch.inf)
        return {"point": rows["clean"], "best": rows["clean"], "best_size": far}

    def remember(self, rows: Rows, adversarial: Tensor, size: Tensor) -> Rows:
        closer = adversarial & (size < rows["best_size"])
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


@dataclass(frozen=True, kw_only=True)
class Converging(Minimal):
    """A row may be done before its steps run out."""

    def init(self, rows: Rows) -> Rows:
        return super().init(rows) | {"stride": torch.ones_like(rows["age"])}

    def ending_if(self, done: Tensor, state: Rows, point: Tensor, age: Tensor) -> Rows:
        stride = torch.where(done, self.steps - age, 1)
        return self.ending(state | {"stride": stride}, point, age + stride)

    def steps_taken(self, state: Rows) -> Tensor:
        return state["stride"]


def toward_the_nearest(
    sweep: OpenSweep, jobs: Rows, norm: Norm, most: int, head_start: float = 0
) -> Rows:
    """The jobs, each with that of its likeliest rivals whose linearised boundary is nearest.

    With `head_start`, each may get a `start` at that share of the way there.
    """

    def nearest(rows: Rows, answers: Iterator[Seen]) -> Rows:
        clean, rival = rows["clean"], rows["rivals"][:, 0].clone()
        least, moves = torch.full_like(rows["eps"], torch.inf), torch.zeros_like(clean)
        for candidate, seen in zip(rows["rivals"].T, answers, strict=True):
            # The pixel range only lengthens a move, so most classes are out before it is found.
            open_ = (ENOUGH * seen.loss.abs() < least * norm.dual(seen.gradient)).nonzero()[:, 0]
            if not len(open_):
                continue
            height, slope = seen.loss[open_], seen.gradient[open_]
            move = move_to_plane(norm, clean[open_], height, slope)
            size, in_range = norm.size(move), total(move * slope) >= -ENOUGH * height
            nearer = in_range & (size < least[open_])
            at = open_[nearer]
            least[at], moves[at], rival[at] = size[nearer], move[nearer], candidate[at]
        start = {"start": clean.add(moves, alpha=head_start).clamp_(0, 1)} if head_start else {}
        return {"rival": rival} | start

    pairs, ruler = with_rivals(sweep, jobs, most), Attack(norm=norm, steps=1)
    if sweep.goal.reject is not None:  # a rival must beat two logits, and one gradient shows one
        return take(pairs, pairs["rival"] != sweep.goal.reject)
    return jobs | sweep.measure(ruler, jobs, pairs["rival"].view(count(jobs), -1), nearest)


def to_the_end(run: Callable[[OpenSweep, Rows], None], passes: int) -> Plan:
    """The plan for a `run` that finds distances, so that no radius is close enough to stop."""
    stage = Stage(lambda sweep, jobs: run(sweep, jobs | {"eps": 0 * jobs["eps"]}), minimal=True)
    return Plan((stage,), passes, exact=True)


def to_the_nearest_class(attack: Minimal, settings: dict[str, Any], passes: int) -> Plan:
    """It follows the class that leads, so run it again where another's boundary looks nearer."""

    def run(sweep: OpenSweep, jobs: Rows) -> None:
        sweep.run(attack, jobs, settings["name"])
        if settings["targets"] and sweep.targets is None:
            aimed = toward_the_nearest(sweep, jobs, attack.norm, settings["targets"])
            missed = (aimed["rival"] != sweep.closest_class(aimed)) | (
                sweep.goal.reject is not None
            )
            sweep.run(attack, take(aimed, missed), settings["name"])

    return to_the_end(run, passes)
