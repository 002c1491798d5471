"""Models and their data, loaded and held for the length of a command."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from robench.data import hold_data, open_images
from robench.engine.model_on_data import ModelOnData
from robench.models import Classifier, load_models
from robench.models.holding import held
from robench.run.job import Job
from robench.run.zero_shot import fitted
from robench.runtime.device import evaluation_mode
from robench.runtime.generators import seeded
from robench.spec.errors import RobenchError
from robench.spec.pixels import Preprocessing
from robench.spec.settings import Settings


@contextmanager
def loaded(
    model: Any, data: Any, settings: Settings, device: torch.device
) -> Iterator[list[ModelOnData]]:
    """Loaders and factories may draw from the global generators too."""
    with evaluation_mode(device), seeded(settings.seed, device):
        pairs = _pairs(model, data, settings)
        both = ((one.classifier.module, one.classifier.surrogate) for one in pairs)
        with held([module for modules in both for module in modules if module is not None]):
            yield pairs


def in_turns(jobs: list[Job]) -> list[list[Job]]:
    """All at once, or model by model if their weights are too many to hold together."""
    if any(job.transfers for job in jobs) or not any(job.pair.classifier.shelved for job in jobs):
        return [jobs]
    pairs = dict.fromkeys(job.pair for job in jobs)
    return [[job for job in jobs if job.pair is pair] for pair in pairs]


def _pairs(model: Any, data: Any, settings: Settings) -> list[ModelOnData]:
    classifiers, kept = load_models(model, settings.tags), hold_data(data, settings.seed)
    classifiers = [fitted(one, kept, settings.seed) for one in classifiers]
    shared = _shared_pixels(classifiers) if settings.transfer else None
    images = cache(partial(open_images, kept, seed=settings.seed))  # checkpoints share theirs
    return [
        ModelOnData(
            one,
            images(shared or one.preprocessing, one.classes),
            settings.seed,
            f"{shared}; other input sizes are a bilinear resize of that" if shared else None,
        )
        for one in classifiers
    ]


def _shared_pixels(classifiers: list[Classifier]) -> Preprocessing | None:
    """That of the model with the largest input, unless all have the same."""
    steps = [one.preprocessing for one in classifiers]
    if len(classifiers) < 2:
        raise RobenchError("transfer=true needs two models or more, as in model=[A,B].")
    if len({one.channels for one in steps} - {None}) > 1:
        raise RobenchError("transfer=true needs models that all take grey, or all take colour.")
    if len({one.classes for one in classifiers} - {None}) > 1:
        raise RobenchError("transfer=true needs models with the same classes in the same order.")
    if len({str(one) for one in steps}) == 1:
        return None
    if not all(one.size for one in steps):
        raise RobenchError("For transfer between different input sizes, give every card a crop.")
    return max(steps, key=lambda one: np.prod(one.size or 0))
