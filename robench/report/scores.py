"""The figures of one column: a score for each model, pooled over training seeds into rows."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from robench.report.curves import Curve, ShownModel, grouped
from robench.report.statistics import share, wilson


@dataclass(frozen=True, eq=False)
class Score:
    model: ShownModel
    value: float
    verdicts: np.ndarray | None = None  # for each image, where the value is a share of them
    test: tuple[Hashable, ...] | None = None  # its images and attacks; None while unfinished
    unreliable: bool = False
    thin: bool = False


@dataclass(frozen=True, eq=False)
class Pool:
    """The scores of models that differ only in their seed, or of one model."""

    label: str
    scores: list[Score]

    @property
    def values(self) -> np.ndarray:
        return np.array([score.value for score in self.scores])

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    @property
    def deviation(self) -> float:
        finite = len(self.scores) > 1 and np.isfinite(self.values).all()
        return float(self.values.std(ddof=1)) if finite else np.nan

    @property
    def band(self) -> tuple[float, float]:
        """One standard deviation over the seeds or, for one model, the Wilson interval."""
        verdicts = self.scores[0].verdicts
        if len(self.scores) > 1 or verdicts is None:
            return self.mean - self.deviation, self.mean + self.deviation
        low, high = wilson(np.count_nonzero(verdicts), len(verdicts))
        return float(low), float(high)

    @property
    def unreliable(self) -> bool:
        return any(score.unreliable for score in self.scores)

    @property
    def thin(self) -> bool:
        return any(score.thin for score in self.scores)


def pools(scores: Sequence[Score], each_seed: bool = False) -> list[Pool]:
    rows = grouped(scores, lambda score: score.model.shown(each_seed))
    return [Pool(same[0].model.shown(each_seed), same) for same in rows]


def rate(model: ShownModel, verdicts: np.ndarray, *rest: Any) -> Score:
    value = float(share(np.count_nonzero(verdicts), len(verdicts)))
    return Score(model, value, verdicts, *rest)


def accuracies(curves: Sequence[Curve], radius: float) -> list[Score]:
    return [
        rate(
            curve.model,
            curve.correct[radius],
            _test(curve, radius),
            bool(curve.failed_at(radius)),
            bool(curve.thinly_covered(radius)),
        )
        for curve in curves
        if radius in curve.correct
    ]


def successes(curves: Sequence[Curve], radius: float) -> list[Score]:
    """Of targeted runs."""
    return [
        rate(
            curve.model,
            curve.reached[radius],
            (test := _test(curve, radius)) and (test, len(curve.reached[radius])),
            bool(curve.failed_at(radius)),
        )
        for curve in curves
        if radius in curve.correct
    ]


def union(columns: Sequence[Sequence[Score]]) -> list[Score]:
    """The images that survive in every column, for each model that has finished them all."""
    scores = []
    for same in grouped((one for column in columns for one in column), lambda one: one.model):
        images = {one.test and one.test[0] for one in same}
        if len(same) == len(columns) and len(images) == 1 and None not in images:
            left = np.all([np.asarray(one.verdicts) for one in same], axis=0)
            marks = [
                left.any() and any(getattr(one, mark) for one in same)
                for mark in ("unreliable", "thin")
            ]
            scores.append(rate(same[0].model, left, tuple(one.test for one in same), *marks))
    return scores


def _test(curve: Curve, radius: float) -> tuple[Hashable, ...] | None:
    if curve.missing or not curve.n:
        return None
    # Breaks carry upwards, so an attack run only at a smaller radius counts here too.
    below = (keys for smaller, keys in curve.coverage.items() if 0 < smaller <= radius)
    tried = radius > 0 and (curve.coverage[radius], frozenset().union(*below))
    return curve.images_key, tried
