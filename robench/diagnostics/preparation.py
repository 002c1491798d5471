"""Prepares a model and puts it through the preflight, with the checks that come free."""

from dataclasses import replace

import torch

from robench.attacks.base import Plan
from robench.attacks.gradient import GradientAttack
from robench.diagnostics import preflight, quick
from robench.engine.model_on_data import ModelOnData
from robench.engine.prepared import PreparedModel
from robench.engine.sweep import Sweep
from robench.runtime.device import out_of_memory
from robench.spec.errors import RobenchError
from robench.spec.settings import Settings
from robench.store import Check

OVERSHOOTS = "one step overshoots"
PREFLIGHT_BATCH = 16
OVERSHOOT_RISE = 0.25  # on so few images, only a gross rise means anything


def no_memory(name: str) -> RobenchError:
    return RobenchError(
        f"{name} runs out of memory on a single image. Free the device, or choose another. "
        "Finished work is kept."
    )


def prepare_model(pair: ModelOnData, settings: Settings, device: torch.device) -> PreparedModel:
    for most in (None, 8, 4, 2, 1):
        try:
            limits = [size for size in (settings.batch_size, most) if size]
            return _prepared(pair, settings, device, min(limits, default=None))
        except Exception as error:
            if not out_of_memory(error):
                raise
    raise no_memory(pair.name)


def _prepared(
    pair: ModelOnData, settings: Settings, device: torch.device, batch_size: int | None
) -> PreparedModel:
    sample = preflight.spread_sample(pair).to(device)
    small = min(batch_size or PREFLIGHT_BATCH, PREFLIGHT_BATCH)
    # A module with tags is a model in training, whose curve starts at chance and may end in NaN.
    training = bool(pair.classifier.tags and not pair.classifier.card)
    preflight.check_fit(pair, pair.target(settings.target), sample, small, may_be_nan=training)
    prepared = PreparedModel(pair.name, *pair.modules(device), sample, batch_size, pair.reject)
    model = preflight.in_batches(prepared.judge.logits, small)
    if training and (fault := preflight.collapse(pair.name, prepared.logits)):
        prepared.untrained = fault
    elif settings.preflight and (fault := preflight.accuracy_fault(pair, model, sample)):
        if not training:
            raise RobenchError(f"{fault} To go on regardless, set preflight=false.")
        prepared.untrained = f"{fault} If it is still untrained, that is to be expected."
    return prepared


def overshoot_checks(prepared: PreparedModel, plan: Plan, settings: Settings) -> list[Check]:
    """One step at one radius has no curve to give it away, so try a shorter step on the probe."""
    attack = plan.single
    one_step = isinstance(attack, GradientAttack) and attack.steps == 1
    if not one_step or len(settings.radii) > 1 or settings.target != "none":
        return []
    engine = prepared.plain_engine(prepared.batch_size)
    radii = (settings.radii[0] / 4, settings.radii[0])
    right = Sweep(engine, prepared.sample, radii, early_stop=False).complete(plan).correct.sum(0)
    total = len(prepared.sample.ids)
    evidence = f"Of {total} images, {right[1]} survive one step, and {right[0]} a quarter step."
    risen = right[1] - right[0] > OVERSHOOT_RISE * total
    return [replace(quick.verdict(OVERSHOOTS, risen, evidence, quick.USE_AUTO), this_run_only=True)]
