"""From a composed config to checked settings."""

from dataclasses import dataclass, replace
from typing import Any

import yaml

from robench.cli.overrides import CARD_KEYS
from robench.cli.usage import commands_with
from robench.spec.attack import spec_of
from robench.spec.cards import is_card
from robench.spec.errors import RobenchError, unknown
from robench.spec.norms import NORM_NAMES
from robench.spec.presets import CONFIGS, preset
from robench.spec.radii import typed_length, typed_radii, unit_of
from robench.spec.settings import Settings, checked_settings, one_of

PASSED_ON = "target seed device precision batch_size preflight transfer export escalate gallery"
# Each is for some commands only.
EXTRAS = ("x", "image", "label", "run", "adversarial", "corruption", "severity")


@dataclass(frozen=True)
class Request:
    command: str
    model: Any
    data: dict[str, Any]
    settings: Settings
    out: str
    out_is_typed: bool
    extras: dict[str, Any]  # by the keys in EXTRAS


def read_request(
    config: dict[str, Any], command: str, typed: str, variant: str, out: str
) -> Request:
    """`out` is for a config that names none."""
    defaults = yaml.safe_load((CONFIGS / "config.yaml").read_bytes())
    del defaults["defaults"], defaults["hydra"]
    if keys := config.pop(CARD_KEYS, None):
        config["model"] = _overridden(config["model"], keys) if "model" in config else keys
    config = defaults | config
    data = config.pop("dataset", {"name": "sample"})
    attacks = _attacks(config.pop("attack", None), config.pop("attacks", None))
    if not isinstance(data, dict) or "name" not in data:
        raise RobenchError("dataset needs a `name`. In a config, list it under `defaults`.")
    preset("dataset", data["name"], data)
    for key in config.keys() - defaults.keys():
        nested = [
            f"{g}.{k}" for g, keys in (("attack", attacks[0]), ("dataset", data)) for k in keys
        ]
        spelt_out = [name for name in nested if name.endswith(f".{key}")]
        raise unknown("setting", key, spelt_out or [*defaults, "attack", "dataset", *nested])
    for key in EXTRAS:
        if config[key] is not None and command not in (owners := commands_with(key)):
            raise RobenchError(f"{key}= belongs to another command: robench {owners[0]} {key}=...")

    norm = one_of("norm", config["norm"], NORM_NAMES)
    radii = typed_radii(config["eps"], norm, config["eps_scale"])
    unit = unit_of(norm, config["eps_scale"])
    for attack in attacks:
        for key, value in attack.items():
            if value is not None and spec_of(attack).rule(key).get("length"):
                attack[key] = typed_length(value, unit, f"attack.{key}")
    passed = {key: config[key] for key in PASSED_ON.split()}
    settings = checked_settings(attack=attacks, eps=radii, norm=norm, **passed)
    settings = replace(settings, command=typed, variant=variant)
    extras = {key: config[key] for key in EXTRAS}
    out = str(config["out"] or out)
    return Request(command, config["model"], data, settings, out, bool(config["out"]), extras)


def _overridden(model: Any, keys: dict[str, Any]) -> Any:
    if isinstance(model, list):
        return [_overridden(one, keys) for one in model]
    if isinstance(model, dict) and not is_card(model):
        return {name: _overridden(one, keys) for name, one in model.items()}
    return keys | {"card": model}


def _attacks(shared: Any, listed: dict[str, Any] | None) -> list[dict[str, Any]]:
    """For a list, each `attack.*` setting goes to those attacks that have it."""
    attacks, shared = (list(listed.values()), shared or {}) if listed else ([shared], {})
    if not all(isinstance(attack, dict) and "name" in attack for attack in attacks):
        raise RobenchError("attack needs a `name`. In a config, list it under `defaults`.")
    known = {key for attack in attacks for key in attack}
    for key in shared.keys() - known:
        raise unknown("setting of these attacks:", key, known - {"name"})
    return [attack | {key: shared[key] for key in shared.keys() & attack} for attack in attacks]
