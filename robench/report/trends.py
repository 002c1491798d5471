"""Plots against something other than eps: a tag, a swept setting, or steps within one run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from robench.report import caveats
from robench.report.curves import Curve, grouped, per_radius
from robench.report.naming import family_labels, length, run_settings
from robench.report.plots import ACCURACY, CURVE_POINTS, SUCCESS, Line, Plot, plot_of
from robench.report.scores import Score, accuracies, rate
from robench.report.study import RunGroup
from robench.spec.attack import spec_of
from robench.spec.errors import RobenchError, unknown

MOST_WITH_CLEAN = 6  # lines


def trend_plots(groups: list[RunGroup], x: str) -> list[Plot]:
    name = x.rpartition(".")[2]
    plots = [
        plot
        for group in groups
        if (
            plot := _over_tag(group, name) or _over_setting(group, name) or effort_plot(group, name)
        )
    ]
    if plots:
        return plots
    curves = [curve for group in groups for curve in group.direct]
    if name in {spec_of(curve.manifest.attack).counts for curve in curves}:
        raise RobenchError(f"x={x} needs an iterative attack whose records note when images fell.")
    facts = [curve.model.tags | run_settings(curve.manifest) for curve in curves]
    numeric = {key for one in facts for key, value in one.items() if _is_number(value)}
    raise unknown("numeric tag or setting x =", x, {"eps", *numeric})


def effort_plot(group: RunGroup, unit: str, success: bool = False) -> Plot | None:
    """Against the steps or queries taken so far, for the attacks that count in that `unit`."""
    curves = [
        curve
        for curve in group.direct
        if spec_of(curve.manifest.attack).counts == unit and _budget(curve) > 1
    ]
    if not curves:
        return None
    logarithmic, lines = max(map(_budget, curves)) > 200, []
    rows = grouped(curves, lambda curve: (curve.model.row, curve.title))
    for style, (row, radius) in enumerate(_at_each_radius(rows)):
        spacing = np.geomspace if logarithmic else np.linspace
        counts = np.unique(
            spacing(int(logarithmic), max(map(_budget, row)), CURVE_POINTS + 1).round()
        )
        falls = [_falls(curve, radius, success) for curve in row]
        points = {
            count: [
                rate(row[0].model, (one <= count) if success else (one > count)) for one in falls
            ]
            for count in counts
        }
        label = _label(group, row, radius, rows, row[0].model.row, row[0].title)
        lines.append(replace(Line.of(label, style, points), solid=[len(counts) - 1]))
    y_label = (
        ACCURACY if not success else SUCCESS if all(c.targeted for c in curves) else "Success (%)"
    )
    title = _title(group, ", ".join(dict.fromkeys(curve.title for curve in curves)))
    return replace(
        plot_of(group, title, unit.title(), y_label, lines, curves), logarithmic=logarithmic
    )


def _budget(curve: Curve) -> int:
    """0 if the records do not say when images fell."""
    last = curve.runs[0].records["step"].to_numpy().max(initial=-1)
    unknown_steps = last < 0 and curve.hits[-1] < curve.hits[0]
    return 0 if unknown_steps else max(last, curve.manifest.attack.get("steps", 0))


def _falls(curve: Curve, radius: float, success: bool) -> np.ndarray:
    """When each image fell. For `success`, only those that did not reach the goal when clean."""
    run = curve.runs[0]
    step = per_radius(run, "step")[radius]
    fell = per_radius(run, "success")[radius] if success else ~curve.correct[radius]
    falls = np.where(fell, np.where(step < 0, _budget(curve), step), np.inf)
    return falls[curve.correct[0]] if success else np.where(curve.correct[0], falls, 0)


def _over_tag(group: RunGroup, tag: str) -> Plot | None:
    block = group.blocks[0]
    curves = [curve for curve in block.curves if _is_number(curve.model.tags.get(tag))]
    if not curves:
        return None
    names = family_labels([curve.model for curve in curves], {"seed", tag})
    rows, lines, clean = grouped(curves, lambda curve: names[curve.model]), [], []
    for style, (row, radius) in enumerate(_at_each_radius(rows)):
        points = {
            same[0].model.tags[tag]: same for same in grouped(row, lambda c: c.model.tags[tag])
        }
        label = _label(group, row, radius, rows, names[row[0].model])
        lines.append(Line.of(label, style, _scores(points, radius)))
        if radius == min(filter(None, row[0].correct), default=0):
            clean.append(replace(Line.of("clean", style, _scores(points, 0)), faint=True))
    lines += clean if len(lines) <= MOST_WITH_CLEAN else []
    return plot_of(group, _title(group, block.title), _axis(tag), ACCURACY, lines, curves)


def _over_setting(group: RunGroup, key: str) -> Plot | None:
    def value(curve: Curve) -> Any:
        return (run_settings(curve.manifest) | curve.manifest.attack).get(key)

    def rest(curve: Curve) -> str:
        others = run_settings(curve.manifest) | {key: None}
        return str((curve.manifest.attack["name"], others))

    rows = grouped(
        (c for c in group.direct if _is_number(value(c))), lambda c: (c.model.row, rest(c))
    )
    if not (rows := [row for row in rows if len(set(map(value, row))) > 1]):
        return None
    lines, kinds = [], list(dict.fromkeys(rest(row[0]) for row in rows))
    for style, (row, radius) in enumerate(_at_each_radius(rows)):
        points = {value(same[0]): same for same in grouped(row, value)}
        attack = f"{row[0].title} to {row[-1].title}" if len(kinds) > 1 else ""
        label = _label(group, row, radius, rows, row[0].model.row, attack)
        lines.append(Line.of(label, style, _scores(points, radius)))
    title = _title(group, f"one run for each value of {key}")
    return plot_of(group, title, _axis(key), ACCURACY, lines, [c for row in rows for c in row])


def _scores(points: dict[Any, list[Curve]], radius: float) -> dict[float, list[Score]]:
    return {at: accuracies(curves, radius) for at, curves in points.items()}


def _at_each_radius(rows: list[list[Curve]]) -> list[tuple[list[Curve], float]]:
    return [
        ([curve for curve in row if radius in curve.correct], radius)
        for row in rows
        for radius in sorted({radius for curve in row for radius in curve.correct} - {0}) or [0.0]
    ]


def _label(
    group: RunGroup,
    row: list[Curve],
    radius: float,
    rows: Sequence[list[Curve]],
    model: str,
    attack: str = "",
) -> str:
    one_attack = len({one[0].title for one in rows}) == 1
    eps = f"ε={length(radius, group.norm)}" * (len(group.radii) > 1)
    parts = filter(None, (model, "" if one_attack else attack, eps))
    return caveats.marked(", ".join(parts), [curve.at([radius]) for curve in row])


def _title(group: RunGroup, attacks: str) -> str:
    return attacks + f", ε={length(group.radii[0], group.norm)}" * (len(group.radii) == 1)


def _axis(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
