"""What each figure shows, in percent and in the axis's unit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from robench.report import caveats
from robench.report.curves import WORST_CASE, Curve, grouped
from robench.report.naming import length
from robench.report.scores import Pool, Score, accuracies, rate, successes
from robench.report.statistics import share
from robench.report.study import Block, RunGroup
from robench.spec.norms import norm_symbol
from robench.spec.radii import GREY_LEVELS, in_grey_levels

CURVE_POINTS = 200
MOST_BARS = 36
ACCURACY, SUCCESS = "Accuracy (%)", "Targeted success (%)"
Measure = Callable[[Sequence[Curve], float], list[Score]]


@dataclass(frozen=True)
class Line:
    """Or one bar in each group, where `x` is the group's number."""

    label: str
    style: int
    x: np.ndarray
    y: np.ndarray
    low: np.ndarray
    high: np.ndarray
    solid: list[int]  # the points that get a marker
    hollow: list[int]
    doubted: list[int]
    faint: bool = False  # clean accuracy, beside the line of the same style

    @classmethod
    def of(cls, label: str, style: int, points: dict[float, list[Score]]) -> "Line":
        x = sorted(at for at in points if points[at])
        rows = [Pool(label, points[at]) for at in x]
        y, low, high = 100 * np.array([(row.mean, *row.band) for row in rows]).reshape(-1, 3).T
        hollow = [at for at, row in enumerate(rows) if row.thin]
        solid = [at for at in range(len(x)) if at not in hollow]
        doubted = [at for at, row in enumerate(rows) if row.unreliable]
        return cls(label, style, np.array(x), y, low, high, solid, hollow, doubted)


@dataclass(frozen=True)
class Plot:
    caption: str
    panel: str  # tells it from other panels of its figure
    x_label: str
    y_label: str
    lines: list[Line]
    notes: list[str]
    groups: list[str] = field(default_factory=list)  # of bars; none for curves
    logarithmic: bool = False


@dataclass(frozen=True)
class Heatmap:
    caption: str
    panel: str
    names: list[str]
    values: np.ndarray  # [made on, scored on]
    notes: list[str]


def accuracy_plot(group: RunGroup) -> Plot:
    block = group.blocks[0]
    if len(group.radii) == 1 and not any(curve.continuous for curve in block.curves):
        blocks = sorted(group.blocks, key=lambda one: one.attack == WORST_CASE)
        if len(rows_of(group.worst)) * (len(blocks) + 1) > MOST_BARS:
            blocks = [block]
        return _bars(group, blocks, accuracies, ACCURACY)
    lines = []
    for row in rows_of(block.curves):
        label = row_label(row) + (
            f": {group.attack_names(row[0], titles=True)}" if group.uneven else ""
        )
        lines.append(_against_eps(group, row, label, style_of(group, row[0]), _reach(block.curves)))
    return plot_of(group, block.title, _eps_label(group), ACCURACY, lines, block.curves)


def attacks_plot(group: RunGroup, worst: list[Curve]) -> Plot | None:
    """One row's attacks side by side, where the main figure has neither them nor the same line."""
    rows = [
        [c for c in block.curves if c.model.row == worst[0].model.row] for block in group.by_attack
    ]
    rows = [row for row in rows if row]
    same = len(rows) == 1 and all(
        np.array_equal(a.hits, b.hits) for a, b in zip(rows[0], worst, strict=False)
    )
    if not rows or same or len(group.radii) == 1:
        return None
    curves = [curve for row in [*rows, worst] for curve in row]
    lines = [
        _against_eps(group, row, caveats.marked(row[0].title, row), style, _reach(curves))
        for style, row in enumerate([*rows, worst])
    ]
    return plot_of(group, worst[0].model.row, _eps_label(group), ACCURACY, lines, curves)


def success_plot(group: RunGroup, block: Block) -> Plot:
    if len(block.radii) <= 2:
        return _bars(group, [block], successes, SUCCESS)
    lines = [
        Line.of(
            row_label(row),
            style_of(group, row[0]),
            {r * _scale(group): successes(row, r) for r in block.radii},
        )
        for row in rows_of(block.curves)
    ]
    return plot_of(group, block.title, _eps_label(group), SUCCESS, lines, block.curves)


