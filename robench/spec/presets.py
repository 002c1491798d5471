"""The shipped YAML files, which hold every default for the command line and the API alike."""

from pathlib import Path
from typing import Any

import yaml

from robench.spec.errors import unknown

PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries the configs inside the package; a checkout keeps them beside it.
CONFIGS = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parent / "configs"


def preset_names(group: str) -> list[str]:
    return sorted(path.stem for path in (CONFIGS / group).glob("*.yaml"))


def preset(group: str, name: str, overrides: dict[str, Any] | None = None) -> dict[str, Any]:
    """The settings of `configs/<group>/<name>.yaml`, with `overrides` of keys that it has."""
    if name not in preset_names(group):
        raise unknown(group, name, preset_names(group))
    settings = yaml.safe_load((CONFIGS / group / f"{name}.yaml").read_bytes())
    for key in overrides or {}:
        if key not in settings:
            raise unknown(f"setting of {group}={name}:", key, set(settings) - {"name"})
    return settings | (overrides or {})
