"""The CSV files' content: fractions, with radii on the [0,1] scale."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from robench.report.caveats import failures, marks_of
from robench.report.comparisons import against_best, all_pairs, leaders
from robench.report.curves import WORST_CASE, Curve, grouped, radii_of
from robench.report.naming import class_name, run_settings
from robench.report.scores import Score, accuracies, pools, successes, union
from robench.report.statistics import areas, share, wilson
from robench.report.study import RunGroup, arrange
from robench.store import Run

Row = dict[str, Any]
COMPARISON_COLUMNS = [
    *("model_a", "model_b", "attack", "dataset", "norm", "eps", "n", "accuracy_a", "accuracy_b"),
    *("difference", "ci_low", "ci_high", "only_a", "only_b", "p_value", "p_holm", "significant"),
    *("reliable", "failed_checks", "measure"),
]


def summarise(runs: Sequence[Run]) -> pd.DataFrame:
    """A row for each model, attack and radius that was run, without transfer runs."""
    return summary(arrange(runs))


def summary(groups: list[RunGroup]) -> pd.DataFrame:
    pairs = [(group, curve) for group in groups for curve in group.direct]
    settings = {curve: _settings(curve) for _, curve in pairs}
    swept = dict.fromkeys(
        key
        for same in grouped(settings, lambda curve: curve.manifest.attack["name"])
        for curve in same
        for key, value in settings[curve].items()
        if value != settings[same[0]].get(key) or f"attack.{key}=" in curve.manifest.variant
    )
    rows = []
    for group, curve in pairs:
        for row in _run_rows(group, curve):
            rows.append(_with(row, {key: settings[curve].get(key) for key in swept}, "attack_"))
    # With transfer runs alone there are no rows, but the columns stay.
    return pd.DataFrame(rows or _run_rows(groups[0], groups[0].curves[0]))[: len(rows)]


def _settings(curve: Curve) -> Row:
    """Lengths as numbers, and the attack's seed apart from the model's."""
    settings = {k: curve.manifest.attack.get(k, v) for k, v in run_settings(curve.manifest).items()}
    del settings["target"]
    return {"attack_seed" if key == "seed" else key: value for key, value in settings.items()}


def _with(row: Row, extra: Row, prefix: str) -> Row:
    return row | {prefix * (key in row) + key: value for key, value in extra.items()}


def transfer(groups: list[RunGroup]) -> pd.DataFrame:
    return pd.DataFrame(
        {"source": group.source_of(curve).label}
        | row
        | {
            "broken_share": 1 - share(row["accuracy"], row["clean_accuracy"]),
            "source_reliable": not any(
                one.failed for one in group.curves if one.model is group.source_of(curve)
            ),
            "shared_space": curve.manifest.shared_space or "",
        }
        for group in groups
        for matrix in group.transfers
        for curve in matrix
        for row in _run_rows(group, curve)
    )


def table(groups: list[RunGroup]) -> pd.DataFrame:
    rows = []
    for group in groups:
        for block in group.blocks:
            best = {
                radius: {
                    score.model
                    for row in leaders(pools(accuracies(block.curves, radius)))
                    for score in row.scores
                }
                for radius in block.radii
            }
            rows += [
                _finished(
                    _accuracy(group, curve, radius)
                    | {"best": curve.model in best[radius]}
                    | {"all_attacks": not curve.thinly_covered(radius)},
                    group,
                    curve,
                    radius,
                )
                for curve in block.curves
                for radius in curve.correct
            ]
    return pd.DataFrame(rows)


def rows(groups: list[RunGroup]) -> pd.DataFrame:
    """The tables' rows: means over seeds, and the tests against the best behind the bold."""
    found = []
    for names, curves, scores in [*_columns(groups), *_unions(groups)]:
        entries = pools(scores)
        contest = against_best(entries, lowest=names["measure"] != "accuracy")
        for row in entries:
            test = contest.get(row, {})
            failed = [c for one in curves if one.model.row == row.label for c in one.failed]
            found.append(
                {"model": row.label}
                | names
                | {"seeds": len(row.scores), "mean": row.mean, "std": row.deviation}
                | {"best": row in contest and not test.get("significant")}
                | {"compared_with": test.get("best")}
                | {key: test.get(key) for key in ("test", "p_value", "p_holm")}
                | {"reliable": not row.unreliable}
                | {"failed_checks": failures(failed * row.unreliable)}
            )
    return pd.DataFrame(found)


def _columns(groups: list[RunGroup]) -> Iterator[tuple[Row, list[Curve], list[Score]]]:
    for group in groups:
        targeted = [block for block in group.by_attack if block.curves[0].targeted]
        kinds = [("accuracy", accuracies, group.blocks), ("targeted_success", successes, targeted)]
        for name, measure, blocks in kinds:
            for block, radius in ((one, radius) for one in blocks for radius in one.radii):
                names = {"attack": block.attack, "dataset": group.dataset, "norm": group.norm}
                yield (
                    names | {"eps": radius, "measure": name},
                    block.curves,
                    measure(block.curves, radius),
                )


