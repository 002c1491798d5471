"""One photo before and after an attack."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from robench.api.callables import attack_batch
from robench.data import read_photo
from robench.diagnostics.preflight import checked_logits
from robench.diagnostics.quick import gives_probabilities
from robench.engine.judge import Judge
from robench.engine.model_on_data import class_number
from robench.engine.sweep import Chunk
from robench.models import Classifier, load_models
from robench.models.holding import placed, precision_of
from robench.report import example_figure
from robench.report.drawing import render
from robench.runtime import noise
from robench.runtime.device import pick_device
from robench.spec.errors import RobenchError
from robench.spec.radii import radius_labels
from robench.spec.settings import TARGET_RULES, Settings


@dataclass(frozen=True)
class Shown:
    before: str
    after: str
    caption: str
    png: bytes


def show(
    model: Any, photo: str | None, label: object, settings: Settings, data: dict[str, Any]
) -> Shown:
    classifier, *others = load_models(model)
    if others or len(settings.attacks) > 1 or settings.target == "dataset":
        raise RobenchError("show takes one model, one attack, and any target but `dataset`.")
    device = pick_device(settings.device)
    pixels = read_photo(photo, classifier.preprocessing, data.get("background"))
    chunk = _chunk(classifier, pixels.to(device), settings)
    judge, clean = Judge(placed(classifier.module, device)), chunk.images(slice(None))
    before = checked_logits(classifier.name, judge.logits, clean)[0]
    chunk.labels[0] = (
        before.argmax() if label is None else class_number(str(label), classifier, "label", None)
    )
    target: str | int = settings.target
    if target not in TARGET_RULES:
        target = class_number(settings.target, classifier, "target", None)
    adversarial = attack_batch(classifier, chunk, settings, target)
    texts = [_describe(classifier, logits) for logits in (before, judge.logits(adversarial)[0])]
    eps = radius_labels(settings.radii[-1:], settings.norm)[0]
    caption = f"{classifier.name}, {settings.attacks[0]['name']}, {settings.norm} eps = {eps}"
    pictures = [one[0].permute(1, 2, 0).cpu().numpy() for one in (clean, adversarial)]
    figure = example_figure(pictures[0], pictures[1], texts[0], texts[1], caption)
    return Shown(texts[0], texts[1], caption, render(figure, "png"))


def _chunk(classifier: Classifier, pixels: Tensor, settings: Settings) -> Chunk:
    keys, labels = noise.image_keys(settings.seed, ["photo"]), torch.zeros(1, dtype=torch.int64)
    return Chunk(["photo"], pixels, labels, keys, dtype=precision_of(classifier.module))


def _describe(classifier: Classifier, logits: Tensor) -> str:
    confidence, number = (logits if gives_probabilities(logits[None]) else logits.softmax(0)).max(0)
    name = classifier.classes.names[number] if classifier.classes else f"class {number}"
    return f"{name} ({confidence:.1%})"
