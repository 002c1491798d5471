"""One model under one attack, and which of its images still need work."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from torch import nn

from robench.attacks.base import Plan
from robench.engine.model_on_data import Subject
from robench.run.export import Export
from robench.run.stored_run import Ledger
from robench.store import SKIPPED


@dataclass(eq=False)
class Job:
    own: Ledger
    attack: dict[str, Any]
    plan_for: Callable[[nn.Module], Plan]
    transfers: list[Ledger] = field(default_factory=list)

    @property
    def subject(self) -> Subject:
        return self.own.subject

    @property
    def ledgers(self) -> list[Ledger]:
        return [self.own, *self.transfers]

    @cached_property
    def export(self) -> Export | None:
        return Export(self.own) if self.own.manifest.export else None

    @cached_property
    def lacking(self) -> np.ndarray:
        lacking = [ledger.lacking(ledger.known) for ledger in self.ledgers]
        if self.export:  # its files may have been moved away since
            skipped = self.own.known[self.own.known["stage"] == SKIPPED]
            lacking.append(self.own.lacking(self.export.saved()) & self.own.lacking(skipped))
        return np.any(lacking, axis=0)

    @cached_property
    def missing(self) -> np.ndarray:
        """The positions of the images that need work."""
        return np.flatnonzero(self.lacking.any(1))
