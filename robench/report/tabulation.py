"""From columns of scores to a table as people read it, in no particular format yet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from robench.report import caveats
from robench.report.comparisons import against_best, like_for_like
from robench.report.curves import Curve, grouped
from robench.report.scores import Pool, Score, pools

BOLD_NOTE = "Bold: the best in its column and those not significantly worse."
UNFAIR_NOTE = "No best is marked where the models' attacks or images differ."


def percent(value: float) -> str:
    return "n/a" if np.isnan(value) else f"{100 * value:.1f}"


@dataclass(frozen=True)
class Column:
    heading: str
    scores: list[Score]
    lowest_wins: bool = False
    text: Callable[[float], str] = percent


@dataclass(frozen=True)
class Section:
    """The rows of one set of images. Nothing is compared across sections."""

    name: str
    curves: list[Curve]  # these name the rows, and give them their marks
    columns: list[Column]


@dataclass(frozen=True)
class Cell:
    text: str
    spread: str = ""  # over seeds
    interval: str = ""
    bold: bool = False
    mark: str = ""


@dataclass(frozen=True)
class Table:
    key: str  # for its label
    caption: str
    header: list[str]
    rows: list[list[Cell]]
    notes: list[str]
    names: int = 1  # how many columns name the row
    tests: list[dict[str, Any]] = field(default_factory=list)  # those behind the bold

    @property
    def all_notes(self) -> list[str]:
        """For a format that shows the intervals."""
        wilson = any(cell.interval for row in self.rows for cell in row)
        return self.notes + ["Brackets: 95% Wilson intervals."] * wilson


def tabulate(
    key: str, caption: str, sections: Sequence[Section], notes: list[str], each_seed: bool = False
) -> Table:
    headings = list(dict.fromkeys(one.heading for part in sections for one in part.columns))
    headings.sort(key=lambda heading: heading == "n")  # also after those of later sections
    names = ["Data", "Model"] if len(sections) > 1 else ["Model"]
    rows, counts, tests, fair = [], [], [], True
    for section in sections:
        models = grouped(section.curves, lambda curve: curve.model.shown(each_seed))
        seeds = {same[0].model.shown(each_seed): len({c.model for c in same}) for same in models}
        cells = {}
        for column in section.columns:
            entries = pools(column.scores, each_seed)
            fair &= like_for_like(entries)
            contest = against_best(entries, column.lowest_wins)
            tests += [
                {"column": column.heading, "model": row.label} | one
                for row, one in contest.items()
                if one
            ]
            for row in entries:
                bold = row in contest and not contest[row].get("significant")
                cells[row.label, column.heading] = _cell(row, column, bold, seeds[row.label])
        for label, curves in zip(seeds, models, strict=True):
            name = [Cell(section.name), Cell(caveats.marked(label, curves))][-len(names) :]
            rows.append(name + [cells.get((label, heading), Cell("-")) for heading in headings])
            counts.append(seeds[label])
    if len(set(counts)) > 1:
        headings.append("Seeds")
        rows = [[*row, Cell(str(count))] for row, count in zip(rows, counts, strict=True)]
    if max(counts) > 1:
        over = f"{counts[0]} seeds" if len(set(counts)) == 1 else "seeds"
        caption += f" Mean ± standard deviation over {over}."
    marks = "".join(cell.mark for row in rows for cell in row)
    legend = [
        *[BOLD_NOTE] * any(cell.bold for row in rows for cell in row),
        *[UNFAIR_NOTE] * (not fair),
        *[f"{caveats.THIN} {caveats.THIN_NOTE}"] * (caveats.THIN in marks),
    ]
    return Table(key, caption, names + headings, rows, legend + notes, len(names), tests)


def _cell(row: Pool, column: Column, bold: bool, seeds: int) -> Cell:
    mark = caveats.THIN * row.thin + caveats.UNRELIABLE * row.unreliable
    spread = "" if np.isnan(row.deviation) else f"± {column.text(row.deviation)}"
    spread += f" ({len(row.scores)} of {seeds})" if len(row.scores) < seeds else ""
    low, high = row.band
    interval = "" if spread or np.isnan(low) else f"[{percent(low)}, {percent(high)}]"
    return Cell(column.text(row.mean), spread.strip(), interval, bold, mark)
