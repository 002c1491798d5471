"""The inner attack of TRADES (Zhang et al., 2019): away from the clean image's own prediction."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import nn

from robench.attacks.base import Plan
from robench.attacks.gradient import GradientAttack
from robench.attacks.stages import looped
from robench.runtime import noise
from robench.runtime.rows import Rows
from robench.threats.losses import divergence
from robench.threats.norms import Norm

JITTER = 0.001  # the divergence has no gradient at the clean image itself


@dataclass(frozen=True, kw_only=True)
class Tpgd(GradientAttack):
    forecasts: ClassVar[bool] = False  # its loss says little about the margin
    random_start: bool = True

    def init(self, rows: Rows) -> Rows:
        clean = rows["clean"]
        jitter = noise.normal(rows["key"], *clean.shape[1:]).to(clean.dtype)
        return {"point": self.moved(clean, jitter, torch.full_like(rows["eps"], JITTER), rows)}


def plan(settings: dict[str, Any], norm: Norm, model: nn.Module) -> Plan:
    own = {key: settings[key] for key in settings.keys() & {"steps", "step_size", "relative_step"}}
    attack = Tpgd(norm=norm, loss=divergence, **own)
    return looped(attack, settings, overshoots=attack.relative_step > 0.5)
