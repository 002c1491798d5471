"""Attacks as functions of a batch: `robench.BIM(model, eps=8/255)(images, labels)`."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from robench.attacks.plans import plan_for
from robench.diagnostics.preflight import checked_logits
from robench.engine.model_on_data import class_number, placed, precision_of
from robench.engine.prepared import PreparedModel
from robench.engine.sweep import Chunk, Sweep
from robench.models import Classifier, Pipeline, load_model
from robench.run.outputs import adversarial_images
from robench.runtime import noise
from robench.runtime.device import evaluation_mode
from robench.spec.errors import RobenchError
from robench.spec.settings import TARGET_RULES, Settings, checked_settings
from robench.threats.norms import NORMS

SECONDS_THAT_REPAY_A_COPY = {"cpu": 0.5, "cuda": 0.1}


def attack_batch(
    classifier: Classifier, chunk: Chunk, settings: Settings, target: str | int
) -> Tensor:
    """Adversarial images for a chunk, on its device, at the largest radius."""
    device, norm, attack = chunk.pixels.device, NORMS[settings.norm], settings.attacks[0]
    modules = [module for module in (classifier.module, classifier.surrogate) if module]
    with evaluation_mode([*modules], device):
        model, *surrogate = (placed(module, device) for module in modules)
        classes = checked_logits(classifier.name, model, chunk.images(slice(2))).shape[1]
        wanted = chunk.targets if target == "dataset" else None
        for numbers in (
            chunk.labels,
            wanted,
            torch.tensor(target if isinstance(target, int) else 0),
        ):
            if numbers is not None and not 0 <= numbers.min() <= numbers.max() < classes:
                raise RobenchError(f"Labels and targets must be from 0 to {classes - 1}.")
        prepared = PreparedModel(
            classifier.name, model, next(iter(surrogate), None), chunk, settings.batch_size
        )
        plan, radii = plan_for(attack, norm, model), settings.radii[-1:]
        precision = prepared.precision(settings.precision, plan, norm, radii)
        seconds = len(chunk.ids) * plan.passes * prepared.cost.seconds(device.type)
        # The weights may change between calls, so a copy would have to be made each time.
        if settings.precision == "auto" and seconds < SECONDS_THAT_REPAY_A_COPY[device.type]:
            precision = "none"
        engine = prepared.engine(plan, attack, precision)
        cascade = plan.single is None or attack.get("restarts", 1) > 1
        sweep = Sweep(engine, chunk, radii, target, plan.single is None, keep_last=True)
        if cascade:
            sweep.complete(plan)
        return adversarial_images(sweep, plan, radii[0], attack["name"])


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


class FGSM(BatchAttack):
    name = "fgsm"


class BIM(BatchAttack):
    name = "bim"


class PGD(BatchAttack):
    name = "pgd"


class MIFGSM(BatchAttack):
    name = "mifgsm"


class APGD(BatchAttack):
    name = "apgd"


class Square(BatchAttack):
    name = "square"


class FAB(BatchAttack):
    name = "fab"


class FMN(BatchAttack):
    name = "fmn"


class AutoAttack(BatchAttack):
    name = "autoattack"


class Auto(BatchAttack):
    name = "auto"
