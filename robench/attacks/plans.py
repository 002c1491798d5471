"""From an attack's settings to its plan."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from robench.attacks.apgd import Apgd
from robench.attacks.auto import auto
from robench.attacks.base import Attack, Plan
from robench.attacks.cascades import autoattack, minimum_norm, repeated
from robench.attacks.custom import CustomAttack
from robench.attacks.gradient import GradientAttack
from robench.attacks.minimal import Fab, Fmn
from robench.attacks.square import SQUARES
from robench.spec import plugins
from robench.spec.errors import RobenchError, first_line
from robench.threats.losses import LOSSES, Loss, directed
from robench.threats.norms import Norm

FMN_FIRST_STEP = {"linf": 10.0, "l2": 1.0}
# Shorter attacks overshoot, as FGSM does: failing at one radius says little about smaller ones.
FEWEST_MONOTONE_STEPS = 4


def plan_for(settings: dict[str, Any], norm: Norm, model: nn.Module) -> Plan:
    name, steps = settings["name"], settings.get("steps", 1)
    if name == "auto":
        return auto(norm)
    if name == "autoattack":
        return autoattack(norm)
    if name == "fmn":
        fmn = Fmn(norm=norm, steps=steps, first_step=FMN_FIRST_STEP[norm.name])
        return minimum_norm(fmn, settings["targets"])
    attack = _attack(settings, norm, model)
    restarts, rivals = settings.get("restarts", 1), settings.get("targets", 0)
    custom = isinstance(attack, CustomAttack)
    return Plan(
        (repeated(attack, recorded(settings)["name"], restarts, rivals),),
        passes=200 if custom else 2 * attack.steps * restarts * max(rivals, 1),
        single=None if attack.minimal or rivals else attack,
        monotone=attack.steps >= FEWEST_MONOTONE_STEPS and _takes_short_steps(attack),
        needs_gradient=attack.needs_gradient and not custom,
        exact=attack.steps <= 1,  # one step has no chance to correct a rounded gradient
    )


def recorded(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings as a manifest holds them: the user's code by its name and hash."""
    result = dict(settings)
    for key in ("loss", "factory"):
        if key in settings and settings[key] not in LOSSES:
            code = _resolved(settings[key])
            result[key] = getattr(code, "__name__", type(code).__name__)
            result[f"{key}_hash"] = plugins.source_hash(code)
    if "factory" in result:
        result["name"] = result.pop("factory")
        result["args"] = {key: repr(value) for key, value in settings["args"].items()}
    return result


def _takes_short_steps(attack: Attack) -> bool:
    return not isinstance(attack, GradientAttack) or attack.relative_step <= 0.5


def _attack(settings: dict[str, Any], norm: Norm, model: nn.Module) -> Attack:
    name = settings["name"]
    if name == "custom":
        return _custom(settings, norm, model)
    common = {"norm": norm, "steps": settings.get("steps", 1)}
    if name == "fab":
        return Fab(**common)
    common["loss"] = _loss(settings["loss"])
    if name == "apgd":
        return Apgd(**common)
    if name == "square":
        return SQUARES[norm.name](**common)
    common["relative_step"] = settings.get("relative_step", 1.0)
    fields = GradientAttack.__dataclass_fields__
    return GradientAttack(**{key: settings[key] for key in fields if key in settings} | common)


def _custom(settings: dict[str, Any], norm: Norm, model: nn.Module) -> Attack:
    code: Any = _resolved(settings["factory"])
    name = recorded(settings)["name"]
    if not (isinstance(code, type) and issubclass(code, Attack)):
        function: Any = partial(code, model, **settings["args"])
        return CustomAttack(norm=norm, steps=0, name=name, function=function)
    try:
        return code(norm=norm, **settings["args"])
    except TypeError as error:
        raise RobenchError(f"Cannot build {name} ({error}). Check attack.args.") from error


def _loss(setting: Any) -> Loss:
    if setting in LOSSES:
        return LOSSES[setting]
    function = _resolved(setting)

    def checked(logits: Tensor, classes: Tensor) -> Tensor:
        contract = "It is called as loss(logits, labels) and returns one value for each image."
        try:
            values = function(logits, classes)
        except Exception as error:
            raise RobenchError(f"attack.loss failed: {first_line(error)}. {contract}") from error
        differentiable = getattr(values, "requires_grad", False) or not logits.requires_grad
        if getattr(values, "shape", None) != classes.shape or not differentiable:
            raise RobenchError(f"attack.loss gave no differentiable value per image. {contract}")
        return values

    return directed(checked)


def _resolved(code: Any) -> Callable[..., Any]:
    return code if callable(code) else plugins.resolve(code)
