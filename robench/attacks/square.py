"""Square (Andriushchenko et al., 2020): random search that needs no gradient.

Windows are masks over the whole image, so that each row has its own size and place.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from robench.attacks.base import Attack, Plan, Seen
from robench.attacks.stages import looped
from robench.runtime import noise
from robench.runtime.rows import Rows, choose, per_row
from robench.threats.losses import loss_for
from robench.threats.norms import EUCLIDEAN, Norm

FIRST_AREA = 0.8  # as a share of the image
HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
SCHEDULED_QUERIES = 10_000


class Window(NamedTuple):
    """Each pixel's position relative to the corner of a square."""

    down: Tensor  # (rows, 1, height, 1)
    across: Tensor  # (rows, 1, 1, width)
    side: Tensor  # (rows, 1, 1, 1)

    @classmethod
    def at(cls, top: Tensor, left: Tensor, side: Tensor, like: Tensor) -> "Window":
        height, width = (torch.arange(n, device=like.device) for n in like.shape[2:])
        top, left, side = (per_row(values.long(), like) for values in (top, left, side))
        return cls(height[:, None] - top, width - left, side)

    @classmethod
    def drawn(cls, draws: Tensor, side: Tensor, like: Tensor) -> "Window":
        height, width = like.shape[2:]
        top, left = draws[:, 0] * (height - side + 1), draws[:, 1] * (width - side + 1)
        return cls.at(top, left, side, like)

    def mask(self, dtype: torch.dtype) -> Tensor:
        down, across = ((place >= 0) & (place < self.side) for place in (self.down, self.across))
        return down.to(dtype) * across.to(dtype)


@dataclass(frozen=True, kw_only=True)
class Square(Attack):
    needs_gradient: ClassVar[bool] = False
    forgets_failures: ClassVar[bool] = True
    pace: float = 1.0  # how much sooner than usual the squares shrink

    def init(self, rows: Rows) -> Rows:
        point = self.start(rows)
        return {
            "point": point,
            "best": point,
            "best_loss": rows["eps"] - torch.inf,
            "stream": noise.derive(rows["key"], "windows"),
            "halvings": (point.new_tensor(HALVINGS) / self.pace).expand(len(point), -1),
        }

    def step(self, rows: Rows, seen: Seen) -> Rows:
        improved = seen.loss > rows["best_loss"]
        best = choose(improved, rows["point"], rows["best"])
        channels, height, width = best.shape[1:]
        halvings = (rows["age"][:, None] > rows["halvings"]).sum(1)
        side = (FIRST_AREA * height * width * 0.5**halvings).sqrt().round()
        needed = 5 + channels
        draws = noise.uniform(noise.skip(rows["stream"], rows["age"] * needed), needed)
        return {
            "point": self.mutate(best, side, draws[:, :5], draws[:, 5:, None, None], rows),
            "best": best,
            "best_loss": choose(improved, seen.loss, rows["best_loss"]),
        }

    def start(self, rows: Rows) -> Tensor:
        raise NotImplementedError

    def mutate(
        self, best: Tensor, side: Tensor, draws: Tensor, coins: Tensor, rows: Rows
    ) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class LinfSquare(Square):
    def start(self, rows: Rows) -> Tensor:
        channels, _, width = rows["clean"].shape[1:]
        return self._corner(noise.uniform(rows["key"], channels, 1, width), rows)

    def mutate(
        self, best: Tensor, side: Tensor, draws: Tensor, coins: Tensor, rows: Rows
    ) -> Tensor:
        window = Window.drawn(draws, side.clamp(1, min(best.shape[2:])), best)
        return best.lerp(self._corner(coins, rows), window.mask(best.dtype))

    def _corner(self, coins: Tensor, rows: Rows) -> Tensor:
        return (rows["clean"] + noise.signs(coins) * per_row(rows["eps"], coins)).clamp_(0, 1)


@dataclass(frozen=True, kw_only=True)
class L2Square(Square):
    def start(self, rows: Rows) -> Tensor:
        clean = rows["clean"]
        channels, height, width = clean.shape[1:]
        side = max(min(height, width) // 5, 1)
        down, across = height // side, width // side
        tile = torch.empty(1, 1, side, side, device=clean.device, dtype=clean.dtype)
        origin = torch.zeros(1, device=clean.device)
        pattern = _dipole(Window.at(origin, origin, origin + side, tile), clean.dtype)[0, 0]
        draws = noise.uniform(rows["key"], channels + 1, down, 1, across, 1)
        tiles = torch.where(draws[:, :1] < 0.5, pattern[:, None], pattern.T[:, None])
        tiles = (tiles * noise.signs(draws[:, 1:])).flatten(4, 5).flatten(2, 3)
        top, left = (height - down * side) // 2, (width - across * side) // 2
        delta = torch.zeros_like(clean)
        delta[..., top : top + down * side, left : left + across * side] = tiles
        return self.moved(clean, EUCLIDEAN.unit(delta), rows["eps"], rows)

    def mutate(
        self, best: Tensor, side: Tensor, draws: Tensor, coins: Tensor, rows: Rows
    ) -> Tensor:
        delta = best - rows["clean"]
        side = (side.clamp_min(3) // 2 * 2 + 1).clamp_max(min(best.shape[2:]))
        filled, emptied = (Window.drawn(draws[:, at:], side, best) for at in (0, 2))
        flip = per_row(draws[:, 4] < 0.5, best)
        turned = Window(
            torch.where(flip, filled.across, filled.down),
            torch.where(flip, filled.down, filled.across),
            filled.side,
        )
        inside = filled.mask(best.dtype)
        both = inside.maximum(emptied.mask(best.dtype))
        old = delta * inside
        new = _dipole(turned, best.dtype) * noise.signs(coins) + old / _channel_size(old)
        unused = (rows["eps"] ** 2 - EUCLIDEAN.size(delta) ** 2).clamp_min(0) / best.shape[1]
        mass = (per_row(unused, best) + _channel_size(delta * both) ** 2).sqrt()
        delta = delta * (1 - both) + new * (mass / _channel_size(new))
        return self.moved(rows["clean"], EUCLIDEAN.unit(delta), rows["eps"], rows)


def _channel_size(delta: Tensor) -> Tensor:
    return delta.square().sum((2, 3), keepdim=True).sqrt() + 1e-12


def _dipole(window: Window, dtype: torch.dtype) -> Tensor:
    """A bump above a dip, each peaking at the centre of its half of the window. Size one."""
    down, across, side = window
    upper = down < side // 2
    centre = torch.where(upper, side // 4, side // 2 + (side + 1) // 4)
    ring = (down - centre).abs().maximum((across - side // 2).abs())
    reach = max(ring.shape[2:]) + 2
    # sums[r] adds 1/k^2 for k up to r.
    sums = torch.arange(reach, device=side.device).to(dtype).pow(-2).nan_to_num(posinf=0).cumsum(0)
    bumps = (sums[side // 2 + 1] - sums[ring.clamp_max(reach - 1)]) * window.mask(dtype)
    return EUCLIDEAN.unit(EUCLIDEAN.unit(bumps * upper) - EUCLIDEAN.unit(bumps * ~upper))


SQUARES: dict[str, type[Square]] = {"linf": LinfSquare, "l2": L2Square}


def plan(settings: dict[str, Any], norm: Norm, model: nn.Module) -> Plan:
    loss = loss_for(settings["loss"])
    pace = SCHEDULED_QUERIES / settings["steps"] if settings["rescale"] else 1.0
    attack = SQUARES[norm.name](norm=norm, steps=settings["steps"], loss=loss, pace=pace)
    return looped(attack, settings)
