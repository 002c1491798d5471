"""One image before and after an attack: a photo, or an image of a data set."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from robench.data import hold_data, open_images, read_photo
from robench.diagnostics.preflight import checked_logits
from robench.engine.chunk import Chunk
from robench.engine.judge import Judge
from robench.engine.model_on_data import ModelOnData, class_number
from robench.models import Classifier
from robench.models.holding import held, placed, precision_of
from robench.models.loading import each_model
from robench.report import example_figure
from robench.report.drawing import render
from robench.run.batch import attack_batch
from robench.run.zero_shot import fitted
from robench.runtime import noise
from robench.runtime.device import evaluation_mode, pick_device
from robench.spec.attack import spec_of
from robench.spec.errors import RobenchError, unknown
from robench.spec.radii import radius_labels
from robench.spec.settings import TARGET_RULES, Settings
from robench.store import Manifest
from robench.threats.goal import gives_probabilities


@dataclass(frozen=True)
class Shown:
    text: str
    png: bytes


@dataclass(frozen=True)
class _Example:
    model: Classifier  # with the logits that count
    chunk: Chunk
    names: dict[int, str]  # of those logits
    target: str | int
    about: str = ""


def show(
    model: Any,
    data: dict[str, Any],
    image: str | None,
    label: object,
    settings: Settings,
    run: Manifest | None = None,
) -> Shown:
    """With `run`, it takes that run's model from among several, and the first attack."""
    device = pick_device(settings.device)
    is_file = image is not None and Path(image).expanduser().is_file()
    is_photo = is_file or not (run or data["name"] != "sample" or str(image).isdecimal())
    with evaluation_mode(device):
        kept = None if is_photo else hold_data(data, settings.seed)
        models = (fitted(one, kept, settings.seed) for one in each_model(model))
        classifier = _of_run(models, run) if run else next(models)
        if not run and (next(models, None) or settings.attacks[1:]):
            raise RobenchError("show takes one model and one attack. Name one of each.")
        grey = classifier.preprocessing.channels == 1 and not classifier.preprocessing.size
        if is_photo and image is None and grey:  # it has no way to fit the bundled photo
            kept = hold_data(data, settings.seed)
        with held(filter(None, (classifier.module, classifier.surrogate))):
            if kept is None:
                pixels = read_photo(image, classifier.preprocessing, data.get("background"))
                example = _photo(classifier, pixels.to(device), label, settings)
            elif label is not None:
                raise RobenchError("An image of a data set has its own label. Leave label= out.")
            else:
                images = open_images(
                    kept, classifier.preprocessing, classifier.classes, settings.seed
                )
                example = _by_id(ModelOnData(classifier, images, settings.seed), image, settings)
            return _drawn(example, settings)


def _of_run(models: Iterable[Classifier], run: Manifest) -> Classifier:
    moved = None
    for one in models:
        if one.weights_hash == run.model["weights_hash"]:
            if one.origin == run.model.get("origin"):
                return one
            moved = one if one.name == run.model["name"] else moved or one
    if moved is None:
        raise RobenchError(
            f"The weights of {run.model['name']} have changed since that run. Repeat the run, or "
            "name the model and the data in place of run=."
        )
    return moved


def _photo(model: Classifier, pixels: Tensor, label: object, settings: Settings) -> _Example:
    if settings.target == "dataset":
        raise RobenchError("A photo has no target of its own. Give a class, or target=random.")
    keys, labels = noise.image_keys(settings.seed, ["photo"]), torch.zeros(1, dtype=torch.int64)
    chunk = Chunk(["photo"], pixels, labels, keys, dtype=precision_of(model.module))
    if label is None:
        labels[0] = _logits(model, chunk.images(slice(None))).argmax()
    else:
        labels[0] = class_number(str(label), model, "label", None)
    target: str | int = settings.target
    if target not in TARGET_RULES:
        target = class_number(settings.target, model, "target", None)
    return _Example(
        model, chunk, dict(enumerate(model.classes.names if model.classes else ())), target
    )


def _by_id(pair: ModelOnData, image: str | None, settings: Settings) -> _Example:
    images, device = pair.images, pick_device(settings.device)
    positions = {id_: at for ids in (images.key_names, images.ids) for at, id_ in enumerate(ids)}
    if image is not None and image not in positions:
        raise RobenchError(f"{unknown('image id', image, images.ids[:1000])} It is no file either.")
    chunk, _ = pair.read([0 if image is None else positions[image]])
    if not chunk.ids:
        raise RobenchError(f"Image {image} is corrupt. Choose another.")
    named = dict(enumerate(images.classes.names if images.classes else ()))
    names = {at: named.get(one, f"class {one}") for at, one in enumerate(images.logits or named)}
    modules: Any = dict(zip(("module", "surrogate"), pair.modules(device), strict=True))
    label = int(chunk.labels[0])
    about = f"Image:  {chunk.ids[0]}, labelled {names.get(label, label)}\n"
    model = replace(pair.classifier, **modules)
    return _Example(model, chunk.to(device), names, pair.target(settings.target), about)


def _drawn(example: _Example, settings: Settings) -> Shown:
    model, clean, attack = example.model, example.chunk.images(slice(None)), settings.attacks[0]
    before = _describe(example, clean)
    adversarial = attack_batch(model, example.chunk, settings, example.target)
    after, eps = _describe(example, adversarial), radius_labels(settings.radii, settings.norm)[-1]
    name = " ".join([model.name, *(f"{key}={value}" for key, value in model.tags.items())])
    title = attack.get("title") or spec_of(attack).title.format(**attack)
    caption = f"{name}, {title}, {settings.norm} eps = {eps}"
    pictures = [one[0].permute(1, 2, 0).cpu().numpy() for one in (clean, adversarial)]
    png = render(example_figure(pictures[0], pictures[1], before, after, caption), "png")
    return Shown(f"{caption}\n{example.about}Before: {before}\nAfter:  {after}", png)


def _logits(model: Classifier, image: Tensor) -> Tensor:
    return checked_logits(model.name, Judge(placed(model.module, image.device)).logits, image)


def _describe(example: _Example, image: Tensor) -> str:
    logits = _logits(example.model, image)
    confidence, number = (logits if gives_probabilities(logits) else logits.softmax(1))[0].max(0)
    return f"{example.names.get(int(number), f'class {number}')} ({confidence:.1%})"
