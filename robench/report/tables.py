"""Which tables there are: the paper's main one, and the details."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from robench.report import caveats
from robench.report.curves import WORST_CASE, Curve, grouped
from robench.report.naming import class_name, length
from robench.report.scores import Score, accuracies, rate, successes, union
from robench.report.statistics import areas, share
from robench.report.study import Block, RunGroup, principal
from robench.report.tabulation import Column, Section, Table, tabulate
from robench.spec.attack import spec_of
from robench.spec.norms import norm_symbol
from robench.spec.radii import GREY_LEVELS, in_grey_levels, radius_labels

MAX_CLASSES = 10
TARGETED_NOTE = "An untargeted attack may leave less accuracy than a targeted one."


def main_tables(groups: list[RunGroup], corruptions: pd.DataFrame | None = None) -> list[Table]:
    """The one table of a paper, and the success of any targeted attacks."""
    groups = principal(groups)
    sets = grouped(groups, lambda group: group.data_hash)
    first, notes = groups[0], []
    if len({group.norm for group in groups}) > 1:
        sections = [_by_norm(same) for same in sets]
        what = "in the worst case for each norm"
        if any(column.heading == "Union" for one in sections for column in one.columns):
            notes.append("Union: the images that withstand the attacks in all these norms.")
    elif all(len(group.radii) == 1 for group in groups):
        sections = [_by_attack(group) for group in groups]
        what = f"under {norm_symbol(first.norm)} attacks"
        if len({group.radii[0] for group in groups}) == 1:
            what += f" with ε = {length(first.radii[0], first.norm)}"
        else:
            named = zip(sections, groups, strict=True)
            sections = [replace(s, name=f"{s.name}, {_headings(g)[g.radii[0]]}") for s, g in named]
    else:
        sections = [_by_radius(group, group.blocks[0]) for group in groups]
        titles = {_under(group.blocks[0]) for group in groups}
        what = f"by {norm_symbol(first.norm)} radius, "
        what += titles.pop() if len(titles) == 1 else f"in the {WORST_CASE}"
    for section in sections:
        section.columns[1:1] = _rejection(section.curves)
        for column in _corruptions(section.curves, corruptions):
            section.columns.append(column)
            notes.append(f"{column.heading}: mean accuracy over corruptions and severities.")
    if len(sets) > 1:
        sections = [
            replace(one, columns=[*one.columns, *_sizes(one.curves, True)]) for one in sections
        ]
    else:
        sections[0].columns.extend(_sizes(sections[0].curves))
    where = f" on {first.images}" if len(sets) == 1 else ""
    shown = [
        c for group in groups for c in (group.curves if what.startswith("under") else group.worst)
    ]
    notes += _worst_case_notes(groups) + _legend(shown)
    main = tabulate("main", f"Accuracy (%){where} {what}.", sections, list(dict.fromkeys(notes)))
    return [main, *(table for group in groups for table in _success_tables(group))]


def detail_tables(group: RunGroup, each_seed: bool = False) -> list[Table]:
    """At one radius, all attacks side by side. At several, the worst case and then each attack."""
    if len(group.radii) == 1:
        section = _by_attack(group)
        for block in group.by_attack:
            section.columns.extend(_medians(group, block, f"Median, {block.title}"))
        notes = _worst_case_notes([group]) + _legend(group.curves)
        drafts = [("attacks", f"at {_headings(group)[group.radii[0]]}", section, notes)]
    else:
        drafts = []
        for block in group.blocks:
            section, headline = _by_radius(group, block), block is group.blocks[0]
            section.columns.extend(_area(block) + _medians(group, block, "Median"))
            notes = _worst_case_notes([group]) * headline + _legend(block.curves)
            drafts.append((block.attack, _under(block), section, notes))
    tables = []
    for key, title, section, notes in drafts:
        section.columns[1:1] = _rejection(section.curves)
        section.columns.extend(_sizes(section.curves))
        notes = [*_explained(section), *notes]
        tables.append(
            tabulate(key, _caption("Accuracy", title, group), [section], notes, each_seed)
        )
    return tables


def terminal_tables(groups: list[RunGroup]) -> list[Table]:
    tables = [one for group in groups for one in detail_tables(group) + _success_tables(group)]
    several_norms = len({group.data_hash for group in groups}) < len(groups)
    return main_tables(groups)[:1] + tables if several_norms else tables


def appendix_tables(groups: list[RunGroup]) -> list[Table]:
    tables, main = [], principal(groups)
    for group in groups:
        tables += detail_tables(group)
        if group.seeded:
            tables.append(replace(detail_tables(group, each_seed=True)[0], key="seeds"))
        tables += [] if group in main else _success_tables(group)
    # With seeds there are no intervals to add to the main table.
    repeated = main_tables(groups)[0].rows if main[0].seeded else None
    tables = [table for table in tables if table.rows != repeated]
    return tables + [_class_table(one) for one in main if any(curve.n for curve in one.worst)]


def _by_attack(group: RunGroup) -> Section:
    radius = group.radii[0]
    # The worst case comes last, where papers have it.
    blocks = sorted(group.blocks, key=lambda block: block.attack == WORST_CASE)
    columns = [
        Column(
            "Worst case" if one.attack == WORST_CASE else one.title, accuracies(one.curves, radius)
        )
        for one in blocks
        if radius
    ]
    return Section(
        group.dataset, group.worst, [Column("Clean", accuracies(group.worst, 0)), *columns]
    )


def _by_radius(group: RunGroup, block: Block) -> Section:
    headings = _headings(group)
    columns = [Column(headings[radius], accuracies(block.curves, radius)) for radius in block.radii]
    return Section(group.dataset, block.curves, columns)


def _by_norm(groups: list[RunGroup]) -> Section:
    """For the same images. Each norm is at the largest radius that the most models share."""
    curves = [curve for group in groups for curve in group.worst]
    fullest = [max(same, key=lambda one: one.n) for same in grouped(curves, lambda one: one.model)]
    columns = []
    for group in groups:
        radius = group.shared_radii[-1]
        heading = f"{norm_symbol(group.norm)} {_headings(group)[radius]}"
        columns.append(Column(heading, accuracies(group.worst, radius)))
    if len(columns) > 1 and (together := union([column.scores for column in columns])):
        columns.append(Column("Union", together))
    return Section(groups[0].dataset, curves, [Column("Clean", accuracies(fullest, 0)), *columns])


def _success_tables(group: RunGroup) -> list[Table]:
    tables = []
    for block in (one for one in group.by_attack if one.curves[0].targeted):
        curves, headings = block.curves, _headings(group)
        columns = [Column(headings[r], successes(curves, r), lowest_wins=True) for r in block.radii]
        columns[0] = Column("Clean", [rate(one.model, one.reached[0]) for one in curves])
        left_out = [Score(one.model, one.n - len(one.reached[0])) for one in curves]
        columns += [Column("Left out", left_out, text=_count)] * any(one.value for one in left_out)
        note = "Success is the share predicted as their target; images labelled as it are left out."
        section = Section(group.dataset, curves, columns + _sizes(curves))
        caption = _caption("Targeted success", _under(block), group)
        tables.append(tabulate("success", caption, [section], [note, *_legend(curves)]))
    return tables


def _class_table(group: RunGroup) -> Table:
    block = group.blocks[0]
    curves = [curve for curve in block.curves if curve.n]

    def by_class(radius: float) -> pd.DataFrame:
        there = [curve for curve in curves if radius in curve.correct]
        return pd.DataFrame([pd.Series(c.correct[radius]).groupby(c.labels).mean() for c in there])

    # Where classes differ most. If they hardly differ at any radius, then perhaps when clean.
    spread = {r: by_class(r).var(axis=1, ddof=0).mean() for r in [*group.shared_radii[::-1], 0.0]}
    radius = max(spread, key=lambda r: (r > 0 and spread[r] > spread[0] / 10, spread[r]))
    classes = by_class(radius).mean()
    scores = list(
        zip([c for c in curves if radius in c.correct], accuracies(curves, radius), strict=True)
    )
    columns = {}
    for label in classes.nsmallest(MAX_CLASSES).index:
        name = class_name(curves[0].manifest, label)
        columns[f"{name} ({label})" if name in columns else name] = [
            replace(
                score,
                value=own.mean(),
                verdicts=None,
                test=None,
                unreliable=score.unreliable and own.any(),
            )
            for curve, score in scores
            if len(own := curve.correct[radius][curve.labels == label])
        ]
    notes = _legend(curves)
    if len(classes) > MAX_CLASSES:
        notes.append(f"These are {MAX_CLASSES} of {len(classes):,} classes; per_class.csv has all.")
    where = f"at {_headings(group)[radius]} {_under(block)}" if radius else "when clean"
    title = f"per class, weakest first, {where}"
    section = Section(group.dataset, curves, [Column(*one) for one in columns.items()])
    return tabulate("classes", _caption("Accuracy", title, group), [section], notes)


def _area(block: Block) -> list[Column]:
    # Areas over different radii cannot be read against each other.
    scores = [
        Score(
            one.model,
            areas(block.radii, share(one.hits, one.n))[0],
            thin=any(map(one.thinly_covered, block.radii)),
        )
        for one in block.curves
        if list(one.correct) == block.radii
    ]
    return [Column("Area", scores)] if len(block.radii) > 2 else []


def _medians(group: RunGroup, block: Block, heading: str) -> list[Column]:
    def text(median: float) -> str:
        if not np.isfinite(median):
            return "n/a" if np.isnan(median) else "∞"
        grey = in_grey_levels(block.radii, group.norm)
        return f"{median * GREY_LEVELS:.3g}/255" if grey else f"{median:.3g}"

    if block.attack == WORST_CASE or not spec_of(block.curves[0].manifest.attack).finds_distances:
        return []
    return [
        Column(heading, [Score(c.model, c.median_distances()[0]) for c in block.curves], text=text)
    ]


def _rejection(curves: Sequence[Curve]) -> list[Column]:
    scores = {
        one.model: rate(one.model, one.rejected) for one in curves if one.rejected is not None
    }
    return [Column("Rejected", list(scores.values()))] if scores else []


def _corruptions(curves: Sequence[Curve], means: pd.DataFrame | None) -> list[Column]:
    if means is None or means.empty:
        return []
    columns = []
    for dataset, rows in means.groupby("dataset", sort=False):
        found = {row["model_hash"]: row for row in rows.to_dict("records")}
        scores = {
            model: Score(model, row["accuracy"], thin=not row["complete"])
            for model in (curve.model for curve in curves)
            if (row := found.get(model.hash))
        }
        columns += [Column(str(dataset), list(scores.values()))] * bool(scores)
    return columns


def _sizes(curves: Sequence[Curve], always: bool = False) -> list[Column]:
    """Where they are not what the caption says."""
    sizes = {
        curve.model: Score(curve.model, curve.n) for curve in sorted(curves, key=lambda c: -c.n)
    }
    usual = all(curve.n == curve.manifest.data["n"] for curve in curves)
    return [] if usual and not always else [Column("n", list(sizes.values()), text=_count)]


def _count(value: float) -> str:
    return f"{value:,.0f}"


def _under(block: Block) -> str:
    return f"{'in the' if block.attack == WORST_CASE else 'under'} {block.title}"


def _caption(measure: str, title: str, group: RunGroup) -> str:
    return f"{measure} (%) {title}; {group.title}, n = {group.size:,}."


def _headings(group: RunGroup) -> dict[float, str]:
    labels = radius_labels(group.radii, group.norm)
    return {r: f"ε={label}" for r, label in zip(group.radii, labels, strict=True)} | {0.0: "Clean"}


def _explained(section: Section) -> list[str]:
    meanings = {
        "Area": "mean accuracy from clean to the largest radius, by trapezoids",
        "Median": "the smallest perturbation found, over all images, with 0 for those wrong when "
        "clean and infinity for those never broken",
        "Rejected": "the share of clean images on which the model abstains",
    }
    there = {column.heading.partition(",")[0] for column in section.columns}
    return [f"{word}: {meaning}." for word, meaning in meanings.items() if word in there]


def _worst_case_notes(groups: list[RunGroup]) -> list[str]:
    notes = [TARGETED_NOTE] * any(curve.targeted for group in groups for curve in group.worst)
    if any(group.blocks[0].attack == WORST_CASE for group in groups):
        notes.append("Worst case: an image counts only if no attack broke it within the radius.")
    return notes + [note for group in groups for note in caveats.worst_case_notes(group)]


def _legend(curves: Sequence[Curve]) -> list[str]:
    return caveats.signed(caveats.legend(curves))
