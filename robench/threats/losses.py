"""What attacks maximise: one value for each row.

Rows always have a `label`. A `target` is the class that must be reached. A `rival` is a class to
push toward where any wrong class will do. `soft` probabilities stand in for the label or target.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from robench.runtime.rows import Rows
from robench.spec.errors import RobenchError, first_line
from robench.spec.plugins import resolve

Loss = Callable[[Tensor, Rows], Tensor]
ClassLoss = Callable[[Tensor, Tensor], Tensor]  # of logits and classes; rises away from them


def logit_of(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.gather(1, classes[:, None])[:, 0]


def others(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.scatter(1, classes[:, None], -torch.inf)


def directed(away_from: ClassLoss, away_from_soft: ClassLoss | None = None) -> Loss:
    """Leave the label or, if there is a class to aim for, approach that."""

    def loss(logits: Tensor, rows: Rows) -> Tensor:
        aim = rows.get("target", rows.get("rival"))
        if away_from_soft and "soft" in rows:
            return away_from_soft(logits, rows["soft"]) * (1 if aim is None else -1)
        return away_from(logits, rows["label"]) if aim is None else -away_from(logits, aim)

    return loss


def _log_odds(logits: Tensor, classes: Tensor) -> Tensor:
    """Rises with cross-entropy and shares its gradient's direction, but never saturates."""
    return others(logits, classes).logsumexp(1) - logit_of(logits, classes)


def _log_squared_error(logits: Tensor, classes: Tensor) -> Tensor:
    """The log of the squared error between softmax and one-hot, exact where softmax is not."""
    spread = others(logits, classes).softmax(1).square().sum(1)
    return 2 * logsigmoid(_log_odds(logits, classes)) + spread.log1p()


def _lead_of_others(logits: Tensor, classes: Tensor) -> Tensor:
    return others(logits, classes).max(1).values - logit_of(logits, classes)


def _soft_cross_entropy(logits: Tensor, probabilities: Tensor) -> Tensor:
    # Relative to the likeliest class, whose own gradient would be a difference of two ones.
    top = probabilities.argmax(1)
    relative = (logits - logit_of(logits, top)[:, None]).scatter(1, top[:, None], 0)
    return -(probabilities * relative.log_softmax(1).where(probabilities > 0, 0)).sum(1)


cross_entropy = directed(_log_odds, _soft_cross_entropy)
progress = directed(_lead_of_others)


def divergence(logits: Tensor, rows: Rows) -> Tensor:
    """KL from the clean prediction, or from soft labels. Toward a class it is cross-entropy."""
    if "target" in rows or "rival" in rows:
        return cross_entropy(logits, rows)
    # Rows lack the clean logits only in the pass that finds them.
    start = rows.get("soft", rows.get("clean_logits", logits.detach()).softmax(1))
    return _soft_cross_entropy(logits, start) + start.xlogy(start).sum(1)


def margin(logits: Tensor, rows: Rows) -> Tensor:
    if "rival" in rows:
        return logit_of(logits, rows["rival"]) - logit_of(logits, rows["label"])
    return progress(logits, rows)


def dlr(logits: Tensor, rows: Rows) -> Tensor:
    """The margin over the spread of the top logits. With too few classes: the margin itself."""
    needed = 4 if "rival" in rows or "target" in rows else 3
    if logits.shape[1] < needed:
        return margin(logits, rows)
    top = logits.topk(needed, dim=1).values
    return margin(logits, rows) / (top[:, 0] - top[:, 2:].mean(1) + 1e-12)


LOSSES: dict[str, Loss] = {
    "ce": cross_entropy,
    "mse": directed(_log_squared_error),
    "margin": margin,
    "dlr": dlr,
    "kl": divergence,
}
HARD_LOSSES = [LOSSES[name] for name in ("mse", "margin", "dlr")]  # have no form for soft labels


def loss_for(setting: Any) -> Loss:
    """From a name, or the user's own function or its import path."""
    if isinstance(setting, str) and setting in LOSSES:
        return LOSSES[setting]
    function = setting if callable(setting) else resolve(setting)

    def checked(logits: Tensor, classes: Tensor) -> Tensor:
        contract = "It is called as loss(logits, labels) and returns one value for each image."
        try:
            values = function(logits, classes)
        except Exception as error:
            raise RobenchError(f"attack.loss failed: {first_line(error)}. {contract}") from error
        differentiable = getattr(values, "requires_grad", False) or not logits.requires_grad
        if getattr(values, "shape", None) != classes.shape[:1] or not differentiable:
            raise RobenchError(f"attack.loss gave no differentiable value per image. {contract}")
        return values

    return directed(checked, checked)
