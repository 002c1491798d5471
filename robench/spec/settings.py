"""One evaluation's settings, checked before any work starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from robench.spec.attack import attack_settings, switch, whole_number
from robench.spec.errors import RobenchError, unknown
from robench.spec.presets import preset, preset_names
from robench.spec.radii import checked_radii

NORM_NAMES = ("linf", "l2")
PRECISIONS = ("auto", "fp32", "fp16", "bf16")
EXPORTS = ("png", "npz")
TARGET_RULES = ("none", "random", "least_likely", "runner_up", "dataset")


@dataclass(frozen=True)
class Settings:
    attacks: tuple[dict[str, Any], ...]
    radii: tuple[float, ...]
    norm: str
    target: str  # one of TARGET_RULES, or a class name or number
    seed: int
    device: Any
    precision: str
    batch_size: int | None
    preflight: bool
    transfer: bool
    export: str | None
    command: str = ""  # reproduces the run
    variant: str = ""  # the settings that a multirun sweeps


def one_of(setting: str, value: object, choices: Sequence[str]) -> str:
    if str(value).lower() not in choices:
        raise unknown(setting, value, choices)
    return str(value).lower()


def checked_settings(
    *,
    attack: Any,
    eps: Any,
    norm: str = "linf",
    target: str | int | None = None,
    seed: int = 0,
    device: Any = "auto",
    precision: str = "auto",
    batch_size: int | None = None,
    preflight: bool = True,
    transfer: bool = False,
    export: str | None = None,
    **others: Any,
) -> Settings:
    """`eps` and the attacks' step sizes are on the [0,1] scale."""
    for name in others:
        if any(name in preset("attack", attack) for attack in preset_names("attack")):
            raise RobenchError(
                f'{name} belongs to the attack: attack={{"name": ..., "{name}": ...}}.'
            )
        raise unknown("setting", name, checked_settings.__kwdefaults__ or ())
    norm = one_of("norm", norm, NORM_NAMES)
    attacks = tuple(map(attack_settings, attack if isinstance(attack, list | tuple) else [attack]))
    if not attacks:
        raise RobenchError("The list of attacks is empty. Name one, such as bim.")
    if isinstance(target, bool) or not (isinstance(target, str | None) or hasattr(target, "real")):
        raise RobenchError(f"target={target} is not a class or one of {', '.join(TARGET_RULES)}.")
    target = str(target).strip()
    return Settings(
        attacks=tuple(one for at, one in enumerate(attacks) if one not in attacks[:at]),
        radii=checked_radii(eps, norm),
        norm=norm,
        target=target.lower() if target.lower() in TARGET_RULES else target,
        seed=whole_number("seed", seed, 0, 2**63 - 1),
        device=device,
        precision=one_of("precision", precision, PRECISIONS),
        batch_size=None if batch_size is None else whole_number("batch_size", batch_size, 1),
        preflight=switch("preflight", preflight),
        transfer=switch("transfer", transfer),
        export=one_of("export", export, EXPORTS) if export not in (None, False, "none") else None,
    )
