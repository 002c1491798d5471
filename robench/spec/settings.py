"""One evaluation's settings, checked before any work starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from robench.spec.attack import attack_settings, require_norm
from robench.spec.errors import RobenchError, unknown
from robench.spec.norms import NORM_NAMES
from robench.spec.presets import preset, preset_names
from robench.spec.radii import checked_radii
from robench.spec.validation import checked, declared

PRECISIONS = ("auto", "fp32", "fp16", "bf16")
EXPORTS = ("png", "npz")
TARGET_RULES = ("none", "random", "least_likely", "runner_up", "dataset")
SWITCH = declared({"type": "bool"})
SEED = declared({"type": "int", "ge": 0, "lt": 2**63})
BATCH_SIZE = declared({"type": "int", "ge": 1, "nullable": True})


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
    escalate: bool
    gallery: bool
    sharded: bool  # whether the ranks of a torchrun job share the work
    tags: dict[str, Any] | None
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
    escalate: bool = True,
    gallery: bool = True,
    sharded: bool = False,
    tags: dict[str, Any] | None = None,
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
    for one in attacks:
        require_norm(one, norm)
    if isinstance(target, bool) or not (isinstance(target, str | None) or hasattr(target, "real")):
        raise RobenchError(f"target={target} is not a class or one of {', '.join(TARGET_RULES)}.")
    target = str(target).strip()
    return Settings(
        attacks=tuple(one for at, one in enumerate(attacks) if one not in attacks[:at]),
        radii=checked_radii(eps, norm),
        norm=norm,
        target=target.lower() if target.lower() in TARGET_RULES else target,
        seed=checked("seed", seed, SEED),
        device=device,
        precision=one_of("precision", precision, PRECISIONS),
        batch_size=checked("batch_size", batch_size, BATCH_SIZE),
        preflight=checked("preflight", preflight, SWITCH),
        transfer=checked("transfer", transfer, SWITCH),
        sharded=checked("sharded", sharded, SWITCH),
        tags=tags,
        escalate=checked("escalate", escalate, SWITCH),
        gallery=checked("gallery", gallery, SWITCH),
        export=one_of("export", export, EXPORTS) if export not in (None, False, "none") else None,
    )
