"""The full checklist for gradient masking."""

from pathlib import Path
from typing import Any

from robench.run.adoption import adopted
from robench.run.checking import run_checklist
from robench.spec.settings import checked_settings
from robench.store import Check


def check(
    model: Any,
    data: Any = "sample",
    attack: Any = "bim",
    eps: Any = None,
    *,
    out: str | Path | None = None,
    **settings: Any,
) -> dict[str, list[Check]]:
    """Each model's checklist at the largest radius. The arguments are those of `evaluate`."""
    return run_checklist(model, data, checked_settings(**adopted(attack, eps, settings)), out)
