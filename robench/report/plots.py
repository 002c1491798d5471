"""What each figure shows, in percent and in the axis's unit."""

from dataclasses import dataclass

import numpy as np

from robench.report import caveats
from robench.report.curves import WORST_CASE, Curve
from robench.report.naming import length, with_target
from robench.report.statistics import share, wilson
from robench.report.study import Block, RunGroup
from robench.spec.norms import norm_symbol
from robench.spec.radii import GREY_LEVELS, in_grey_levels

CURVE_POINTS = 400
ACCURACY = "Accuracy (%)"


@dataclass(frozen=True)
class Line:
    label: str
    style: int
    x: np.ndarray
    y: np.ndarray
    low: np.ndarray
    high: np.ndarray
    solid: list[int]  # the points that get a marker
    hollow: list[int]


@dataclass(frozen=True)
class Plot:
    title: str
    x_label: str
    y_label: str
    lines: list[Line]
    notes: list[str]


@dataclass(frozen=True)
class Heatmap:
    title: str
    names: list[str]
    values: np.ndarray  # [made on, scored on]
    notes: list[str]


def accuracy_plot(group: RunGroup) -> Plot:
    block = group.blocks[0]
    reach = _reach(block.curves)
    lines = []
    for curve in block.curves:
        label = caveats.model_label(curve)
        label += f": {group.attack_names(curve)}" if group.uneven else ""
        lines.append(_accuracy_line(group, curve, label, _style(group, curve), reach))
    return _plot(group, block.title, ACCURACY, lines, block.curves, [one.n for one in block.curves])


def attacks_plot(group: RunGroup, worst: Curve) -> Plot | None:
    """One model's attacks side by side, if there is more than one line to draw."""
    curves = [curve for curve in group.direct if curve.model is worst.model]
    if not curves or (len(worst.runs) == 1 and np.array_equal(curves[0].hits, worst.hits)):
        return None
    labels = [with_target(curve.attack, curve.manifest) for curve in curves] + [WORST_CASE]
    curves.append(worst)
    reach = _reach(curves)
    lines = [
        _accuracy_line(group, curve, caveats.marked(label, [curve]), style, reach)
        for style, (curve, label) in enumerate(zip(curves, labels, strict=True))
    ]
    return _plot(group, worst.model.label, ACCURACY, lines, curves, [one.n for one in curves])


def success_plot(group: RunGroup, block: Block) -> Plot:
    lines, sizes = [], [len(curve.reached[0]) for curve in block.curves]
    for curve, n in zip(block.curves, sizes, strict=True):
        radii = np.array(list(curve.reached))
        hits = np.array([row.sum() for row in curve.reached.values()])
        label = caveats.model_label(curve)
        lines.append(_line(group, curve, label, _style(group, curve), radii, hits, n))
    plot = _plot(group, block.title, "Targeted success (%)", lines, block.curves, sizes)
    left_out = _span([curve.n - n for curve, n in zip(block.curves, sizes, strict=True)])
    plot.notes.append(f"Images left out because their label is the target: {left_out}.")
    return plot


def transfer_heatmap(group: RunGroup, cells: list[Curve]) -> Heatmap:
    """At the largest radius."""
    radius = max(max(cell.correct) for cell in cells)
    models = list(dict.fromkeys([*(cell.model for cell in cells), *map(group.source_of, cells)]))
    values = np.full((len(models), len(models)), np.nan)
    for cell in cells:
        if radius in cell.correct:
            place = models.index(group.source_of(cell)), models.index(cell.model)
            values[place] = 100 * share(cell.correct[radius].sum(), cell.n)
    names = [
        caveats.marked(model.label, [cell for cell in cells if cell.model is model])
        for model in models
    ]
    title = (
        f"{ACCURACY} under transferred {with_target(cells[0].attack, cells[0].manifest)}, "
        f"ε={length(radius, group.norm)}; {group.title}, n = {_span([cell.n for cell in cells])}"
    )
    return Heatmap(title, names, values, caveats.shared_spaces(cells) + caveats.legend(cells))


def _plot(
    group: RunGroup, title: str, rate: str, lines: list[Line], curves: list[Curve], sizes: list[int]
) -> Plot:
    unit = "grey levels of 255" if _scale(group) == GREY_LEVELS else "pixels in [0,1]"
    notes = [f"Hollow marker: {caveats.THIN_NOTE}"] if any(line.hollow for line in lines) else []
    title = f"{title}\n{group.dataset}, n = {_span(sizes)}; 95% Wilson bands"
    return Plot(
        title,
        f"{norm_symbol(group.norm)} radius ε ({unit})",
        rate,
        lines,
        notes + caveats.legend(curves),
    )


def _accuracy_line(group: RunGroup, curve: Curve, label: str, style: int, reach: float) -> Line:
    radii, hits = np.array(list(curve.correct)), curve.hits
    if curve.continuous:
        between = np.setdiff1d(np.linspace(0, reach, CURVE_POINTS), radii)
        left = curve.n - np.searchsorted(np.sort(curve.falls_at), between, side="right")
        radii, hits = np.append(radii, between), np.append(hits, left)
    order = radii.argsort()
    return _line(group, curve, label, style, radii[order], hits[order], curve.n)


def _line(
    group: RunGroup,
    curve: Curve,
    label: str,
    style: int,
    radii: np.ndarray,
    hits: np.ndarray,
    n: int,
) -> Line:
    low, high = wilson(hits, n)
    measured = [point for point, radius in enumerate(radii) if radius in curve.correct]
    hollow = [point for point in measured if curve.thinly_covered(radii[point])]
    solid = [point for point in measured if point not in hollow]
    x = radii * _scale(group)
    return Line(label, style, x, 100 * share(hits, n), 100 * low, 100 * high, solid, hollow)


def _reach(curves: list[Curve]) -> float:
    """The largest radius run or, if all curves go on past it, where nearly all images fell."""
    reach = max(max(curve.correct) for curve in curves)
    if all(curve.continuous for curve in curves):
        found = [curve.falls_at[np.isfinite(curve.falls_at)] for curve in curves]
        reach = max([reach, *(float(np.quantile(one, 0.99)) for one in found if len(one))])
    return reach


def _scale(group: RunGroup) -> int:
    return GREY_LEVELS if in_grey_levels(group.blocks[0].radii, group.norm) else 1


def _style(group: RunGroup, curve: Curve) -> int:
    """A model keeps its look across figures."""
    return list(group.models.values()).index(curve.model)


def _span(counts: list[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))
