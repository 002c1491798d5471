"""From a caller's tensors to a chunk, and on to the loop that suits the attack."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from robench.attacks.base import Plan
from robench.engine.chunk import Chunk
from robench.engine.iterates import takes_even_steps
from robench.engine.model_on_data import class_number
from robench.models import Classifier, Pipeline, load_model
from robench.models.holding import precision_of
from robench.run.batch import attack_batch, in_hand, plan_of, within_memory
from robench.run.following import Follower, Request, TrainingMode
from robench.runtime import noise
from robench.search.sizes import BatchSizes
from robench.spec.arguments import Arguments
from robench.spec.errors import RobenchError
from robench.spec.settings import TARGET_RULES, Settings, checked_settings
from robench.threats.losses import HARD_LOSSES, divergence
from robench.threats.norms import NORMS

PIXEL_ROUNDING = 1e-5  # as from resizing, or from undoing a normalisation
LOGITS_AT_ONCE = 256


class _Function(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


def classifier_of(model: Any, normalisation: dict[str, Tensor] | None) -> Classifier:
    if not callable(model):
        if normalisation:
            raise RobenchError("A model from a name or card normalises for itself.")
        return load_model(model)
    network = model if isinstance(model, nn.Module) else _Function(model)
    lists: dict[str, Any] = {k: one.flatten().tolist() for k, one in (normalisation or {}).items()}
    # There is no need to hash its weights.
    return Classifier(type(model).__name__, Pipeline(network, **lists), "", "")


def settings_of(arguments: Arguments, attacks: list[dict[str, Any]]) -> Settings:
    values = arguments.values
    settings = checked_settings(
        attack=attacks,
        eps=1 if values["eps"] is None else values["eps"],
        seed=values["seed"] or 0,
        **{key: values[key] for key in ("norm", "precision", "batch_size")},
    )
    if len(settings.radii) > 1:
        raise RobenchError("Give one eps. For a sweep, use robench.evaluate.")
    return settings


def checked_images(images: Tensor, dtype: torch.dtype) -> Tensor:
    """A copy inside [0,1]. `dtype` is the one that the caller's images were rounded to."""
    low, high = torch.stack(images.aminmax()).tolist()
    rounding = max(PIXEL_ROUNDING, 2 * torch.finfo(dtype).eps)
    if not -rounding <= low <= high <= 1 + rounding:
        raise RobenchError(
            f"The images range from {low:.7g} to {high:.7g}, not within [0,1]. Clamp them, move "
            "any normalisation into the model, or call set_normalization_used(mean, std)."
        )
    return images.clamp(0, 1)


def check_batch(images: Any, labels: Any) -> None:
    if not (isinstance(images, Tensor) and images.ndim == 4 and images.is_floating_point()):
        raise RobenchError("Give float images of shape (N, C, H, W).")
    if labels is None:
        return
    soft = isinstance(labels, Tensor) and labels.ndim == 2 and labels.is_floating_point()
    if not isinstance(labels, Tensor) or labels.shape[: 1 if soft else None] != images.shape[:1]:
        raise RobenchError(
            "Give labels or targets as a tensor with a class for each image, or as float "
            "probabilities of shape (N, classes)."
        )


