"""The only source of verdicts: the user's own model, unmodified and at full precision."""

from dataclasses import dataclass

import torch
from torch import Tensor

from robench.runtime.device import ModelFn, out_of_memory, true_float32
from robench.runtime.rows import Rows
from robench.spec.errors import RobenchError
from robench.threats.losses import others
from robench.threats.norms import Norm, within

NO_CLASS = -1  # the prediction from logits that are not finite
DRAWS_IF_RANDOM = 15


def predictions(logits: Tensor) -> Tensor:
    # amax hands on a NaN. A logit of minus infinity only rules its class out.
    return torch.where(logits.amax(1).isfinite(), logits.argmax(1), NO_CLASS)


class InvalidImage(RobenchError):
    """An adversarial image that breaks the rules. `image` is its place in the chunk."""

    def __init__(self, message: str, image: int = 0) -> None:
        super().__init__(message)
        self.image = image


@dataclass(frozen=True)
class Judge:
    model: ModelFn
    draws: int = 1
    layout: torch.memory_format = torch.contiguous_format

    def logits(self, images: Tensor) -> Tensor:
        # A copy, in case the model writes to its input.
        with torch.no_grad(), true_float32():
            return self.model(images.clone(memory_format=self.layout))

    def answer(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and predictions. A randomised model is right if most fresh draws are."""
        drawn = torch.stack([self.logits(images) for _ in range(self.draws)])
        if self.draws == 1:
            return drawn[0], predictions(drawn[0])
        votes = torch.nn.functional.one_hot(drawn.argmax(2), drawn.shape[2]).sum(0).float()
        right = 2 * votes.gather(1, labels[:, None])[:, 0] > self.draws
        predicted = torch.where(right, labels, others(votes, labels).argmax(1))
        return drawn.mean(0), torch.where(drawn.amax((0, 2)).isfinite(), predicted, NO_CLASS)

    def verdicts(self, images: Tensor, rows: Rows, norm: Norm, bounded: bool = True) -> Rows:
        """Prediction and distance for each image, which must be in [0,1] and in its ball."""
        distance = norm.size(images - rows["clean"])
        low, high = images.amin((1, 2, 3)), images.amax((1, 2, 3))
        in_range = (low >= 0) & (high <= 1)
        fair = in_range & within(distance, rows["eps"]) if bounded else in_range
        if not fair.all():
            at = int((~fair).nonzero()[0])
            fault = f"has pixels from {low[at]:.6g} to {high[at]:.6g}, outside [0,1]"
            if in_range[at]:
                fault = (
                    f"is at {norm.name} distance {distance[at]:.6g}, past eps={rows['eps'][at]:.6g}"
                )
            raise InvalidImage(fault, int(rows["image"][at]))
        return {"prediction": self.answer(images, rows["label"])[1], "distance": distance}


def judge_for(model: ModelFn, images: Tensor) -> Judge:
    """The judge for `model`: with repeated draws if it is randomised, else in the faster layout."""
    plain = Judge(model)
    first = plain.logits(images)
    if any(_differs(plain.logits(images), first) for _ in range(2)):
        return Judge(model, DRAWS_IF_RANDOM)
    if images.device.type == "cpu":
        # The same numbers in the order that the CPU's convolutions use, a third faster.
        reordered = Judge(model, layout=torch.channels_last)
        try:
            if not _differs(reordered.logits(images), first):
                return reordered
        except Exception as error:  # `view` on activations, for one
            if out_of_memory(error):
                raise
    return plain


def _differs(logits: Tensor, reference: Tensor) -> bool:
    scale = reference.nan_to_num(0, 0, 0).abs().amax(1, keepdim=True)
    return bool(((logits - reference).abs() > 2e-5 * scale).any())
