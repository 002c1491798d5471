"""The shipped YAML files, which hold every default for the command line and the API alike."""

from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from robench.spec.errors import unknown

PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries the configs inside the package; a checkout keeps them beside it.
CONFIGS = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parent / "configs"


def preset_names(group: str) -> list[str]:
    return sorted(path.stem for path in (CONFIGS / group).glob("*.yaml"))


@cache
def config_file(name: str) -> dict[str, Any]:
    """`configs/<name>.yaml` over the files in its `defaults`, as Hydra composes them."""
    own = yaml.load((CONFIGS / f"{name}.yaml").read_bytes(), yaml.CSafeLoader)
    inherited: dict[str, Any] = {}
    for base in own.pop("defaults", []):
        if base != "_self_":
            inherited |= config_file(str(Path(name).parent / base.removesuffix("@_here_")))
    return {key: own.get(key, inherited.get(key)) for key in own | inherited}


def preset(group: str, name: str, overrides: dict[str, Any] | None = None) -> dict[str, Any]:
    """The settings of `configs/<group>/<name>.yaml`, with `overrides` of keys that it has."""
    if name not in preset_names(group):
        raise unknown(group, name, preset_names(group))
    settings = deepcopy(config_file(f"{group}/{name}"))
    for key in overrides or {}:
        if key not in settings:
            raise unknown(f"setting of {group}={name}:", key, set(settings) - {"name", "spec"})
    return settings | (overrides or {})
