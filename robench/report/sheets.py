"""The CSV files' content: fractions, with radii on the [0,1] scale."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from robench.report.caveats import failures, marks_of
from robench.report.comparisons import compare, leaders
from robench.report.curves import Curve, radii_of
from robench.report.statistics import areas, share, wilson
from robench.report.study import RunGroup, arrange
from robench.store import Manifest, Run

Row = dict[str, Any]
COMPARISON_COLUMNS = [
    *("model_a", "model_b", "attack", "dataset", "norm", "eps", "n", "accuracy_a", "accuracy_b"),
    *("difference", "ci_low", "ci_high", "only_a", "only_b", "p_value", "p_holm", "significant"),
    *("reliable", "failed_checks"),
]


def summarise(runs: Sequence[Run]) -> pd.DataFrame:
    """A row for each model, attack and radius that was run, without transfer runs."""
    return summary(arrange(runs))


def summary(groups: list[RunGroup]) -> pd.DataFrame:
    rows = [row for group in groups for curve in group.direct for row in _run_rows(group, curve)]
    # With transfer runs alone there are no rows, but the columns stay.
    return pd.DataFrame(rows, columns=list(_run_rows(groups[0], groups[0].curves[0])[0]))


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
            best = {radius: leaders(block, radius) for radius in block.radii}
            rows += [
                _accuracy(group, curve, radius)
                | {"best": curve in best[radius], "all_attacks": not curve.thinly_covered(radius)}
                | _context(group, curve, radius)
                for curve in block.curves
                for radius in curve.correct
            ]
    return pd.DataFrame(rows)


def area(groups: list[RunGroup]) -> pd.DataFrame:
    rows = []
    for group in groups:
        for curve in (curve for block in group.blocks for curve in block.curves):
            trapezoids, steps = areas(list(curve.correct), share(curve.hits, curve.n))
            rows.append(
                _names(group, curve)
                | {"max_eps": max(curve.correct), "n": curve.n}
                | {"area": trapezoids, "area_lower": steps}
                | {"all_attacks": not any(map(curve.thinly_covered, curve.correct))}
                | _context(group, curve)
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
        _names(group, curve)
        | {"eps": np.repeat(radii, len(classes)), "label": np.tile(classes, len(radii))}
        | {"class": names * len(radii), "n": sizes}
        | {"accuracy": share(hits, sizes), "ci_low": low, "ci_high": high}
        | {"all_attacks": np.repeat([not curve.thinly_covered(r) for r in radii], len(classes))}
        | _context(group, curve)
    )


def class_name(manifest: Manifest, label: int) -> str:
    names = manifest.classes or []
    return names[label] if 0 <= label < len(names) else str(label)


def comparisons(groups: list[RunGroup]) -> pd.DataFrame:
    rows = [
        (
            *(one.a.model.label, one.b.model.label, block.attack, group.dataset, group.norm),
            *(radius, one.a.n, one.a.correct[radius].mean(), one.b.correct[radius].mean()),
            *(one.difference, *one.interval, one.only_a, one.only_b),
            *(one.p_value, one.p_holm, one.significant),
            not (one.a.failed_at(radius) or one.b.failed_at(radius)),
            " ".join(
                f"{c.model.label}: {failures(c.failed)}"
                for c in (one.a, one.b)
                if c.failed_at(radius)
            ),
        )
        for group in groups
        for block in group.blocks
        for radius in block.radii
        for one in compare(block, radius)
    ]
    return pd.DataFrame(rows, columns=COMPARISON_COLUMNS)


def _run_rows(group: RunGroup, curve: Curve) -> list[Row]:
    run = curve.runs[0]
    passes = {key: int(run.records[key].sum()) for key in ("forward_passes", "backward_passes")}
    medians = zip(
        ("median_distance", "median_distance_if_correct"), curve.median_distances(), strict=True
    )
    rest = dict(medians)
    rows = []
    for radius in radii_of(run):
        reached = curve.reached[radius] if curve.targeted else np.empty(0, bool)
        hits, eligible = reached.sum(), len(reached)
        low, high = wilson(hits, eligible)
        rows.append(
            _accuracy(group, curve, radius)
            | {"targeted_success": float(share(hits, eligible))}
            | passes
            | {"target": run.manifest.target, "targeted_n": eligible}
            | {"targeted_left_out": curve.n - eligible if curve.targeted else 0}
            | {"targeted_ci_low": float(low), "targeted_ci_high": float(high)}
            | rest
            | _context(group, curve, radius)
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


def _context(group: RunGroup, curve: Curve, radius: float | None = None) -> Row:
    failed = curve.failed if radius is None else curve.failed_at(radius)
    return {
        "attacks_run": group.attack_names(curve),
        "dataset": group.dataset,
        "complete": not curve.missing,
        "missing": curve.missing,
        "skipped": curve.skipped,
        "reliable": not failed,
        "failed_checks": failures(failed),
        "outdated": "outdated" in marks_of([curve]),
    }
