"""A callable's arguments, by robench's names or torchattacks', and the settings that they mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from robench.spec.attack import attack_settings, attack_specs
from robench.spec.errors import RobenchError, unknown
from robench.spec.presets import config_file
from robench.spec.radii import exact
from robench.spec.validation import checked, declared

TABLE = "attack/shared/torchattacks"
OWN_ORDER = ("eps", "alpha", "steps")
# Arguments of the call, and not of the attack.
COMMON = {"eps": 8 / 255, "norm": None, "precision": "auto", "batch_size": None, "seed": None}
COMMON |= {"target": None, "verbose": False}
LEAST_STEP = 1e-12
CLASSES = declared({"type": "int", "ge": 2})


@dataclass(frozen=True)
class Signature:
    """An entry of `configs/attack/shared/torchattacks.yaml`, which explains the fields."""

    name: str
    attacks: Sequence[str]
    takes: Mapping[str, Any] = field(default_factory=dict)
    also: Mapping[str, Any] = field(default_factory=dict)
    sets: Mapping[str, Any] = field(default_factory=dict)
    their_sets: Mapping[str, Any] = field(default_factory=dict)  # under torchattacks' defaults only
    own_defaults: bool = False
    keeps_breaks: bool = False

    def as_in_torchattacks(self) -> "Signature":
        stops = {"early_stop": True} if self.keeps_breaks else {}
        return replace(self, own_defaults=False, sets={**self.sets, **self.their_sets, **stops})

    def named(self, values: Sequence[Any]) -> dict[str, Any]:
        """Arguments given by position. A number where torchattacks has the norm is eps."""
        order = list(self.takes)
        if not order or (order[0] == "norm" and values and not isinstance(values[0], str)):
            order = list(OWN_ORDER)
        if len(values) > len(order):
            raise RobenchError(f"{self.name} takes {', '.join(order)}, and the rest by name.")
        return dict(zip(order, values, strict=False))


@cache
def signatures() -> dict[str, Signature]:
    """By class name: one for each attack with a `callable`, and the others of torchattacks."""
    specs = attack_specs()
    entries = {spec.callable: {"attacks": [name]} for name, spec in specs.items() if spec.callable}
    return {
        name: Signature(name, **entry | {"takes": _numbers(entry.get("takes", {}))})
        for name, entry in (entries | config_file(TABLE)["classes"]).items()
        if entry["attacks"][0] in specs
    }


def _numbers(values: dict[str, Any]) -> dict[str, Any]:
    return {key: float(exact(one)) if "/" in str(one) else one for key, one in values.items()}


@dataclass(frozen=True)
class Arguments:
    signature: Signature
    values: Mapping[str, Any]  # by robench's names

    @classmethod
    def defaults(cls, signature: Signature) -> "Arguments":
        spec = attack_specs()[signature.attacks[0]]
        values: dict[str, Any] = COMMON | {"norm": (spec.norms or ["linf"])[0]}
        if spec.finds_distances and "eps" not in signature.takes:
            values["eps"] = None
        theirs = {} if signature.own_defaults else signature.takes
        return cls(signature, values).changed({**theirs, **signature.sets})

    def changed(self, given: Mapping[str, Any]) -> "Arguments":
        values = dict(self.values)
        for argument, value in given.items():
            if not (setting := self.setting(argument)):
                raise unknown(f"argument of {self.signature.name}:", argument, self._known())
            if argument == "n_classes" and setting == "targets":
                value = checked(argument, value, CLASSES) - 1
            values[setting] = value
        return replace(self, values=values)

    def setting(self, argument: str) -> str | None:
        """robench's name for an argument, if it is one."""
        own, names = self._settings(), config_file(TABLE)["names"] | {"n_classes": "targets"}
        if argument not in own and names.get(argument) in own:
            return names[argument]
        return argument if argument in own or argument in self.signature.takes else None

    def value(self, argument: str) -> Any:
        """With a null step size as the length that it stands for."""
        setting = self.setting(argument) or ""
        if setting in COMMON:
            return self.values[setting]
        known = {**self.signature.takes, **self.values, **attack_settings(self.attack())}
        if setting == "step_size" and known[setting] is None:
            return known["relative_step"] * known["eps"]
        return (
            known[setting] + 1
            if (argument, setting) == ("n_classes", "targets")
            else known[setting]
        )

    def attack(self) -> dict[str, Any]:
        """The name and settings, for the first of the attacks that can honour them."""
        given = {key: one for key, one in self.values.items() if key not in COMMON}
        given = {key: one for key, one in given.items() if one is not None}
        if given.get("step_size") == 0:  # alpha=eps/4, in a loop that starts from an eps of 0
            given["step_size"] = LEAST_STEP
        for name in self.signature.attacks:
            own = _settings_of(name)
            beyond = [key for key in given if key not in own and not self._is_fixed(key)]
            if not beyond:
                return {"name": name} | {key: given[key] for key in given if key in own}
        argument = self._argument(beyond[0])
        raise RobenchError(
            f"robench's {self.signature.name} cannot honour {argument}={given[beyond[0]]!r} here. "
            f"Leave it at {self.signature.takes.get(argument)!r}, or see docs/moving.md."
        )

    def _is_fixed(self, setting: str) -> bool:
        argument, signature = self._argument(setting), self.signature
        allowed = [one[argument] for one in (signature.takes, signature.also) if argument in one]
        # Attacks that give no last iterate always stop early.
        return self.values[setting] in allowed or (setting == "early_stop" and self.values[setting])

    def _argument(self, setting: str) -> str:
        return next((one for one in self.signature.takes if self.setting(one) == setting), setting)

    def _settings(self) -> set[str]:
        return {*COMMON, "early_stop"}.union(*map(_settings_of, self.signature.attacks))

    def _known(self) -> set[str]:
        return self._settings() | set(self.signature.takes)


def _settings_of(attack: str) -> set[str]:
    return set(config_file(f"attack/{attack}")) - {"name", "spec"}
