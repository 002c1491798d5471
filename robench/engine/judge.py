"""The only source of verdicts: the user's own model, unmodified and at full precision."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from robench.runtime.device import ModelFn
from robench.search.sizes import BatchSizes
from robench.threats.goal import NO_CLASS, Goal, predictions
from robench.threats.losses import logit_of, others

DRAWS_IF_RANDOM = 16  # in each round of a vote
ROUNDS = 16
DECISIVE = 4  # standard deviations; chance gives that once in 30,000 votes
HOPELESS = 0.2  # a smaller share of the draws as a lead would not be decisive by the last round


class Answer(NamedTuple):
    logits: Tensor  # their mean over draws
    prediction: Tensor
    passes: Tensor


@dataclass(frozen=True)
class Judge:
    """To be used in `evaluation_mode`."""

    model: ModelFn
    draws: int = 1
    layout: torch.memory_format = torch.contiguous_format
    sizes: BatchSizes = field(default_factory=BatchSizes)

    def logits(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            return self.sizes.call(self.forward, images)

    def forward(self, images: Tensor) -> Tensor:
        # A copy, in case the model writes to its input.
        return self.model(images.clone(memory_format=self.layout))

    def answer(
        self, images: Tensor, labels: Tensor, goal: Goal | None = None, last: Tensor | None = None
    ) -> Answer:
        """Clean images are scored as they are, and an attack's by its `goal`.

        A randomised model is right if most fresh draws are. An attack may ask thousands of times,
        and would win a close vote by luck, so only its `last` point is decided by a bare majority.
        """
        scores = (goal or Goal()).scores
        if self.draws == 1:
            logits = scores(self.logits(images), labels)
            return Answer(logits, predictions(logits), torch.ones_like(labels))
        last = torch.ones_like(labels, dtype=torch.bool) if last is None else last
        passes, voting = torch.zeros_like(labels), torch.arange(len(labels), device=labels.device)
        for round_ in range(ROUNDS):
            points, own = images[voting], labels[voting]
            drawn = torch.stack([scores(self.logits(points), own) for _ in range(self.draws)])
            if not round_:
                summed, votes = torch.zeros_like(drawn[0]), torch.zeros_like(drawn[0])
            summed[voting] += drawn.sum(0)
            votes[voting] += torch.nn.functional.one_hot(drawn.argmax(2), drawn.shape[2]).sum(0)
            passes[voting] += self.draws
            against = passes - 2 * logit_of(votes, labels)
            decided = against.abs() >= DECISIVE * passes.sqrt()
            voting = (~decided & (last | (against > HOPELESS * passes))).nonzero()[:, 0]
            if not len(voting):
                break
        wrong = (against >= 0) & (decided | last)
        predicted = torch.where(wrong, others(votes, labels).argmax(1), labels)
        predicted = torch.where(summed.amax(1).isfinite(), predicted, NO_CLASS)
        return Answer(summed / passes[:, None], predicted, passes)
