"""One model under one attack, and which of its images still need work."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from torch import nn

from robench.attacks.base import Plan
from robench.engine.model_on_data import ModelOnData
from robench.run.export import Export
from robench.run.stored_run import StoredRun
from robench.store import SKIPPED


@dataclass(eq=False)
class Job:
    own: StoredRun
    attack: dict[str, Any]
    plan_for: Callable[[nn.Module], Plan]
    transfers: list[StoredRun] = field(default_factory=list)

    @property
    def pair(self) -> ModelOnData:
        return self.own.pair

    @property
    def stored_runs(self) -> list[StoredRun]:
        return [self.own, *self.transfers]

    @cached_property
    def export(self) -> Export | None:
        return Export(self.own) if self.own.manifest.export else None

    @cached_property
    def lacking(self) -> np.ndarray:
        lacking = [stored.lacking(stored.known) for stored in self.stored_runs]
        if self.export:  # its files may have been moved away since
            skipped = self.own.known[self.own.known["stage"] == SKIPPED]
            lacking.append(self.own.lacking(self.export.saved()) & self.own.lacking(skipped))
        return np.any(lacking, axis=0)

    @cached_property
    def missing(self) -> np.ndarray:
        """The positions of the images that need work."""
        return np.flatnonzero(self.lacking.any(1))
