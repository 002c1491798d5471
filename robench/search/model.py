"""Losses and input gradients from a search model."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field

import torch
from torch import Tensor

from robench.attacks.base import Attack
from robench.runtime.device import ModelFn
from robench.runtime.flags import float32_as
from robench.runtime.rows import Rows, per_row
from robench.search.sizes import BatchSizes
from robench.threats.goal import Goal
from robench.threats.norms import LINF

MOST_FLAT = 0.2  # the odd image has no gradient even in an honest network


@dataclass(frozen=True)
class Search:
    model: ModelFn
    name: str
    rounded: bool = False  # whether it computes with fewer digits than float32 has
    tolerance: float = 0.0  # its typical error in the gap between two logits
    scale: float = 1.0  # lifts float16 gradients clear of underflow
    draws: int = 1  # of a randomised model, to average
    forwards: int = 1  # passes in one call of `model`
    is_judge: bool = False  # whether it is the unmodified model, so that its logits are verdicts
    faithful: bool = True  # whether its logits stand for the model's own
    replayable: bool = False  # whether a CUDA graph may record it
    tf32: bool = False
    goal: Goal = field(default_factory=Goal)
    sizes: BatchSizes = field(default_factory=BatchSizes)

    def logits(self, images: Tensor, labels: Tensor) -> Tensor:
        return self.goal.scores(self.sizes.call(self.model, images).to(images.dtype), labels)

    def look(self, attack: Attack, rows: Rows) -> Rows:
        """`logits` and `loss` at each row's point, and whether they are `finite`."""
        with self._arithmetic():
            drawn = [self.logits(rows["point"], rows["label"]) for _ in range(self.draws)]
        logits = drawn[0] if self.draws == 1 else torch.stack(drawn).mean(0)
        finite = logits.amax(1).isfinite()
        return {"logits": logits, "loss": attack.loss(logits, rows), "finite": finite}

    def differentiate(self, attack: Attack, rows: Rows) -> Rows:
        """As `look`, with the `gradient`, and whether it is `steep` (not all zero)."""
        with self._arithmetic(), torch.enable_grad():
            seen = self._draw(attack, rows)
            for _ in range(1, self.draws):
                seen = {name: seen[name] + new for name, new in self._draw(attack, rows).items()}
        if self.draws > 1:
            seen = {name: summed / self.draws for name, summed in seen.items()}
        peak = LINF.size(seen["gradient"])
        seen["gradient"].nan_to_num_(0, 0, 0)
        finite = seen["logits"].amax(1).isfinite() & peak.isfinite()
        return seen | {"finite": finite, "steep": peak > 0}

    def against_each(self, attack: Attack, rows: Rows, rivals: Tensor) -> Iterator[Rows]:
        """The gradient toward each column of `rivals`, from one forward pass where that works."""
        point, shared = rows["point"].detach().requires_grad_(), None
        if self.draws == 1:
            with self._arithmetic(), torch.enable_grad():
                shared = self.logits(point, rows["label"])
        for rival in rivals.T:
            aimed, seen = rows | {"rival": rival}, None
            if shared is not None:
                # Compiled and checkpointed models may refuse a second backward pass.
                with suppress(RuntimeError), self._arithmetic(), torch.enable_grad():
                    seen = self._backward(attack, aimed, point, shared, again=True)
            shared = shared if seen else None
            yield seen or self.differentiate(attack, aimed)

    def _arithmetic(self) -> AbstractContextManager[None]:
        return float32_as("tf32") if self.tf32 else nullcontext()

    def _draw(self, attack: Attack, rows: Rows) -> Rows:
        point = rows["point"].detach().requires_grad_()
        output = self.logits(attack.view(point, rows), rows["label"])
        return self._backward(attack, rows, point, output)

    def _backward(
        self, attack: Attack, rows: Rows, point: Tensor, output: Tensor, again: bool = False
    ) -> Rows:
        logits = output.detach().requires_grad_()
        loss = attack.loss(logits, rows)
        (pull,) = torch.autograd.grad(loss.sum(), logits)
        gradient = None
        # Whatever the loss's own scale, each row's backward pass starts at the same size.
        shrink = LINF.size(pull).clamp_min(1e-30) / self.scale
        if output.requires_grad:
            # A scalar, as torch spends half a second on importing sympy to check a seed.
            seeded = (output * (pull / shrink[:, None])).sum()
            (gradient,) = torch.autograd.grad(seeded, point, None, again, allow_unused=True)
        scaled = torch.empty_like(point)
        if gradient is None:
            scaled.zero_()
        else:
            torch.mul(gradient, per_row(shrink, gradient), out=scaled)
        return {"logits": logits.detach(), "loss": loss.detach(), "gradient": scaled}


def gradients_fail(answer: Rows) -> bool:
    flat = answer["finite"] & ~answer["steep"]
    return bool(~answer["finite"].all() or flat.float().mean() > MOST_FLAT)


def on_a_copy(model: ModelFn, layout: torch.memory_format = torch.contiguous_format) -> ModelFn:
    """For code that may write to its input."""
    return lambda images: model(images.clone(memory_format=layout))


def without_gradient(model: ModelFn) -> ModelFn:
    return lambda images: model(images.detach().clone())


def with_surrogate(model: ModelFn, surrogate: ModelFn) -> ModelFn:
    """The model's own logits, with the surrogate's gradient."""

    def logits(images: Tensor) -> Tensor:
        smooth = surrogate(images.clone())
        with torch.no_grad():
            real = model(images.detach().clone())
        return real + (smooth - smooth.detach())

    return logits
