"""Attack objects given to `evaluate`: robench's callables, torchattacks' and foolbox's."""

from typing import Any, NamedTuple

from robench.attacks.foreign import foreign, normalised, target_of
from robench.spec.arguments import Arguments
from robench.spec.errors import RobenchError

USUAL_EPS = 8 / 255


class Adopted(NamedTuple):
    attacks: list[Any]
    own: dict[str, Any]  # the evaluation's settings that it was made with


def adopted(attack: Any, eps: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `checked_settings`. An object's own settings are the defaults."""
    given = {key: value for key, value in (settings | {"eps": eps}).items() if value is not None}
    norm = str(given["norm"]).lower() if "norm" in given else None
    found = [
        _adopt(one, norm) for one in (attack if isinstance(attack, list | tuple) else [attack])
    ]
    own: dict[str, Any] = {}
    for key in ("norm", "target", "seed", "precision", "batch_size"):
        values = {one.own[key] for one in found if one.own.get(key) is not None}
        if key == "norm" and norm and values - {norm}:
            raise RobenchError(f"The attack is in {min(values - {norm})}, and not in norm={norm}.")
        if key not in given and values:
            if len(values) > 1 or "own" in values:
                cause = "choose their own targets" if "own" in values else f"differ in their {key}"
                remedy = "Evaluate them apart" if key == "norm" else f"Give evaluate a {key}="
                raise RobenchError(f"The attacks {cause}. {remedy}.")
            own[key] = values.pop()
    radii = [one.own["eps"] for one in found if one.own.get("eps") is not None]
    if eps is None and not radii and own.get("norm", "linf") != "linf":
        raise RobenchError("The attack has no radius of its own. Give eps.")
    attacks = [attack for one in found for attack in one.attacks]
    return settings | own | {"attack": attacks, "eps": given.get("eps", radii or USUAL_EPS)}


def _adopt(attack: Any, norm: str | None) -> Adopted:
    if other := foreign(attack, norm):
        return Adopted([other], {"norm": other.norm, "eps": other.eps, "target": other.target})
    if isinstance(attack, type) and hasattr(attack, "set_mode_default"):
        raise RobenchError(f"Give an attack's name, or an object: {attack.__name__}(model, ...).")
    if not isinstance(getattr(attack, "_arguments", None), Arguments):
        return Adopted([attack], {})
    if attack.normalization_used:
        raise normalised(attack.signature.name)
    own = {key: getattr(attack, key) for key in ("eps", "target", "seed", "batch_size")}
    own |= {"norm": attack.norm.lower(), "precision": attack.precision.replace("auto", "") or None}
    if not isinstance(attack.target, str | int):
        own["target"] = target_of(attack.attack_mode, 0) if attack.target is None else "own"
    return Adopted([_scaling(one, attack.eps) for one in attack.attacks()], own)


def _scaling(attack: dict[str, Any], eps: float | None) -> dict[str, Any]:
    """A step keeps its share of the radius over a sweep."""
    if not (eps and attack.get("step_size")):
        return attack
    return attack | {"step_size": None, "relative_step": round(attack["step_size"] / eps, 12)}