class Caller:
    """One model, and what lasts from one call to the next."""

    def __init__(self, classifier: Classifier) -> None:
        self.classifier, self._follower = classifier, Follower(classifier)
        self._planned: tuple[Settings, Plan] | None = None
        self._images_seen = 0

    def device_for(self, images: Tensor | None) -> torch.device:
        """The weights', unless only the images are on an accelerator."""
        network = self.classifier.module.network
        weight = next(chain(network.parameters(), network.buffers()), None)
        devices = [one.device for one in (weight, images) if one is not None]
        return next((one for one in devices if one.type != "cpu"), torch.device("cpu"))

    def logits(self, images: Tensor) -> Tensor:
        chunk = self._chunk(images, torch.zeros(len(images)))

        def read(batch_size: int | None) -> Tensor:
            return BatchSizes(batch_size or 1).call(modules[0], chunk.images(slice(None)))

        with in_hand(self.classifier, images.device) as modules:
            return within_memory(read, LOGITS_AT_ONCE, chunk)

    def attack(
        self,
        arguments: Arguments,
        settings: Settings,
        images: Tensor,
        labels: Tensor | None,
        target: str | int | Tensor | None,
        training: TrainingMode | None,
    ) -> Tensor:
        if not self._planned or self._planned[0] is not settings:
            self._planned = settings, plan_of(settings, self.classifier.module)
        plan, values, generator = self._planned[1], arguments.values, torch.get_rng_state()
        single, unbounded = plan.single, values["eps"] is None
        breaks_only = bool(values.get("early_stop"))
        repeats = settings.attacks[0].get("restarts", 1) > 1
        plain = single is not None and takes_even_steps(single) and not (repeats or breaks_only)
        if unbounded:
            if not plan.whole_curve:
                raise RobenchError(f"{arguments.signature.name} needs a radius. Give eps.")
            settings = replace(settings, radii=(NORMS[settings.norm].diameter(images),))

        rule = "dataset" if isinstance(target, Tensor) else self._rule(str(target))
        soft = _soft(target if isinstance(target, Tensor) else labels if rule == "none" else None)
        targets = _classes(target) if isinstance(target, Tensor) else None
        diverges = single is not None and single.loss is divergence and rule == "none"
        if labels is None and targets is not None:
            labels = (targets == 0).long()  # the goal is the target, so any other class will do
        elif labels is None:
            unread = plain and diverges and self.classifier.reject is None
            labels = torch.zeros(len(images)) if unread else self.logits(images).argmax(1)
        if soft is not None and (not plain or (single and single.loss in HARD_LOSSES)):
            raise RobenchError(
                "Soft labels need the ce or kl loss, or your own, in an attack that returns its "
                "last iterate without restarts. Give classes instead."
            )
        if diverges and soft is None and single and single.starts_clean:
            raise RobenchError("loss=kl has no gradient at the clean image. Use TPGD or PGD.")
        if training and not plain:
            raise RobenchError(
                "A break can only be confirmed in eval mode. Call set_model_training_mode(False)."
            )

        # With a seed, counting on makes each call draw afresh, and a whole program repeatable.
        seed, first = settings.seed, self._images_seen
        if values["seed"] is None:
            seed, first = int(torch.randint(2**62, (), device="cpu")), 0
        self._images_seen += len(images)
        chunk = replace(self._chunk(images, labels, seed, first), targets=targets)
        if not plain:
            return attack_batch(self.classifier, chunk, settings, rule, breaks_only)
        keeps = arguments.signature.keeps_breaks and soft is None
        request = Request(chunk, settings, plan, rule, soft, keeps, training)
        adversarial = self._follower.attack(request)
        if not self._follower.draws(request):
            torch.set_rng_state(generator)
        return adversarial

    def _chunk(self, images: Tensor, labels: Tensor, seed: int = 0, first: int = 0) -> Chunk:
        module, ids = self.classifier.module, [str(first + at) for at in range(len(images))]
        for name, buffer in module.named_buffers(recurse=False):  # its mean and std
            setattr(module, name, buffer.to(self.device_for(None)))
        keys = noise.image_keys(seed, ids)
        return Chunk(ids, images, _classes(labels), keys, dtype=precision_of(module))

    def _rule(self, target: str) -> str | int:
        if target == "dataset":
            raise RobenchError("A batch has no targets of its own. Pass them as a tensor.")
        if target.lower() in TARGET_RULES:
            return target.lower()
        return class_number(target, self.classifier, "target", None)


def _classes(labels: Tensor) -> Tensor:
    return (labels.argmax(1) if labels.ndim == 2 else labels).to("cpu", torch.int64, copy=True)


def _soft(labels: Tensor | None) -> Tensor | None:
    if labels is None or labels.ndim != 2:
        return None
    if not ((labels >= 0).all() & ((labels.float().sum(1) - 1).abs() < 0.02).all()):
        raise RobenchError("Soft labels must be probabilities, which add up to 1 for each image.")
    return labels.detach().clone()
