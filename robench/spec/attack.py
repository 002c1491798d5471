"""An attack's settings, checked and resolved. Their defaults are in `configs/attack/`."""

import math
from collections.abc import Mapping
from typing import Any

from robench.spec.errors import RobenchError, unknown
from robench.spec.presets import preset

LOSS_NAMES = ("ce", "mse", "margin", "dlr")
WHOLE_NUMBERS = {  # the least and the most
    "steps": (1, 1_000_000),
    "restarts": (1, 10_000),
    "targets": (0, 10_000),
    "smoothing": (0, 255),
    "eot": (1, 10_000),
}
NUMBERS = {"step_size": (1e-12, math.inf), "momentum": (0, math.inf), "diversity": (0, 1)}
OPTIONAL = ("eot", "step_size")


def whole_number(setting: str, value: object, least: int, most: float = math.inf) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise RobenchError(f"{setting}={value} is not a whole number. Give one such as {least}.")
    return int(number(setting, value.__index__(), least, most))


def number(setting: str, value: object, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= most:
        limits = f"of at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise RobenchError(f"{setting}={value} is not valid. Give a number {limits}.")
    return value


def switch(setting: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise RobenchError(f"{setting}={value} is not valid. Give true or false.")
    return value


def attack_settings(attack: Any) -> dict[str, Any]:
    """From a name, an import path, a function, or a mapping with `name` and what differs."""
    given = dict(attack) if isinstance(attack, Mapping) else {"name": attack}
    name = given.pop("name", "custom")
    if callable(name) or ":" in str(name):
        name, given = "custom", given | {"factory": name}
    settings = preset("attack", str(name), given)
    for key, value in settings.items():
        if value is None and key in OPTIONAL:
            continue
        if key in WHOLE_NUMBERS:
            settings[key] = whole_number(f"attack.{key}", value, *WHOLE_NUMBERS[key])
        elif key in NUMBERS:
            settings[key] = float(number(f"attack.{key}", value, *NUMBERS[key]))
        elif key in ("early_stop", "random_start"):
            switch(f"attack.{key}", value)
    _check_choices(settings)
    if name in ("fgsm", "bim", "pgd", "mifgsm") and settings.get("step_size") is None:
        # Long enough to reach the boundary from wherever the attack starts.
        way = 2 if settings.get("random_start") else 1
        settings["relative_step"] = max(0.25, way / settings.get("steps", 1))
    return {"early_stop": True} | settings


def _check_choices(settings: dict[str, Any]) -> None:
    loss = settings.get("loss", "ce")
    if not (callable(loss) or ":" in str(loss) or loss in LOSS_NAMES):
        raise unknown("attack.loss", loss, LOSS_NAMES)
    if settings.get("smoothing") and settings["smoothing"] % 2 == 0:
        raise RobenchError("attack.smoothing is a kernel's side and must be odd, such as 15.")
    if settings["name"] == "custom" and not settings["factory"]:
        raise RobenchError("Name your attack by its import path, as in attack=my_file.py:attack.")
    if not isinstance(settings.get("args", {}), Mapping):
        raise RobenchError("attack.args must be a mapping, as in attack.args={steps:20}.")
    if settings.get("restarts", 1) > 1 and not settings.get("random_start", True):
        raise RobenchError("Restarts need attack.random_start=true, or they all do the same.")