def _unions(groups: list[RunGroup]) -> Iterator[tuple[Row, list[Curve], list[Score]]]:
    for same in (one for one in grouped(groups, lambda group: group.data_hash) if len(one) > 1):
        names = {"attack": WORST_CASE, "dataset": same[0].dataset, "norm": "union", "eps": np.nan}
        scores = union([accuracies(group.worst, group.shared_radii[-1]) for group in same])
        yield names | {"measure": "accuracy"}, [c for group in same for c in group.worst], scores


def area(groups: list[RunGroup]) -> pd.DataFrame:
    rows = []
    for group in groups:
        for curve in (curve for block in group.blocks for curve in block.curves):
            trapezoids, steps = areas(list(curve.correct), share(curve.hits, curve.n))
            rows.append(
                _finished(
                    _names(group, curve)
                    | {"max_eps": max(curve.correct), "n": curve.n}
                    | {"area": trapezoids, "area_lower": steps}
                    | {"all_attacks": not any(map(curve.thinly_covered, curve.correct))},
                    group,
                    curve,
                )
            )
    return pd.DataFrame(rows)


def per_class(groups: list[RunGroup]) -> pd.DataFrame:
    return pd.concat(
        class_accuracy(group, curve) for group in groups for curve in group.blocks[0].curves
    )


def class_accuracy(group: RunGroup, curve: Curve) -> pd.DataFrame:
    classes, index, sizes = np.unique(curve.labels, return_inverse=True, return_counts=True)
    radii, names = list(curve.correct), [class_name(curve.manifest, one) for one in classes]
    hits = np.concatenate([np.bincount(index, row) for row in curve.correct.values()])
    sizes = np.tile(sizes, len(radii))
    low, high = wilson(hits, sizes)
    return pd.DataFrame(
        _finished(
            _names(group, curve)
            | {"eps": np.repeat(radii, len(classes)), "label": np.tile(classes, len(radii))}
            | {"class": names * len(radii), "n": sizes}
            | {"accuracy": share(hits, sizes), "ci_low": low, "ci_high": high}
            | {
                "all_attacks": np.repeat([not curve.thinly_covered(r) for r in radii], len(classes))
            },
            group,
            curve,
        )
    )


def comparisons(groups: list[RunGroup]) -> pd.DataFrame:
    parts = []
    for names, curves, scores in _columns(groups):
        if (pairs := all_pairs(scores)) is not None:
            failed = {
                one.model.label: f"{one.model.label}: {failures(checks)} " if checks else ""
                for one in curves
                for checks in [one.failed_at(names["eps"])]
            }
            both = pairs["model_a"].map(failed) + pairs["model_b"].map(failed)
            parts.append(pairs.assign(**names, failed_checks=both.str.strip())[COMPARISON_COLUMNS])
    return (
        pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=COMPARISON_COLUMNS)
    )


def _run_rows(group: RunGroup, curve: Curve) -> list[Row]:
    run = curve.runs[0]
    passes = {key: int(run.records[key].sum()) for key in ("forward_passes", "backward_passes")}
    medians = zip(
        ("median_distance", "median_distance_if_correct"), curve.median_distances(), strict=True
    )
    rejected = np.nan if curve.rejected is None else share(curve.rejected.sum(), curve.n)
    rest = dict(medians) | {"clean_rejected": float(rejected)}
    rows = []
    for radius in (one for one in radii_of(run) if one in curve.correct):
        reached = curve.reached[radius] if curve.targeted else np.empty(0, bool)
        hits, eligible = reached.sum(), len(reached)
        low, high = wilson(hits, eligible)
        rows.append(
            _finished(
                _accuracy(group, curve, radius)
                | {"targeted_success": float(share(hits, eligible))}
                | passes
                | {"target": run.manifest.target, "targeted_n": eligible}
                | {"targeted_left_out": curve.n - eligible if curve.targeted else 0}
                | {"targeted_ci_low": float(low), "targeted_ci_high": float(high)}
                | rest,
                group,
                curve,
                radius,
            )
        )
    return rows


def _names(group: RunGroup, curve: Curve) -> Row:
    return {"model": curve.model.label, "attack": curve.attack, "norm": group.norm}


def _accuracy(group: RunGroup, curve: Curve, radius: float) -> Row:
    hits = np.count_nonzero(curve.correct[radius])
    low, high = wilson(hits, curve.n)
    return _names(group, curve) | {
        "eps": radius,
        "n": curve.n,
        "clean_accuracy": float(share(curve.hits[0], curve.n)),
        "accuracy": float(share(hits, curve.n)),
        "ci_low": float(low),
        "ci_high": float(high),
    }


def _finished(row: Row, group: RunGroup, curve: Curve, radius: float | None = None) -> Row:
    """With the columns that all sheets end in, and the model's tags."""
    failed = curve.failed if radius is None else curve.failed_at(radius)
    row = row | {
        "attacks_run": group.attack_names(curve),
        "dataset": group.dataset,
        "complete": not curve.missing,
        "missing": curve.missing,
        "skipped": curve.skipped,
        "reliable": not failed,
        "failed_checks": failures(failed),
        "outdated": "outdated" in marks_of([curve]),
        "attack_title": curve.title,
    }
    return _with(row, curve.model.tags, "tag_")
