"""FGSM, BIM, PGD and MI-FGSM, with input diversity and translation invariance: one loop."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from robench.attacks.base import Climb, Plan, Seen
from robench.attacks.stages import looped
from robench.runtime import noise
from robench.runtime.rows import Rows, choose, per_row
from robench.threats.losses import loss_for
from robench.threats.norms import LINF, Norm

SMALLEST_VIEW = 0.9  # of the image's side, under input diversity


@dataclass(frozen=True, kw_only=True)
class GradientAttack(Climb):
    forecasts: ClassVar[bool] = True
    step_size: float | None = None  # on the [0,1] scale
    relative_step: float = 0.25  # as a share of eps, where there is no step size
    momentum: float = 0.0
    diversity: float = 0.0  # the chance that a step sees a shrunken, shifted image
    smoothing: int = 0  # the side of a Gaussian kernel over the gradient

    def init(self, rows: Rows) -> Rows:
        point = clean = rows["clean"]
        if self.random_start:
            point = self.moved(clean, self.norm.draw(rows["key"], clean), rows["eps"], rows)
        return {"point": point} | ({"velocity": torch.zeros_like(clean)} if self.momentum else {})

    @property
    def shows_its_point(self) -> bool:
        return not self.diversity

    def view(self, point: Tensor, rows: Rows) -> Tensor:
        if not self.diversity:
            return point
        coin, side, left, top = noise.uniform(noise.derive(rows["key"], rows["age"]), 4).unbind(1)
        zoom = 1 / (SMALLEST_VIEW + (1 - SMALLEST_VIEW) * side)
        zero, slack = torch.zeros_like(zoom), zoom - 1
        affine = [zoom, zero, slack * (2 * left - 1), zero, zoom, slack * (2 * top - 1)]
        theta = torch.stack(affine, 1).view(-1, 2, 3).to(point.dtype)
        grid = functional.affine_grid(theta, list(point.shape), align_corners=False)
        shrunken = functional.grid_sample(point, grid, align_corners=False)
        return choose(coin < self.diversity, shrunken, point)

    def step(self, rows: Rows, seen: Seen) -> Rows:
        direction = _blurred(seen.gradient, self.smoothing) if self.smoothing else seen.gradient
        state = {}
        if self.momentum:
            direction = LINF.unit(direction)
            direction = direction / per_row(LINF.dual(direction).clamp_min(1), direction)
            direction = state["velocity"] = direction.add_(rows["velocity"], alpha=self.momentum)
        length = rows["eps"] * self.relative_step
        if self.step_size is not None:
            length = torch.full_like(length, self.step_size)
        ascent = self.norm.ascent(direction)
        return state | {"point": self.moved(rows["point"], ascent, length, rows)}


def _blurred(gradient: Tensor, side: int) -> Tensor:
    channels = gradient.shape[1]
    sigmas = (torch.arange(side, device=gradient.device) - side // 2) * (3 / max(side // 2, 1))
    bell = (-sigmas.square() / 2).softmax(0).to(gradient.dtype)
    for shape in ((side, 1), (1, side)):
        kernel = bell.view(shape).expand(channels, 1, *shape)
        gradient = functional.conv2d(gradient, kernel, padding="same", groups=channels)
    return gradient


def plan(settings: dict[str, Any], norm: Norm, model: nn.Module) -> Plan:
    own = {key: settings[key] for key in settings.keys() & GradientAttack.__dataclass_fields__}
    own |= {} if "steps" in settings else {"steps": 1, "relative_step": 1.0}
    own["loss"] = loss_for(settings["loss"])
    attack = GradientAttack(norm=norm, **own)
    return looped(attack, settings, overshoots=attack.relative_step > 0.5)
