"""Intervals and tests. Counts may be numbers or arrays, and 0/0 is NaN."""

from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

ALPHA = 0.05
Z = NormalDist().inv_cdf(1 - ALPHA / 2)


def share(hits: ArrayLike, total: ArrayLike) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.true_divide(hits, total)


def wilson(hits: ArrayLike, total: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The Wilson score interval of a share."""
    rate, weight = share(hits, total), share(Z**2, total)
    centre = (rate + weight / 2) / (1 + weight)
    reach = np.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    # Rounding must not leave a rate of exactly 0 or 1 outside its own interval.
    return np.clip(centre - reach, 0, rate), np.clip(centre + reach, rate, 1)


def paired_interval(only_a: ArrayLike, only_b: ArrayLike, total: int) -> tuple[np.ndarray, ...]:
    """For a difference of shares on the same images: Wald's, with one more image won by each."""
    a, b = np.add(only_a, 1) / (total + 2), np.add(only_b, 1) / (total + 2)
    reach = Z * ((a + b - (a - b) ** 2) / (total + 2)) ** 0.5
    return np.maximum(a - b - reach, -1), np.minimum(a - b + reach, 1)


def mcnemar(only_a: ArrayLike, only_b: ArrayLike) -> np.ndarray:
    """The exact two-sided p-value, from the images that just one of two models gets right."""
    from scipy.special import bdtr  # slow to import, and a report on one model never needs it

    return np.minimum(1, 2 * bdtr(np.minimum(only_a, only_b), np.add(only_a, only_b), 0.5))


def t_test(a: np.ndarray, b: np.ndarray) -> float:
    """The two-sided p-value: Welch's if the sizes differ and both show a spread, else Student's.

    For equal sizes the two have one statistic, and at three seeds Welch's would call 37 ± 6 no
    worse than 71 ± 1 in a long table.
    """
    from scipy.special import stdtr  # scipy.stats would take longer to import than a whole report

    sizes = np.array([len(a), len(b)])
    errors = np.array([(a if len(a) > 1 else b).var(ddof=1), (b if len(b) > 1 else a).var(ddof=1)])
    errors /= sizes
    freedom = sizes.sum() - 2
    if 1 < sizes.min() < sizes.max():
        freedom = errors.sum() ** 2 / (errors**2 / (sizes - 1)).sum()
    return float(2 * stdtr(freedom, -abs(a.mean() - b.mean()) / errors.sum() ** 0.5))


def holm(p_values: ArrayLike) -> np.ndarray:
    """Holm's adjusted p-values, in the order given."""
    raw = np.asarray(p_values, float)
    order = np.argsort(raw)
    adjusted = np.empty_like(raw)
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1))
    return np.minimum(adjusted, 1)


def areas(radii: ArrayLike, accuracies: ArrayLike) -> tuple[float, float]:
    """Mean accuracy over the radii's range: by trapezoids, and by each interval's lower end."""
    widths, heights = np.diff(radii), np.asarray(accuracies)
    trapezoids = share(widths @ (heights[1:] + heights[:-1]) / 2, widths.sum())
    steps = share(widths @ np.minimum(heights[1:], heights[:-1]), widths.sum())
    return float(trapezoids), float(steps)
