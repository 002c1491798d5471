"""Attacks that begin from a `start` that someone else has made."""

from dataclasses import dataclass

from torch import Tensor

from robench.attacks.apgd import cosine
from robench.attacks.base import Attack, Seen
from robench.runtime.rows import Rows


@dataclass(frozen=True, kw_only=True)
class Given(Attack):
    """Takes no step, so the judge sees the start as it is."""

    steps: int = 0

    def init(self, rows: Rows) -> Rows:
        return {"point": rows["start"]}


@dataclass(frozen=True, kw_only=True)
class OnGreyLevels(Attack):
    """Wins back a break that rounding has lost: it moves freely, and proposes 8-bit images."""

    def init(self, rows: Rows) -> Rows:
        return self._at(rows["start"], rows)

    def step(self, rows: Rows, seen: Seen) -> Rows:
        length = rows["eps"] * cosine(0.25, 0.01, rows["age"], self.steps)
        return self._at(
            self.moved(rows["free"], self.norm.ascent(seen.gradient), length, rows), rows
        )

    def _at(self, free: Tensor, rows: Rows) -> Rows:
        return {"free": free, "point": self.norm.to_grey_levels(free, rows["clean"], rows["eps"])}
