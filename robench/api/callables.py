"""Attacks as functions of a batch: `robench.BIM(model, eps=8/255)(images, labels)`."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from robench.engine.chunk import Chunk
from robench.engine.model_on_data import class_number
from robench.models import Classifier, Pipeline, load_model
from robench.models.holding import precision_of
from robench.run.batch import attack_batch
from robench.runtime import noise
from robench.spec.attack import attack_specs
from robench.spec.errors import RobenchError
from robench.spec.settings import TARGET_RULES, checked_settings


class BatchAttack:
    """`target` is a rule's name, a class, or a tensor with a class for each image.

    `options` are the attack's other settings, and `norm`, `precision`, `batch_size` and `seed`.
    """

    name: ClassVar[str]

    def __init__(
        self,
        model: Any,
        eps: float = 8 / 255,
        alpha: float | None = None,
        steps: int | None = None,
        target: str | int | Tensor | None = None,
        **options: Any,
    ) -> None:
        if isinstance(model, nn.Module):  # no need to hash its weights
            self._classifier = Classifier(type(model).__name__, Pipeline(model), "", "")
        else:
            self._classifier = load_model(model)
        shared = {key: options.pop(key) for key in _SHARED if key in options}
        if "decay" in options:  # torchattacks' name
            options["momentum"] = options.pop("decay")
        given = {"step_size": alpha, "steps": steps}
        options |= {key: value for key, value in given.items() if value is not None}
        self._settings = checked_settings(attack={"name": self.name} | options, eps=eps, **shared)
        if len(self._settings.radii) > 1:
            raise RobenchError("Give one eps. For a sweep, use robench.evaluate.")
        self._target, self._images_seen = target, 0

    def __call__(
        self, images: Tensor, labels: Tensor, target: str | int | Tensor | None = None
    ) -> Tensor:
        _check_batch(images, labels)
        if not len(images):
            return images.clone()
        target = self._target if target is None else target
        # Counting on makes each call draw afresh, and a whole program repeatable.
        ids = [str(self._images_seen + at) for at in range(len(images))]
        self._images_seen += len(images)
        module = self._classifier.module
        device = next((weight.device for weight in module.parameters()), images.device)
        with torch.inference_mode(False):
            pixels = images.detach().clone().to(device if device.type != "cpu" else images.device)
            targets = target.cpu().long().clone() if isinstance(target, Tensor) else None
            keys, labels = noise.image_keys(self._settings.seed, ids), labels.cpu().long().clone()
            if targets is not None and targets.shape != labels.shape:
                raise RobenchError("A tensor of targets must have one class for each image.")
            chunk = Chunk(ids, pixels, labels, keys, targets, precision_of(module))
            rule = "dataset" if isinstance(target, Tensor) else self._rule(str(target))
            return attack_batch(self._classifier, chunk, self._settings, rule).to(images)

    def _rule(self, target: str) -> str | int:
        if target == "dataset":
            raise RobenchError("A batch has no targets of its own. Pass them as a tensor.")
        if target.lower() in TARGET_RULES:
            return target.lower()
        return class_number(target, self._classifier, "target", None)


_SHARED = ("norm", "precision", "batch_size", "seed")


def _check_batch(images: Tensor, labels: Tensor) -> None:
    if images.ndim != 4 or labels.shape != images.shape[:1] or not images.is_floating_point():
        raise RobenchError("Give float images of shape (N, C, H, W) and labels of shape (N,).")
    if len(images) and not 0 <= images.min() <= images.max() <= 1:
        raise RobenchError(
            f"The images range from {images.min():.4g} to {images.max():.4g}, not within [0,1]. "
            "Move any normalisation into the model."
        )


CALLABLES = {
    spec.callable: type(spec.callable, (BatchAttack,), {"name": name, "__module__": "robench"})
    for name, spec in attack_specs().items()
    if spec.callable
}
