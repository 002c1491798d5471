"""A model together with the images that it is evaluated on."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from robench.data import ImageSet, hold_data, open_images
from robench.engine.sweep import Chunk
from robench.models import Classifier, load_model
from robench.runtime import noise
from robench.spec.errors import RobenchError
from robench.spec.pixels import Preprocessing
from robench.spec.settings import TARGET_RULES, Settings


class _Resize(nn.Module):
    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.interpolate(x, self.size, mode="bilinear", antialias=True)


class _KeepLogits(nn.Module):
    def __init__(self, classes: list[int], device: torch.device) -> None:
        super().__init__()
        self.classes = nn.Buffer(torch.tensor(classes, device=device))

    def forward(self, logits: Tensor) -> Tensor:
        return logits.index_select(1, self.classes)


def precision_of(module: nn.Module) -> torch.dtype:
    tensors = chain(module.parameters(), module.buffers())
    return torch.float64 if any(one.dtype == torch.float64 for one in tensors) else torch.float32


def placed(module: nn.Module, device: torch.device) -> nn.Module:
    """`module` itself if it is on `device` at full precision, and otherwise a copy that is."""
    tensors = list(chain(module.parameters(), module.buffers()))
    half = any(one.dtype in (torch.float16, torch.bfloat16) for one in tensors)
    if half or any(one.device != device for one in tensors):
        module = copy.deepcopy(module).to(device)
    return module.float() if half else module


def class_number(given: str, classifier: Classifier, setting: str, images: ImageSet | None) -> int:
    if classes := classifier.classes or (images.classes if images else None):
        return classes.index(given)
    if not given.isdecimal():
        raise RobenchError(
            f"{setting}={given} is not a class number, and {classifier.name} has no class names. "
            f"Give a number, add `classes` to its card, or use {', '.join(TARGET_RULES[1:])}."
        )
    return int(given)


@dataclass(frozen=True, eq=False)
class ModelOnData:
    classifier: Classifier
    images: ImageSet
    seed: int
    shared_space: str | None = None

    @property
    def name(self) -> str:
        return self.classifier.name

    @cached_property
    def identities(self) -> pd.DataFrame:
        """A record is reused only for an image with the same id, content and label."""
        images = self.images
        parts = zip(images.ids, images.hashes, images.labels.tolist(), strict=True)
        hashes = [noise.text_key(repr(part)) for part in parts]
        return pd.DataFrame({"image_id": images.ids, "image_hash": np.array(hashes, np.int64)})

    def modules(self, device: torch.device) -> tuple[nn.Module, nn.Module | None]:
        """The model and its surrogate, from this pair's pixels to the logits that count."""

        def adapted(module: nn.Module) -> nn.Module:
            size, logits = self.classifier.preprocessing.size, self.images.logits
            before = [_Resize(size)] if size and size != self.images.preprocessing.size else []
            after = [_KeepLogits(logits, device)] if logits else []
            return nn.Sequential(*before, placed(module, device), *after)

        surrogate = self.classifier.surrogate
        return adapted(self.classifier.module), adapted(surrogate) if surrogate else None

    def read(self, positions: Sequence[int]) -> tuple[Chunk, np.ndarray]:
        """A chunk on the host, and the positions of its images: all but the skipped ones."""
        images = self.images
        batch = images.read(positions)
        kept = np.array([at for at in positions if at not in batch.skipped], np.int64)
        ids = [images.ids[at] for at in kept]
        targets = None if images.targets is None else self.to_logits(images.targets[kept])
        labels, dtype = self.to_logits(images.labels[kept]), precision_of(self.classifier.module)
        keys = noise.image_keys(self.seed, ids)
        return Chunk(ids, batch.pixels, labels, keys, targets, dtype), kept

    def target(self, setting: str) -> str | int:
        """A rule's name, or the position of a class among the logits that count."""
        images = self.images
        if setting == "dataset" and images.targets is None:
            raise RobenchError("target=dataset needs data with targets. Try target=random.")
        if setting in TARGET_RULES and setting != "dataset":
            return setting
        own = setting == "dataset"
        wanted = (
            images.targets if own else [class_number(setting, self.classifier, "target", images)]
        )
        if images.logits and not np.isin(np.asarray(wanted), images.logits).all():
            raise RobenchError(f"target={setting} lies outside the subset. Use dataset.logits=all.")
        return setting if own else int(self.to_logits(np.asarray(wanted))[0])

    def to_logits(self, classes: np.ndarray) -> Tensor:
        logits = self.images.logits
        return torch.tensor(np.searchsorted(logits, classes) if logits else classes)

    def from_classes(self, records: pd.DataFrame) -> pd.DataFrame:
        predicted = records["prediction"].to_numpy()
        return records.assign(prediction=np.where(predicted < 0, -1, self.to_logits(predicted)))

    def to_classes(self, records: pd.DataFrame) -> pd.DataFrame:
        """Records count in the model's own classes, whichever logits were scored."""
        if not self.images.logits:
            return records
        classes = np.array([*self.images.logits, -1])
        columns = ("label", "target", "clean_prediction", "prediction")
        return records.assign(**{name: classes[records[name]] for name in columns})


def load_models(model: Any) -> list[Classifier]:
    """From one model, a list, or a dict by name. A dict with a card's keys is one inline card."""
    if isinstance(model, Mapping) and not {"factory", "pretrained", "weights"} & model.keys():
        classifiers = [load_model(source, str(name)) for name, source in model.items()]
    else:
        classifiers = [*map(load_model, model if isinstance(model, list | tuple) else [model])]
    if not classifiers:
        raise RobenchError("The list of models is empty. Name one, such as resnet18.")
    distinct = {(one.name, one.hash): one for one in classifiers}
    names = [name for name, _ in distinct]
    return [
        replace(one, name=f"{one.name}-{one.hash[:6]}") if names.count(one.name) > 1 else one
        for one in distinct.values()
    ]


def modules_of(pairs: list[ModelOnData]) -> list[nn.Module]:
    both = ((one.classifier.module, one.classifier.surrogate) for one in pairs)
    return [module for modules in both for module in modules if module is not None]


def load_pairs(model: Any, data: Any, settings: Settings) -> list[ModelOnData]:
    classifiers, held = load_models(model), hold_data(data, settings.seed)
    shared = _shared_pixels(classifiers) if settings.transfer else None
    return [
        ModelOnData(
            one,
            open_images(held, shared or one.preprocessing, one.classes, settings.seed),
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
