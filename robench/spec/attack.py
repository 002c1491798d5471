"""An attack as `configs/attack/NAME.yaml` declares it, and its settings, checked and resolved."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from robench.spec.errors import RobenchError, unknown
from robench.spec.presets import config_file, preset, preset_names
from robench.spec.validation import checked, declared


@dataclass(frozen=True)
class AttackSpec:
    """The `spec` of an attack's YAML file. `title` and `prose` may name settings in braces."""

    title: str
    prose: str  # for the methods text
    plan: str  # module:function, from the settings and the norm to a `Plan`
    revision: int  # rises with each change that could move a verdict
    norms: list[str] | None  # None: any
    callable: str | None = None  # its name in `robench`
    cites: list[dict[str, Any] | str] = field(default_factory=list)  # or another attack's key
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)  # as `shared/settings.yaml`
    counts: str = "steps"  # or queries
    finds_distances: bool = False  # one run gives each image's distance, and so the whole curve
    adaptive: bool = False  # gets around masked gradients

    def rule(self, setting: str) -> dict[str, Any]:
        shared = config_file("attack/shared/settings")
        return self.settings.get(setting) or shared.get(setting) or {"type": "any"}


@cache
def attack_specs() -> dict[str, AttackSpec]:
    """By name. Presets, which only set another attack's settings, are not among them."""
    files = {name: config_file(f"attack/{name}") for name in preset_names("attack")}
    return {name: AttackSpec(**one["spec"]) for name, one in files.items() if one["name"] == name}


def spec_of(settings: Mapping[str, Any]) -> AttackSpec:
    """For settings as given or as stored, where the user's own attack goes by its own name."""
    own = "factory_hash" in settings or settings["name"] not in attack_specs()
    return attack_specs()["custom" if own else settings["name"]]


def attack_settings(attack: Any) -> dict[str, Any]:
    """From a name, an import path, a function, or a mapping with `name` and what differs."""
    given = dict(attack) if isinstance(attack, Mapping) else {"name": attack}
    name = given.pop("name", "custom")
    if callable(name) or ":" in str(name):
        name, given = "custom", given | {"factory": name}
    relative_step = given.pop("relative_step", None)  # a callable's step, as a share of its eps
    settings = preset("attack", str(name), given)
    del settings["spec"]
    spec = spec_of(settings)
    settings = {key: _checked(key, value, spec.rule(key)) for key, value in settings.items()}
    _check_combinations(settings)
    if settings.get("step_size", 0) is None:
        # Long enough to reach the boundary from wherever the attack starts.
        way = 2 if settings.get("random_start") else 1
        settings["relative_step"] = max(0.25, way / settings["steps"])
    if relative_step is not None:
        if "relative_step" not in settings:
            raise RobenchError("attack.relative_step needs an attack whose step_size is null.")
        share = declared({"type": "float", "gt": 0})
        settings["relative_step"] = checked("attack.relative_step", relative_step, share)
    return {"early_stop": True} | settings


def require_norm(settings: Mapping[str, Any], norm: str) -> None:
    suited = [name for name, spec in attack_specs().items() if norm in (spec.norms or ())]
    if norm not in (spec_of(settings).norms or [norm]):
        raise RobenchError(
            f"attack={settings['name']} does not suit norm={norm}. Use {' or '.join(suited)}."
        )


def _checked(key: str, value: Any, rule: dict[str, Any]) -> Any:
    if "choices" in rule and not (rule.get("or_code") and (callable(value) or ":" in str(value))):
        value = rule.get("synonyms", {}).get(str(value), str(value))
        if value not in rule["choices"]:
            raise unknown(f"attack.{key}", value, rule["choices"])
    return value if rule["type"] == "any" else checked(f"attack.{key}", value, declared(rule))


def _check_combinations(settings: dict[str, Any]) -> None:
    if settings.get("smoothing") and settings["smoothing"] % 2 == 0:
        raise RobenchError("attack.smoothing is a kernel's side and must be odd, such as 15.")
    if not settings.get("factory", True):
        raise RobenchError("Name your attack by its import path, as in attack=my_file.py:attack.")
    if settings.get("restarts", 1) > 1 and not settings.get("random_start", True):
        raise RobenchError("Restarts need attack.random_start=true, or they all do the same.")
