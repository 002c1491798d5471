"""Adversarial images for one batch, with nothing stored."""

import torch
from torch import Tensor

from robench.attacks.plans import plan_for
from robench.diagnostics.preflight import checked_logits, in_batches
from robench.engine.chunk import Chunk
from robench.engine.prepared import PreparedModel
from robench.engine.sweep import Sweep
from robench.models import Classifier
from robench.models.holding import held, placed
from robench.run.outputs import adversarial_images
from robench.runtime.device import evaluation_mode, profile_of
from robench.spec.errors import RobenchError
from robench.spec.settings import Settings
from robench.threats.norms import NORMS


def attack_batch(
    classifier: Classifier, chunk: Chunk, settings: Settings, target: str | int
) -> Tensor:
    """Adversarial images for a chunk, on its device, at the largest radius."""
    device, norm, attack = chunk.pixels.device, NORMS[settings.norm], settings.attacks[0]
    modules = [module for module in (classifier.module, classifier.surrogate) if module]
    with evaluation_mode(device), held(modules), profile_of(device).forked_generators():
        model, *surrogate = (placed(module, device) for module in modules)
        classes = checked_logits(
            classifier.name,
            in_batches(model, min(settings.batch_size or 16, 16)),
            chunk.images(slice(2)),
        ).shape[1]
        wanted = chunk.targets if target == "dataset" else None
        for numbers in (
            chunk.labels,
            wanted,
            torch.tensor(target if isinstance(target, int) else 0),
        ):
            if numbers is not None and not 0 <= numbers.min() <= numbers.max() < classes:
                raise RobenchError(f"Labels and targets must be from 0 to {classes - 1}.")
        prepared = PreparedModel(
            classifier.name,
            model,
            next(iter(surrogate), None),
            chunk,
            settings.batch_size,
            classifier.reject,
        )
        plan, radii = plan_for(attack, norm, model), settings.radii[-1:]
        precision = prepared.precision(settings.precision, plan, norm, radii)
        seconds = len(chunk.ids) * plan.passes * prepared.cost.seconds
        # The weights may change between calls, so a copy would have to be made each time.
        if settings.precision == "auto" and seconds < prepared.profile.seconds_that_repay_a_copy:
            precision = "none"
        engine = prepared.engine(plan, attack, precision)
        cascade = plan.single is None or attack.get("restarts", 1) > 1
        sweep = Sweep(engine, chunk, radii, target, plan.single is None, keep_last=True)
        if cascade:
            sweep.complete(plan)
        return adversarial_images(sweep, plan, radii[0], attack["name"])
