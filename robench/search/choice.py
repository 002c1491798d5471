"""Picks the fastest search model that agrees with the user's own on real images."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from robench.attacks.base import Attack
from robench.runtime.device import ModelFn, out_of_memory
from robench.runtime.rows import Rows, batches, join
from robench.search.copies import candidates
from robench.search.model import Search
from robench.spec.errors import first_line
from robench.threats.goal import goal_gap
from robench.threats.losses import cross_entropy
from robench.threats.norms import EUCLIDEAN, total

DTYPES = {
    "fp32": torch.float32,
    "tf32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
}
FLOAT16_SCALES = (256.0, 1.0)
# For a half-precision copy and a float32 one: the error in the logits, as a share of their
# spread, and the least cosine between gradients.
MOST_ERROR = {True: 0.04, False: 1e-3}
LEAST_COSINE = {True: 0.85, False: 0.99}

PROBE = Attack(norm=EUCLIDEAN, steps=0, loss=cross_entropy)


class Probe:
    """A few real images, and what a trusted search model says of them."""

    def __init__(
        self, trusted: Search, images: Tensor, labels: Tensor, refused: dict[str, str]
    ) -> None:
        self.trusted, self.rows, self.refused = trusted, {"point": images, "label": labels}, refused
        self.truth = self.seen_by(trusted)

    def seen_by(self, search: Search) -> Rows:
        return join([search.differentiate(PROBE, r) for r in batches(self.rows, search.sizes.most)])

    def verified(self, draft: Search, build: Callable[[], ModelFn]) -> Search | None:
        """`draft` on what `build` makes, with its tolerance, if that runs and agrees."""
        try:
            search = replace(draft, model=build())
            seen = self.seen_by(search)
        except Exception as error:  # users' code may do anything to a tracer or a new dtype
            if out_of_memory(error):
                raise
            self.refused[draft.name] = first_line(error)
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
            self.refused[draft.name] = (
                f"its logits are off by {deviation / spread:.1%} of their spread, and its "
                f"gradients have a cosine of {cosine.mean():.3f} with the model's"
            )
            return None
        gaps = goal_gap(seen["logits"], self.rows) - goal_gap(truth["logits"], self.rows)
        return replace(search, tolerance=gaps.square().mean().sqrt().item())


def fastest_copy(model: nn.Module, precision: str, probe: Probe) -> Search | None:
    tf32 = precision == "tf32"
    for name, build in candidates(model, DTYPES[precision]):
        for scale in FLOAT16_SCALES if precision == "fp16" else (1.0,):
            draft = replace(probe.trusted, name=f"{precision} {name}", scale=scale, tf32=tf32)
            draft = replace(draft, rounded=precision != "fp32", is_judge=False)
            if search := probe.verified(draft, build):
                probe.refused.pop(search.name, None)  # an earlier way to build it
                return search
    return None


def _centred(logits: Tensor) -> Tensor:
    logits = logits.nan_to_num(0, 0, 0)
    return logits - logits.mean(1, keepdim=True)
