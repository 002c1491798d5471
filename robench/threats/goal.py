"""When a prediction is correct, when it is a success, and how far logits are from one."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from robench.runtime import noise
from robench.runtime.rows import Rows
from robench.spec.errors import RobenchError
from robench.threats.losses import logit_of, others, progress

NO_CLASS = -1  # the prediction from logits that are not finite
NO_TARGET = -1
Classes = TypeVar("Classes", Tensor, np.ndarray)


def predictions(logits: Tensor) -> Tensor:
    # amax hands on a NaN. A logit of minus infinity only rules its class out.
    return torch.where(logits.amax(1).isfinite(), logits.argmax(1), NO_CLASS)


def is_correct(prediction: Classes, label: Classes) -> Classes:
    return prediction == label


def is_success(prediction: Classes, label: Classes, target: Classes | None) -> Classes:
    return ~is_correct(prediction, label) if target is None else prediction == target


def goal_gap(logits: Tensor, rows: Rows) -> Tensor:
    """How far the logits are from the row's goal: positive until it is reached."""
    return -progress(logits, {name: rows[name] for name in ("label", "target") if name in rows})


def gives_probabilities(logits: Tensor) -> bool:
    return bool((logits >= 0).all() and ((logits.sum(1) - 1).abs() < 1e-4).all())


@dataclass(frozen=True)
class Goal:
    """Any wrong class, or a target."""

    target: str | int = "none"  # a rule's name, or a class
    reject: int | None = None  # the logit that means "abstain"

    def scores(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The logits that an attack must beat: to abstain on its image is as good as the label."""
        if self.reject is None:
            return logits
        # Where it ties with a wrong class, the model's own choice between the two must stand.
        refusal, digits = logits[:, self.reject], torch.finfo(logits.dtype)
        nudge = refusal.detach().abs().nan_to_num(posinf=0) * digits.eps + digits.tiny
        refusal = refusal + torch.where(logits.argmax(1) == self.reject, nudge, -nudge)
        safe = logit_of(logits, labels).maximum(refusal)
        lowest = logits.amin(1, keepdim=True).detach() - 1
        abstains = torch.arange(logits.shape[1], device=logits.device) == self.reject
        return torch.where(abstains, lowest, logits).scatter(1, labels[:, None], safe[:, None])

    def aimed(self, rows: Rows, logits: Tensor) -> Rows:
        """`rows` with their `target`, if any. Under the rule `dataset` they come with it."""
        labels = rows["label"]
        if self.reject is not None:
            _require_a_class(self.reject, self.target, rows.get("target"))
        if isinstance(self.target, int):
            return rows | {"target": torch.full_like(labels, self.target)}
        if self.target == "random":
            choices = logits.shape[1] - (self.reject is not None)
            draws = noise.uniform(noise.derive(noise.derive(rows["key"], "target"), labels))
            place = labels if self.reject is None else labels - (labels > self.reject).long()
            place = (place + (draws.double() * (choices - 1)).long() + 1) % choices
            return rows | {
                "target": place if self.reject is None else place + (place >= self.reject)
            }
        if self.target in ("runner_up", "least_likely"):
            ranks = logits if self.target == "runner_up" else -logits
            return rows | {"target": others(self.scores(ranks, labels), labels).argmax(1)}
        return rows


def _require_a_class(reject: int, target: str | int, listed: Tensor | None) -> None:
    if target == reject or (listed is not None and bool((listed == reject).any())):
        raise RobenchError(
            f"Target {reject} is the logit with which the model abstains, and that is never a "
            "break. Aim at one of its classes."
        )
