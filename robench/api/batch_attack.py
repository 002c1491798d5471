"""Attacks as functions of a batch: `robench.BIM(model, eps=8/255)(images, labels)`.

They take torchattacks' arguments, and have its attributes and modes.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from robench.run.calling import Caller, check_batch, checked_images, classifier_of, settings_of
from robench.run.following import TrainingMode
from robench.spec.arguments import Arguments, Signature
from robench.spec.errors import RobenchError
from robench.spec.validation import checked, declared
from robench.threats.losses import others

Target = str | int | Tensor | None


class BatchAttack:
    """`target` is a rule's name, a class, or a tensor with a class for each image.

    The other arguments are the attack's settings, and `eps`, `norm`, `precision`, `batch_size`,
    `seed` and `verbose`. Each is also an attribute that can be set later.
    """

    signature: ClassVar[Signature]

    def __init__(self, model: Any, *arguments: Any, **options: Any) -> None:
        if hasattr(type(self), "forward"):
            raise RobenchError("robench never calls an attack's `forward`. Override `__call__`.")
        named = self.signature.named(arguments)
        for twice in named.keys() & options.keys():
            raise RobenchError(f"{self.signature.name} got {twice} twice.")
        self._normalisation: dict[str, Tensor] | None = None
        self._aim: Callable[[Tensor, Any], Tensor] | None = None
        self._mode = "default"
        self._device: torch.device | None = None
        self._training: TrainingMode | None = None
        self._use(Arguments.defaults(self.signature).changed(named | options))
        self.set_model(model)

    def __call__(
        self, images: Tensor, labels: Tensor | None = None, target: Target = None
    ) -> Tensor:
        """`labels` are classes or probabilities. Without them, they are the model's predictions."""
        check_batch(images, labels)
        if not len(images):
            return images.clone()
        with torch.inference_mode(False):
            pixels = images.detach().to(self._device or self._caller.device_for(images))
            pixels = pixels.to(torch.promote_types(pixels.dtype, torch.float32))
            pixels = checked_images(self.inverse_normalize(pixels), images.dtype)
            if target is None and self._aim:
                target = self._aim(pixels, None if labels is None else labels.to(pixels.device))
                labels = None if self._mode == "targeted(label)" else labels
                check_batch(images, "none" if target is None else target)
            elif isinstance(target := self.target if target is None else target, Tensor):
                check_batch(images, target)
            adversarial = self._caller.attack(
                self._arguments, self._settings, pixels, labels, target, self._training
            )
            if self.verbose:
                self._report(adversarial, target if isinstance(target, Tensor) else labels)
            return self.normalize(adversarial).to(images.dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not self._arguments.setting(name):
            raise AttributeError(f"{type(self).__name__} has no attribute '{name}'")
        return self._arguments.value(name)

    def __setattr__(self, name: str, value: Any) -> None:
        """A name that means nothing here is refused, unless it is a subclass's own."""
        known = "_arguments" in vars(self) and self._arguments.setting(name)
        subclassed = not type(self).__module__.startswith("robench")
        if name.startswith("_") or hasattr(type(self), name) or (subclassed and not known):
            super().__setattr__(name, value)
        else:
            self._use(self._arguments.changed({name: value}))

    def __repr__(self) -> str:
        shown = {name: getattr(self, name) for name in self.signature.takes or ["eps"]}
        shown |= {"attack_mode": self._mode, "normalization_used": bool(self._normalisation)}
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in shown.items())})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_caller": None}  # a copy of the search could not follow the weights

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.set_model(self._model)

    def attacks(self) -> list[dict[str, Any]]:
        """What it runs, as `evaluate` takes it."""
        return self._attacks(self._arguments)

    def set_model(self, model: Any) -> None:
        self._caller, self._model = Caller(classifier_of(model, self._normalisation)), model

    def set_device(self, device: str | torch.device) -> None:
        self._device = torch.empty(0, device=device).device

    model = property(lambda self: self._model, set_model)
    device = property(lambda self: self._device or self._caller.device_for(None), set_device)
    attack = property(lambda self: self.signature.name)
    attack_mode = property(lambda self: self._mode)
    normalization_used = property(lambda self: self._normalisation)
    targeted = property(lambda self: bool(self._aim) or self.target is not None)

    def get_mode(self) -> str:
        return self._mode

    def set_mode_default(self) -> None:
        self._set_mode("default", None, None, quiet=True)

    def set_mode_targeted_by_label(self, quiet: bool = False) -> None:
        """The labels of each call are its targets."""
        self._set_mode("targeted(label)", _the_labels, None, quiet)

    def set_mode_targeted_by_function(
        self, target_map_function: Callable[[Tensor, Tensor], Tensor], quiet: bool = False
    ) -> None:
        """The function takes a batch's images on the [0,1] scale and its labels."""
        self._set_mode("targeted(custom)", target_map_function, None, quiet)

    def set_mode_targeted_random(self, quiet: bool = False) -> None:
        self._set_mode("targeted(random)", None, "random", quiet)

    def set_mode_targeted_least_likely(self, kth_min: int = 1, quiet: bool = False) -> None:
        self._rank = checked("kth_min", kth_min, declared({"type": "int", "ge": 1}))
        aim, rule = (None, "least_likely") if self._rank == 1 else (self._kth_least_likely, None)
        self._set_mode("targeted(least-likely)", aim, rule, quiet)

    def set_model_training_mode(
        self,
        model_training: bool = False,
        batchnorm_training: bool = False,
        dropout_training: bool = False,
    ) -> None:
        """The modes during an attack. Running statistics stay as they were in any of them."""
        mode = TrainingMode(batchnorm_training, dropout_training)
        self._training = mode if model_training else None

    def set_normalization_used(self, mean: Sequence[float], std: Sequence[float]) -> None:
        """Images come and go normalised, as the model takes them. eps stays on the [0,1] scale."""
        mean_, std_ = (torch.as_tensor(one).float().reshape(1, -1, 1, 1) for one in (mean, std))
        if mean_.shape != std_.shape or not (std_ > 0).all():
            raise RobenchError("Give a mean and a positive std for each channel.")
        normalisation = {"mean": mean_, "std": std_}
        self._caller = Caller(classifier_of(self._model, normalisation))
        self._normalisation = normalisation

    def normalize(self, inputs: Tensor) -> Tensor:
        if not self._normalisation:
            return inputs
        mean, std = self._statistics_for(inputs)
        return (inputs - mean) / std

    def inverse_normalize(self, inputs: Tensor) -> Tensor:
        if not self._normalisation:
            return inputs
        mean, std = self._statistics_for(inputs)
        return inputs * std + mean

    def _statistics_for(self, images: Tensor) -> list[Tensor]:
        values = [one.to(images.device) for one in (self._normalisation or {}).values()]
        if values[0].shape[1] not in (1, images.shape[-3]):
            raise RobenchError(f"The mean and std do not suit {images.shape[-3]} channels.")
        return values

    def _attacks(self, arguments: Arguments) -> list[dict[str, Any]]:
        return [arguments.attack()]

    def _use(self, arguments: Arguments) -> None:
        self._settings = settings_of(arguments, self._attacks(arguments))
        self._arguments = arguments

    def _set_mode(self, mode: str, aim: Any, rule: str | None, quiet: bool) -> None:
        self.target, self._mode, self._aim = rule, mode, aim
        if not quiet:
            print(f"Attack mode: {mode}")

    def _kth_least_likely(self, images: Tensor, labels: Tensor | None) -> Tensor:
        logits = self._caller.logits(images)
        if self._rank >= logits.shape[1]:
            raise RobenchError(f"kth_min must be below the number of classes, {logits.shape[1]}.")
        labels = logits if labels is None else labels
        own = labels.argmax(1) if labels.ndim == 2 else labels.long()
        return others(-logits, own).topk(self._rank, dim=1).indices[:, -1]

    def _report(self, adversarial: Tensor, classes: Tensor | None) -> None:
        if classes is not None and classes.ndim == 1:
            same = int((self._caller.logits(adversarial).argmax(1).cpu() == classes.cpu()).sum())
            print(f"{self.signature.name}: {same} of {len(classes)} images get the given class")


def _the_labels(images: Tensor, labels: Tensor) -> Tensor:
    return labels
