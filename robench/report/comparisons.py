"""Which differences between models are more than chance."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from robench.report.curves import Curve
from robench.report.statistics import ALPHA, holm, mcnemar, paired_interval
from robench.report.study import Block


@dataclass(frozen=True)
class Comparison:
    a: Curve
    b: Curve
    only_a: int  # images that a gets right and b does not
    only_b: int
    p_value: float
    p_holm: float = np.nan

    @property
    def difference(self) -> float:
        return (self.only_a - self.only_b) / self.a.n

    @property
    def interval(self) -> tuple[float, float]:
        return paired_interval(self.only_a, self.only_b, self.a.n)

    @property
    def significant(self) -> bool:
        return self.p_holm < ALPHA


def compare(block: Block, radius: float) -> list[Comparison]:
    """Every like-for-like pair in one column of a table, which is one family for Holm."""
    found = []
    for a, b in combinations(_finished(block, radius), 2):
        if a.model is not b.model and _alike(a, b, radius):
            only_a = int(np.count_nonzero(a.correct[radius] & ~b.correct[radius]))
            only_b = int(np.count_nonzero(b.correct[radius] & ~a.correct[radius]))
            found.append(Comparison(a, b, only_a, only_b, mcnemar(only_a, only_b)))
    adjusted = holm([one.p_value for one in found])
    return [replace(one, p_holm=float(p)) for one, p in zip(found, adjusted, strict=True)]


def like_for_like(block: Block, radius: float) -> bool:
    return all(_alike(a, b, radius) for a, b in combinations(_finished(block, radius), 2))


def leaders(block: Block, radius: float) -> list[Curve]:
    """The best and those not significantly worse. None, unless the contest is a fair one."""
    entrants = [curve for curve in _finished(block, radius) if not curve.failed_at(radius)]
    if len(entrants) < 2 or not like_for_like(block, radius):
        return []
    scores = {curve: np.count_nonzero(curve.correct[radius]) for curve in entrants}
    best = max(entrants, key=lambda curve: scores[curve])
    beaten = {
        curve
        for one in compare(block, radius)
        if one.significant and best in (one.a, one.b)
        for curve in (one.a, one.b)
    }
    # A column of zeros has no winner.
    return [curve for curve in entrants if scores[best] and (curve is best or curve not in beaten)]


def _finished(block: Block, radius: float) -> list[Curve]:
    return [one for one in block.curves if radius in one.correct and one.n and not one.missing]


def _alike(a: Curve, b: Curve, radius: float) -> bool:
    # Breaks carry upwards, so an attack run only at a smaller radius counts here too.
    def tried(curve: Curve) -> tuple[frozenset[str], ...]:
        below = (keys for smaller, keys in curve.coverage.items() if 0 < smaller <= radius)
        return curve.coverage[radius], frozenset().union(*below)

    return (radius == 0 or tried(a) == tried(b)) and np.array_equal(a.images, b.images)
