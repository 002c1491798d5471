"""Picks the fastest search model that agrees with the user's own on real images."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from robench.attacks.base import Attack
from robench.runtime.device import cpu_has_bfloat16, out_of_memory
from robench.runtime.rows import Rows, batches, join
from robench.search.copies import candidates
from robench.search.model import Search
from robench.threats.losses import cross_entropy, goal_gap
from robench.threats.norms import EUCLIDEAN, total

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
FLOAT16_SCALES = (256.0, 1.0)
# For a half-precision copy and a float32 one: the error in the logits, as a share of their
# spread, and the least cosine between gradients.
MOST_ERROR = {True: 0.04, False: 1e-3}
LEAST_COSINE = {True: 0.85, False: 0.99}
SMALLEST_BFLOAT16_STEP = 0.9 / 255  # per pixel; below it, rounding weakens attacks

PROBE = Attack(norm=EUCLIDEAN, steps=0, loss=cross_entropy)


class Probe:
    """A few real images, and what a trusted search model says of them."""

    def __init__(self, trusted: Search, images: Tensor, labels: Tensor, batch_size: int) -> None:
        self.rows = {"point": images, "label": labels}
        self.batch_size = batch_size
        self.truth = self.seen_by(trusted)

    def seen_by(self, search: Search) -> Rows:
        return join([search.differentiate(PROBE, r) for r in batches(self.rows, self.batch_size)])

    def verified(self, build: Callable[[], Search]) -> Search | None:
        """What `build` makes, with its tolerance, if it runs and agrees."""
        try:
            search = build()
            seen = self.seen_by(search)
        except Exception as error:  # users' code may do anything to a tracer or a new dtype
            if out_of_memory(error):
                raise
            return None
        truth = self.truth
        deviation = _centred(seen["logits"] - truth["logits"]).square().mean().sqrt()
        spread = _centred(truth["logits"]).square().mean().sqrt()
        cosine = total(EUCLIDEAN.unit(seen["gradient"]) * EUCLIDEAN.unit(truth["gradient"]))
        cosine = torch.where(truth["steep"], cosine, 1)
        if not (
            (seen["finite"] | ~truth["finite"]).all()
            and deviation <= MOST_ERROR[search.rounded] * spread
            and cosine.mean() >= LEAST_COSINE[search.rounded]
        ):
            return None
        gaps = goal_gap(seen["logits"], self.rows) - goal_gap(truth["logits"], self.rows)
        return replace(search, tolerance=gaps.square().mean().sqrt().item())


def automatic_precision(device: torch.device, smallest_step: float) -> str:
    """`smallest_step` is what the smallest radius allows each pixel."""
    if device.type == "cuda":
        return "fp16"
    return "bf16" if cpu_has_bfloat16() and smallest_step >= SMALLEST_BFLOAT16_STEP else "fp32"


def fastest_copy(model: nn.Module, precision: str, probe: Probe) -> Search | None:
    rounded = precision != "fp32"
    for name, build in candidates(model, DTYPES[precision]):
        for scale in FLOAT16_SCALES if precision == "fp16" else (1.0,):
            search = probe.verified(
                lambda: Search(build(), f"{precision} {name}", rounded, scale=scale)  # noqa: B023
            )
            if search:
                return search
    return None


def _centred(logits: Tensor) -> Tensor:
    logits = logits.nan_to_num(0, 0, 0)
    return logits - logits.mean(1, keepdim=True)