def transfer_heatmap(group: RunGroup, cells: list[Curve]) -> Heatmap:
    """At the largest radius."""
    radius = max(max(cell.correct) for cell in cells)
    models = list(dict.fromkeys([*(cell.model for cell in cells), *map(group.source_of, cells)]))
    values = np.full((len(models), len(models)), np.nan)
    for cell in cells:
        if radius in cell.correct:
            place = models.index(group.source_of(cell)), models.index(cell.model)
            values[place] = 100 * share(cell.correct[radius].sum(), cell.n)
    names = [caveats.marked(one.label, [c for c in cells if c.model is one]) for one in models]
    panel = f"{cells[0].title}, ε={length(radius, group.norm)}; {group.title}"
    caption = f"{ACCURACY} under transfer: {panel}, n = {group.size:,}."
    return Heatmap(
        caption, panel, names, values, caveats.shared_spaces(cells) + caveats.legend(cells)
    )


def plot_of(
    group: RunGroup, title: str, x: str, y: str, lines: list[Line], curves: list[Curve]
) -> Plot:
    notes = [f"Hollow marker: {caveats.THIN_NOTE}"] if any(line.hollow for line in lines) else []
    spread = "standard deviations over seeds" if group.seeded else "95% Wilson intervals"
    caption = f"{y}: {title}; {group.title}, n = {group.size:,}. Bands and whiskers are {spread}."
    return Plot(caption, f"{title}; {group.title}", x, y, lines, notes + caveats.legend(curves))


def rows_of(curves: Sequence[Curve]) -> list[list[Curve]]:
    return grouped(curves, lambda curve: curve.model.row)


def row_label(row: list[Curve]) -> str:
    return caveats.marked(row[0].model.row, row)


def style_of(group: RunGroup, curve: Curve) -> int:
    """A model keeps its look across figures."""
    return list(dict.fromkeys(one.model.row for one in group.worst)).index(curve.model.row)


def _bars(group: RunGroup, blocks: list[Block], measure: Measure, y_label: str) -> Plot:
    radius = blocks[-1].radii[-1]
    rows = rows_of(group.worst if measure is accuracies else blocks[0].curves)
    series = [("Clean", [curve for row in rows for curve in row], 0.0)]
    series += [
        ("Worst case" if one.attack == WORST_CASE else one.title, one.curves, radius)
        for one in blocks
        if radius
    ]
    lines = []
    for style, (label, curves, at) in enumerate(series):
        own = {row[0].model.row: measure(row, at) for row in rows_of(curves)}
        lines.append(
            Line.of(label, style, {n: own.get(row[0].model.row, []) for n, row in enumerate(rows)})
        )
    shown = [curve for block in blocks for curve in block.curves]
    plot = plot_of(group, f"ε={length(radius, group.norm)}", y_label, y_label, lines, shown)
    notes = [note.replace("Hollow marker:", caveats.THIN) for note in caveats.signed(plot.notes)]
    return replace(plot, groups=list(map(row_label, rows)), notes=notes)


def _against_eps(group: RunGroup, row: list[Curve], label: str, style: int, reach: float) -> Line:
    # A mean over other seeds at each radius would not be one curve.
    radii = [radius for radius in row[0].correct if all(radius in one.correct for one in row)]
    points = {radius: accuracies(row, radius) for radius in radii}
    if all(curve.continuous for curve in row):
        for radius in np.setdiff1d(np.linspace(0, reach, CURVE_POINTS), radii):
            points[radius] = [rate(curve.model, curve.falls_at > radius) for curve in row]
    line = Line.of(label, style, points)
    return replace(
        line, x=line.x * _scale(group), solid=[at for at in line.solid if line.x[at] in radii]
    )


def _reach(curves: list[Curve]) -> float:
    """The largest radius run or, if all curves go on past it, where nearly all images fell."""
    reach = max(max(curve.correct) for curve in curves)
    if all(curve.continuous for curve in curves):
        found = [curve.falls_at[np.isfinite(curve.falls_at)] for curve in curves]
        reach = max([reach, *(float(np.quantile(one, 0.99)) for one in found if len(one))])
    return reach


def _scale(group: RunGroup) -> int:
    return GREY_LEVELS if in_grey_levels(group.radii, group.norm) else 1


def _eps_label(group: RunGroup) -> str:
    unit = " (grey levels of 255)" if _scale(group) == GREY_LEVELS else ""
    return f"{norm_symbol(group.norm)} radius ε{unit}"
