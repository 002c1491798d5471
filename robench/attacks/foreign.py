"""Attack objects of torchattacks and foolbox, as functions that a sweep can call.

Each holds a copy of the object without its model, and attacks the model under evaluation.
"""

import copy
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from robench.spec.errors import RobenchError
from robench.threats.norms import NORMS

RADII, STEP_SIZES = ("eps", "max_epsilon"), ("alpha",)
# Of torchattacks' classes that do not say. The rest that have an eps are in Linf.
UNSTATED_NORMS = {"l2": ("CW", "DeepFool"), "l1": ("EADL1", "EADEN", "SparseFool")}
UNSTATED_NORMS["l0"] = ("OnePixel", "Pixle", "JSMA")


class _Sealed(nn.Module):
    """The model with no parts to see, so that no attack can put it in training mode."""

    def __init__(self, model: Callable[[Tensor], Tensor], like: Tensor) -> None:
        super().__init__()
        self.call = lambda images: model(images.clone())
        self.marker = nn.Parameter(like.new_empty(0), False)  # libraries look here for the device
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        return self.call(images)


class Foreign:
    attack: Any
    norm: str | None = None  # None where the object does not tell
    eps: float | None = None
    target: str | None = None  # a rule's name, or `own` for targets that robench cannot know
    __name__: str


class Torchattack(Foreign):
    """Step sizes keep their share of eps. An attack without a radius is cut back to the ball."""

    def __init__(self, attack: Any, norm: str | None) -> None:
        self.__name__ = f"torchattacks.{type(attack).__name__}"
        if attack.normalization_used is not None:
            raise normalised(self.__name__)
        self.target = target_of(attack.attack_mode, getattr(attack, "_kth_min", 1))
        # Without the models, and the function behind its targets, which may be anything.
        unwanted = [
            one for part in _parts(attack) for one in (part.model, part._target_map_function)
        ]
        self.attack = copy.deepcopy(attack, {id(one): None for one in unwanted if callable(one)})
        radii = (getattr(part, key, None) for part in _parts(attack) for key in RADII)
        self.eps = max((float(one) for one in radii if one is not None), default=None)
        stated = (_norm_of(part) for part in _parts(attack))
        self.norm = next(filter(None, stated), norm)

    def __call__(
        self, model: nn.Module, images: Tensor, labels: Tensor, eps: float, targets: Any = None
    ) -> Tensor:
        attack, sealed = copy.deepcopy(self.attack), _Sealed(model, images)
        for part in _parts(attack):
            part.model, part.device, part._model_training = sealed, images.device, False
            part.attack_mode, part.targeted = "default", False
            for key in (*RADII, *STEP_SIZES) if self.eps else ():
                if hasattr(part, key):
                    setattr(part, key, getattr(part, key) * eps / self.eps)
        if targets is not None:
            attack.set_mode_targeted_by_function(lambda *_: targets, quiet=True)
        found = attack(images, labels).detach()
        if self.eps:
            return found
        return NORMS[self.norm or "linf"].project(
            found, images, images.new_full((len(images),), eps)
        )


class FoolboxAttack(Foreign):
    def __init__(self, attack: Any, norm: str | None) -> None:
        self.__name__, self.attack = f"foolbox.{type(attack).__name__}", copy.deepcopy(attack)
        try:
            self.norm = f"l{attack.distance.p:g}"
        except ValueError:  # those that work in any norm
            self.attack._distance = getattr(import_module("foolbox").distances, norm or "linf")
            self.norm = norm

    def __call__(
        self, model: nn.Module, images: Tensor, labels: Tensor, eps: float, targets: Any = None
    ) -> Tensor:
        foolbox = import_module("foolbox")
        wrapped = foolbox.PyTorchModel(_Sealed(model, images), (0, 1), images.device)
        goal = foolbox.Misclassification(labels)
        goal = goal if targets is None else foolbox.TargetedMisclassification(targets)
        _, inside_the_ball, _ = self.attack(wrapped, images, goal, epsilons=eps)
        radius = torch.full_like(labels, eps, dtype=images.dtype)
        return NORMS[self.norm or "linf"].project(inside_the_ball, images, radius)  # its rounding


def foreign(attack: object, norm: str | None) -> Foreign | None:
    """`norm` is the one asked for, if any."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(attack).__mro__}
    if "torchattacks" in libraries:
        return Torchattack(attack, norm)
    return FoolboxAttack(attack, norm) if "foolbox" in libraries else None


def target_of(mode: str, kth_min: int) -> str | None:
    rules = {"default": None, "targeted(random)": "random"}
    return (rules | {"targeted(least-likely)": "least_likely"} if kth_min == 1 else rules).get(
        mode, "own"
    )


def normalised(name: str) -> RobenchError:
    return RobenchError(
        f"{name} has set_normalization_used, but evaluate needs a model and images on [0,1]. "
        "Move the normalisation into the model, and make the attack without it."
    )


def _parts(attack: Any) -> list[Any]:
    return list({id(part): part for part in (attack, *attack._attacks.values())}.values())


def _norm_of(attack: Any) -> str | None:
    names = [kind.__name__ for kind in type(attack).__mro__]
    if hasattr(attack, "norm"):
        return str(attack.norm).lower()
    for norm, kinds in UNSTATED_NORMS.items():
        if any(name in kinds or name.endswith(norm.upper()) for name in names):
            return norm
    shipped = type(attack).__module__.startswith("torchattacks.")
    return "linf" if shipped and any(hasattr(attack, key) for key in RADII) else None
