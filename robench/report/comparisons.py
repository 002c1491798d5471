"""Which differences between models are more than chance."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from robench.report.curves import grouped
from robench.report.scores import Pool, Score
from robench.report.statistics import ALPHA, holm, mcnemar, paired_interval, t_test


def like_for_like(rows: Sequence[Pool]) -> bool:
    return len({score.test for row in rows for score in row.scores} - {None}) <= 1


def against_best(rows: Sequence[Pool], lowest: bool = False) -> dict[Pool, dict[str, Any]]:
    """The best row, then each other with its test against the best, Holm-corrected over those.

    Empty unless the contest is a fair one, and has a winner: a column of zeros has none.
    """
    entrants = [row for row in rows if all(one.test for one in row.scores) and not row.unreliable]
    if len(entrants) < 2 or not like_for_like(rows):
        return {}
    best = (min if lowest else max)(entrants, key=lambda row: row.mean)
    if best.mean == float(lowest):
        return {}
    tests = {row: _test(best, row) for row in entrants if row is not best}
    adjusted = holm([one["p_value"] for one in tests.values()])
    return {best: {}} | {
        row: one | {"p_holm": p, "significant": p < ALPHA}
        for (row, one), p in zip(tests.items(), adjusted, strict=True)
    }


def leaders(rows: Sequence[Pool], lowest: bool = False) -> list[Pool]:
    """The best and those not significantly worse."""
    return [row for row, test in against_best(rows, lowest).items() if not test.get("significant")]


def _test(a: Pool, b: Pool) -> dict[str, Any]:
    # Without any spread over seeds, what is left to chance is the choice of images.
    if a.deviation > 1e-12 or b.deviation > 1e-12:
        name, p_value = "t-test over seeds", t_test(a.values, b.values)
    else:
        first, second = (np.asarray(row.scores[0].verdicts) for row in (a, b))
        name, p_value = "McNemar", float(mcnemar((first & ~second).sum(), (second & ~first).sum()))
    return {"best": a.label, "difference": b.mean - a.mean, "test": name, "p_value": p_value}


def all_pairs(scores: Sequence[Score]) -> pd.DataFrame | None:
    """Every like-for-like pair of models in one column, which is one family for Holm."""
    alike = grouped((score for score in scores if score.test), lambda score: score.test)
    if not (parts := [_pairs(same) for same in alike if len(same) > 1]):
        return None
    pairs = pd.concat(parts, ignore_index=True)
    adjusted = holm(pairs["p_value"])
    return pairs.assign(p_holm=adjusted, significant=adjusted < ALPHA)


def _pairs(scores: list[Score]) -> pd.DataFrame:
    verdicts = np.array([score.verdicts for score in scores], float)
    n, hits = verdicts.shape[1], verdicts.sum(1).astype(int)
    a, b = np.triu_indices(len(scores), 1)
    both = (verdicts @ verdicts.T)[a, b].astype(int)
    only_a, only_b = hits[a] - both, hits[b] - both
    names = np.array([score.model.label for score in scores], object)
    unreliable = np.array([score.unreliable for score in scores])
    low, high = paired_interval(only_a, only_b, n)
    return pd.DataFrame(
        {"model_a": names[a], "model_b": names[b], "n": n}
        | {"accuracy_a": hits[a] / n, "accuracy_b": hits[b] / n}
        | {"difference": (only_a - only_b) / max(n, 1), "ci_low": low, "ci_high": high}
        | {"only_a": only_a, "only_b": only_b, "p_value": mcnemar(only_a, only_b)}
        | {"reliable": ~(unreliable[a] | unreliable[b])}
    )
