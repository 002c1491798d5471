"""Follows the gradient averaged over the ball, which leads past the hollows of a rough loss."""

from dataclasses import dataclass

import torch

from robench.attacks.apgd import WithInertia, cosine
from robench.attacks.base import Seen
from robench.runtime import noise
from robench.runtime.rows import Rows

FIRST_STEP = 0.3  # as a share of eps
SPREAD = 1.7  # of the scatter at first, as a share of eps
SCATTERED = 0.8  # the share of the steps over which that fades
MEMORY = 0.7


@dataclass(frozen=True, kw_only=True)
class Averaged(WithInertia):
    """A `centre` climbs. The model sees points that are scattered around it, inside the ball."""

    def init(self, rows: Rows) -> Rows:
        state = super().init(rows)
        return state | {"centre": state["point"], "mean": torch.zeros_like(rows["clean"])}

    def step(self, rows: Rows, seen: Seen) -> Rows:
        age, clean = rows["age"], rows["clean"]
        mean = seen.gradient.add(rows["mean"], alpha=MEMORY)
        length = rows["eps"] * cosine(FIRST_STEP, 0, age, self.steps)
        moved = self.glide(rows["centre"], mean, length, rows)
        scatter = noise.uniform(noise.derive(rows["key"], age), *clean.shape[1:]) - 0.5
        fading = (1 - (age + 1) / (SCATTERED * self.steps)).clamp_min(0)
        spread = rows["eps"] * fading * (2 * SPREAD / self.norm.diameter(clean))
        point = self.moved(moved["point"], scatter.to(clean.dtype), spread, rows)
        return moved | {"point": point, "centre": moved["point"], "mean": mean}
