"""Watches one job for gradients that mislead."""

from collections.abc import Callable
from typing import Any

from robench.attacks.base import Plan
from robench.engine.prepared import PreparedModel
from robench.engine.sweep import Sweep
from robench.spec.settings import Settings


class MaskingWatch:
    def __init__(
        self, prepared: PreparedModel, plan: Plan, attack: dict[str, Any], settings: Settings
    ) -> None:
        self.sweep_class: Callable[..., Sweep] = Sweep

    def observe(self, sweep: Sweep) -> None:
        """After a chunk's attack, and before its records are stored."""
