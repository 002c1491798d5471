"""FAB (Croce and Hein, 2020): steps to the linearised boundary, biased toward the clean image."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from robench.attacks.base import Plan, Seen
from robench.attacks.minimal import Minimal, move_to_plane
from robench.attacks.stages import looped
from robench.runtime.rows import Rows, choose, per_row
from robench.threats.norms import Norm, total


@dataclass(frozen=True, kw_only=True)
class Fab(Minimal):
    def init(self, rows: Rows) -> Rows:
        retreated = torch.zeros_like(rows["age"], dtype=torch.bool)
        return super().init(rows) | {"retreated": retreated}

    def step(self, rows: Rows, seen: Seen) -> Rows:
        point, clean = rows["point"], rows["clean"]
        delta = point - clean
        state = self.remember(rows, seen.adversarial, self.norm.size(delta))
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

    def steps_taken(self, state: Rows) -> Tensor:
        return ~state["retreated"]


def plan(settings: dict[str, Any], norm: Norm, model: nn.Module) -> Plan:
    return looped(Fab(norm=norm, steps=settings["steps"]), settings)
