"""Adversarial images for one batch, confirmed by the judge, with nothing stored."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor, nn

from robench.attacks.base import Plan
from robench.attacks.plans import plan_for
from robench.diagnostics.preflight import checked_logits, in_batches
from robench.diagnostics.routed import Diagnoses, sweep_class
from robench.engine.chunk import Chunk
from robench.engine.loop import Engine
from robench.engine.prepared import PreparedModel
from robench.models import Classifier
from robench.models.holding import held, placed
from robench.run.outputs import adversarial_images
from robench.runtime.device import evaluation_mode, out_of_memory, profile_of
from robench.search.sizes import SMALLEST_SHAPE
from robench.spec.errors import RobenchError
from robench.spec.settings import Settings
from robench.threats.norms import NORMS

Result = TypeVar("Result")


@contextmanager
def in_hand(classifier: Classifier, device: torch.device) -> Iterator[list[nn.Module]]:
    """The model and any surrogate, ready to attack. All that this changes is restored."""
    modules = [module for module in (classifier.module, classifier.surrogate) if module]
    with evaluation_mode(device), held(modules), profile_of(device).forked_generators():
        yield [placed(module, device) for module in modules]


def within_memory(
    work: Callable[[int | None], Result], batch_size: int | None, chunk: Chunk
) -> Result:
    """`work` at this batch size, or at the first half or quarter of it that fits."""
    while True:
        try:
            return work(batch_size)
        except Exception as error:
            if not out_of_memory(error):
                raise
            if batch_size == 1:
                raise RobenchError(
                    "The model runs out of memory on a single image. Free the device."
                ) from error
        batch_size = max(min(batch_size or len(chunk.ids), len(chunk.ids)) // 2, 1)
        profile_of(chunk.pixels.device).free_memory()


def prepared_for(
    classifier: Classifier, modules: list[nn.Module], chunk: Chunk, batch_size: int | None
) -> PreparedModel:
    name, (model, surrogate) = classifier.name, [*modules, None][:2]
    assert model is not None
    few = in_batches(model, min(batch_size or SMALLEST_SHAPE, SMALLEST_SHAPE))
    check_classes(chunk, "none", checked_logits(name, few, chunk.images(slice(2))).shape[1])
    return PreparedModel(name, model, surrogate, chunk, batch_size, classifier.reject)


def check_classes(chunk: Chunk, target: str | int, classes: int) -> None:
    fixed = torch.tensor(target if isinstance(target, int) else 0)
    for numbers in (chunk.labels, chunk.targets if target == "dataset" else None, fixed):
        if numbers is not None and not 0 <= numbers.min() <= numbers.max() < classes:
            raise RobenchError(f"Labels and targets must be from 0 to {classes - 1}.")


def plan_of(settings: Settings, model: nn.Module) -> Plan:
    """Several attacks follow one another, each on the images that those before it left."""
    first, *rest = plans = [plan_for(one, NORMS[settings.norm], model) for one in settings.attacks]
    if not rest:
        return first
    return Plan(
        tuple(stage for plan in plans for stage in plan.stages),
        sum(plan.passes for plan in plans),
        requires_gradient=any(plan.requires_gradient for plan in plans),
        adaptive=any(plan.adaptive for plan in plans),
    )


def attack_batch(
    classifier: Classifier,
    chunk: Chunk,
    settings: Settings,
    target: str | int,
    breaks_only: bool = False,
) -> Tensor:
    """Adversarial images for a chunk, on its device, at the largest radius.

    They are last iterates where the attack has any, unless `breaks_only` asks for a confirmed
    break or else the clean image.
    """

    def attacked(batch_size: int | None) -> Tensor:
        prepared = prepared_for(classifier, modules, chunk, batch_size)
        check_classes(chunk, target, prepared.logits.shape[1])
        plan = plan_of(settings, modules[0])
        attack, radii = settings.attacks[0], settings.radii[-1:]
        plan = replace(plan, single=None) if breaks_only else plan
        engine = _engine(prepared, plan, settings, len(chunk.ids))
        kind = sweep_class(Diagnoses(prepared, NORMS[settings.norm]), plan)
        sweep = kind(engine, chunk, radii, target, plan.single is None, keep_last=True)
        if plan.single is None or attack.get("restarts", 1) > 1:
            sweep.complete(plan)
        return adversarial_images(sweep, plan, radii[0], attack["name"])

    with in_hand(classifier, chunk.pixels.device) as modules:
        profile_of(chunk.pixels.device).seed(int(chunk.keys[0]))  # for the model's own draws
        return within_memory(attacked, settings.batch_size, chunk)


def _engine(prepared: PreparedModel, plan: Plan, settings: Settings, images: int) -> Engine:
    attack, profile = settings.attacks[0], prepared.profile
    seconds = images * plan.passes * prepared.cost.seconds
    if settings.precision != "auto" or seconds >= profile.seconds_that_repay_a_copy:
        norm, radii = NORMS[settings.norm], settings.radii[-1:]
        precision = prepared.precision(settings.precision, plan, norm, radii)
        return prepared.engine(plan, attack, precision)
    engine = prepared.engine(plan, attack, "none")
    if profile.exact_precision == "tf32" and prepared.copyable and engine.search.is_judge:
        draft = replace(engine.search, name="tf32", tf32=True, rounded=True, is_judge=False)
        if search := prepared.probe.verified(draft, lambda: draft.model):
            engine.search, engine.opener = search, None
    return engine
