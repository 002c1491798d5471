"""Whether a model's answer rests on the image alone, and the judge that follows from that."""

import random
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from robench.engine.judge import DRAWS_IF_RANDOM, Judge
from robench.runtime.device import out_of_memory
from robench.runtime.generators import generator_states, seeded
from robench.search.sizes import BatchSizes, Cost
from robench.spec.errors import RobenchError

ROUNDING = 2e-5  # as a share of the largest logit
SLIGHT = 0.05  # dynamic quantisation, which takes its range from the batch, stays below this
REPEATS = (10, 32)
REPEAT_SECONDS = 0.005  # a cheap model gets the most tries anyway
GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)


def judge_for(name: str, model: nn.Module, images: Tensor, sizes: BatchSizes, cost: Cost) -> Judge:
    judge, images = Judge(model, sizes=sizes), images[:2]
    if _is_random(judge, model, images[:1], cost):
        judge = replace(judge, draws=DRAWS_IF_RANDOM)
    mixed = torch.cat([images[:1], (1 - images[-1:]) ** 3])
    first, beside_others = (_same_draws(judge, batch) for batch in (images[[0, -1]], mixed))
    change = difference(beside_others[:1], first[:1])
    # A model with a generator of its own cannot be made to draw the same again.
    repeats = range(REPEATS[1] if judge.draws > 1 and change > ROUNDING else 0)
    repeatable = all(torch.equal(_same_draws(judge, images[[0, -1]]), first) for _ in repeats)
    if change > SLIGHT and repeatable:
        raise RobenchError(
            f"{name}'s output for an image depends on the other images in its batch, as with batch "
            "statistics at test time. Fix that, or set batch_size=1 to show it each image alone."
        )
    if change > 10 * ROUNDING and repeatable:
        return replace(judge, sizes=BatchSizes(1))
    faster = replace(judge, layout=cost.profile.judge_layout)
    try:
        if faster != judge and difference(_same_draws(faster, mixed), beside_others) <= ROUNDING:
            return faster
    except Exception as error:  # `view` on activations, for one
        if out_of_memory(error):
            raise
    return judge


def difference(logits: Tensor, reference: Tensor) -> float:
    scale = reference.nan_to_num(0, 0, 0).abs().amax(1, keepdim=True)
    return float(((logits - reference).abs() / scale).nan_to_num(0).max())


def _same_draws(judge: Judge, images: Tensor) -> Tensor:
    with seeded(0, images.device):
        return judge.logits(images)


def _is_random(judge: Judge, model: nn.Module, image: Tensor, cost: Cost) -> bool:
    """A model may draw the same member many times running, so a sign of draws earns more tries."""
    before, first = generator_states(image.device), judge.logits(image)
    held = (value for layer in model.modules() for value in vars(layer).values())
    draws = generator_states(image.device) != before or any(isinstance(v, GENERATORS) for v in held)
    # A label or a vote hides its draws, until an attack brings the image to the boundary.
    if draws and (first.equal(first.round()) or len(first.cpu().unique()) < first.numel()):
        return True
    repeats = REPEATS[1] if draws else int(np.clip(REPEAT_SECONDS / cost.seconds, *REPEATS))
    return any(difference(judge.logits(image), first) > ROUNDING for _ in range(repeats))
