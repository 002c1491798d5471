"""Tables as people read them, in no particular format yet."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from robench.report import caveats
from robench.report.comparisons import leaders, like_for_like
from robench.report.curves import WORST_CASE, Curve
from robench.report.sheets import class_accuracy
from robench.report.statistics import areas, share, wilson
from robench.report.study import Block, RunGroup
from robench.spec.attack import spec_of
from robench.spec.radii import GREY_LEVELS, in_grey_levels, radius_labels

MAX_CLASSES = 10


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""
    bold: bool = False
    mark: str = ""


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    rows: list[list[Cell]]  # each starts with its model
    notes: list[str]


Column = tuple[str, list[Cell]]
NOT_RUN = Cell("-")
BOLD_NOTE = (
    "Bold: the best in its column and those not significantly worse (exact McNemar test, "
    "Holm-corrected, 5% level)."
)


def result_tables(groups: list[RunGroup]) -> list[Table]:
    tables = []
    for group in groups:
        tables += [_accuracy_table(group, block) for block in group.blocks]
        tables += [_success_table(group, one) for one in group.by_attack if one.curves[0].targeted]
    return tables


def class_tables(groups: list[RunGroup]) -> list[Table]:
    return [_class_table(group) for group in groups if any(one.n for one in group.worst)]


def percent(value: float | np.ndarray) -> str:
    return "n/a" if np.isnan(value) else f"{100 * value:.1f}"


def _accuracy_table(group: RunGroup, block: Block) -> Table:
    curves, columns = block.curves, []
    for radius, heading in zip(block.radii, _headings(group, block), strict=True):
        best = leaders(block, radius)
        cells = [
            _rate(one.correct[radius], one in best, _mark(one, [radius]))
            if radius in one.correct
            else NOT_RUN
            for one in curves
        ]
        columns.append((heading, cells))
    notes = [BOLD_NOTE] if any(cell.bold for _, cells in columns for cell in cells) else []
    if notes and any(curve.failed or curve.missing for curve in curves):
        notes.append("Unreliable and partial results do not compete for the best.")
    if len(block.radii) > 2:
        columns.append(("Area", [_area(curve, block.radii) for curve in curves]))
        notes.append("Area: mean accuracy from clean to the largest radius, by trapezoids.")
    if block.attack != WORST_CASE and spec_of(curves[0].manifest.attack).finds_distances:
        columns.append(("Median", [_median(curve, group.norm, block.radii) for curve in curves]))
        notes.append(
            "Median: the smallest perturbation found, over all images, with 0 for those wrong "
            "when clean and infinity for those never broken."
        )
    if any(curve.targeted for curve in curves):
        notes.append("An untargeted attack may leave less accuracy than a targeted one.")
    if block.attack == WORST_CASE:
        notes.append("An image counts only if no attack broke it at that radius or a smaller one.")
        notes += caveats.worst_case_notes(group)
    if not all(like_for_like(block, radius) for radius in block.radii):
        notes.append("No best is marked at a radius where the models' attacks or images differ.")
    caption = f"Accuracy (%) with 95% Wilson intervals: {block.title}; {group.title}"
    return _table(caption, curves, [curve.n for curve in curves], columns, notes)


def _success_table(group: RunGroup, block: Block) -> Table:
    curves = block.curves
    columns = [
        (name, [_rate(one.reached[radius]) if radius in one.reached else NOT_RUN for one in curves])
        for radius, name in zip(block.radii, _headings(group, block), strict=True)
    ]
    sizes = [len(curve.reached[0]) for curve in curves]
    left_out = [Cell(f"{curve.n - n:,}") for curve, n in zip(curves, sizes, strict=True)]
    caption = f"Targeted success (%) with 95% Wilson intervals: {block.title}; {group.title}"
    note = "Success is the share predicted as their target; images labelled as it are left out."
    return _table(caption, curves, sizes, [*columns, ("Left out", left_out)], [note])


def _class_table(group: RunGroup) -> Table:
    block = group.blocks[0]
    curves = [curve for curve in block.curves if curve.n]
    # The largest of the radii that the most models share, and clean only if there is no other.
    radius = max(block.radii, key=lambda r: (r > 0, sum(r in one.correct for one in curves), r))
    sheets = [class_accuracy(group, curve) for curve in curves]
    sheets = [sheet[sheet["eps"] == radius].set_index("label") for sheet in sheets]
    classes = pd.concat(sheets).groupby("label").agg({"accuracy": "mean", "class": "first"})
    weakest = classes.nsmallest(MAX_CLASSES, "accuracy")
    columns = [
        (
            name,
            [
                Cell(percent(sheet["accuracy"][label]), mark=_mark(curve, [radius]))
                if label in sheet.index
                else NOT_RUN
                for curve, sheet in zip(curves, sheets, strict=True)
            ],
        )
        for label, name in zip(weakest.index, weakest["class"], strict=True)
    ]
    heading = _headings(group, block)[block.radii.index(radius)]
    caption = f"Accuracy (%) per class, weakest first, at {heading}: {block.title}; {group.title}"
    notes = caveats.worst_case_notes(group)
    if len(classes) > MAX_CLASSES:
        notes.append(f"These are {MAX_CLASSES} of {len(classes):,} classes; per_class.csv has all.")
    return _table(caption, curves, [curve.n for curve in curves], columns, notes)


def _table(
    caption: str, curves: list[Curve], sizes: list[int], columns: list[Column], notes: list[str]
) -> Table:
    if any(cell.mark for _, cells in columns for cell in cells):
        notes = [*notes, f"{caveats.THIN} {caveats.THIN_NOTE}"]
    if len(set(sizes)) == 1:
        caption += f", n = {sizes[0]:,}"
    else:
        columns = [*columns, ("n", [Cell(f"{n:,}") for n in sizes])]
    columns = [("Model", [Cell(caveats.model_label(curve)) for curve in curves]), *columns]
    rows = [list(row) for row in zip(*(cells for _, cells in columns), strict=True)]
    header = [heading for heading, _ in columns]
    return Table(f"{caption}.", header, rows, notes + caveats.legend(curves))


def _headings(group: RunGroup, block: Block) -> list[str]:
    return ["Clean", *(f"ε={label}" for label in radius_labels(block.radii[1:], group.norm))]


def _mark(curve: Curve, radii: list[float]) -> str:
    return caveats.THIN if any(map(curve.thinly_covered, radii)) else ""


def _rate(verdicts: np.ndarray, bold: bool = False, mark: str = "") -> Cell:
    hits, total = np.count_nonzero(verdicts), len(verdicts)
    low, high = wilson(hits, total)
    interval = f"[{percent(low)}, {percent(high)}]" if total else ""
    return Cell(percent(share(hits, total)), interval, bold, mark)


def _area(curve: Curve, radii: list[float]) -> Cell:
    # Areas over different radii cannot be read against each other.
    if list(curve.correct) != radii:
        return NOT_RUN
    return Cell(percent(areas(radii, share(curve.hits, curve.n))[0]), mark=_mark(curve, radii))


def _median(curve: Curve, norm: str, radii: list[float]) -> Cell:
    median = curve.median_distances()[0]
    if not np.isfinite(median):
        return Cell("n/a" if np.isnan(median) else "∞")
    grey = in_grey_levels(radii, norm)
    return Cell(f"{median * GREY_LEVELS:.3g}/255" if grey else f"{median:.3g}")
