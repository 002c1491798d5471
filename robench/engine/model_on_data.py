"""A model together with the images that it is evaluated on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from robench.data import ImageSet
from robench.engine.chunk import Chunk
from robench.models import Classifier
from robench.models.holding import placed, precision_of
from robench.runtime import noise
from robench.spec.errors import RobenchError
from robench.spec.settings import TARGET_RULES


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

    @property
    def reject(self) -> int | None:
        """The place of the logit that means "abstain", among those that count."""
        if self.classifier.reject is not None and self.images.logits:
            raise RobenchError(
                "A model with `reject` needs all its logits. Use dataset.logits=all."
            )
        return self.classifier.reject

    def read(self, positions: Sequence[int]) -> tuple[Chunk, np.ndarray]:
        """A chunk on the host, and the positions of its images: all but the skipped ones."""
        images = self.images
        batch = images.read(positions)
        kept = np.array([at for at in positions if at not in batch.skipped], np.int64)
        ids = [images.ids[at] for at in kept]
        targets = None if images.targets is None else self.to_logits(images.targets[kept])
        labels, dtype = self.to_logits(images.labels[kept]), precision_of(self.classifier.module)
        keys = noise.image_keys(self.seed, [images.key_names[at] for at in kept])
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
