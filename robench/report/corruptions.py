"""Accuracy under common corruptions: by corruption and severity, their mean, and the mCE."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from robench.report.curves import grouped, model_key
from robench.report.escaping import csv
from robench.report.figures import draw
from robench.report.markup import latex_tables, markdown_tables
from robench.report.naming import data_labels, shown_models
from robench.report.plots import ACCURACY, Line, Plot
from robench.report.statistics import share, wilson
from robench.report.tabulation import Cell, Table, percent
from robench.spec import corruptions as spec
from robench.spec.corruptions import ALEXNET_ERRORS, COMMON, SEVERITIES, Corruption
from robench.store import Manifest, Run, digest

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FILES = [f"corruptions{end}" for end in (".csv", "_mean.csv", ".md", ".tex", ".png", ".pdf")]
CELL_COLUMNS = ["model", "corruption", "severity", "n", "accuracy", "ci_low", "ci_high"]
CELL_COLUMNS += ["dataset", "generated"]
MEAN_COLUMNS = ["model", "dataset", "n", "accuracy", "ci_low", "ci_high", "mce", "sets"]
MEAN_COLUMNS += ["complete", "generated", "model_hash"]
PARTIAL, GENERATED = "†", " with generated corruptions"
ORDER = {name: at for at, name in enumerate([spec.CLEAN.name, *COMMON, *spec.EXTRA])}


def is_corruption(manifest: Manifest) -> bool:
    return manifest.norm == spec.NORM


def tally(runs: Iterable[tuple[Manifest, Callable[[], Run]]]) -> "Corruptions":
    """From manifests, each with a function that opens its run. One run is in memory at a time."""
    runs = sorted(runs, key=lambda pair: pair[0].created)
    manifests = _by_study([one for one, _ in runs])
    models, datasets, rows = shown_models(manifests), data_labels(manifests), {}
    for manifest, (_, opened) in zip(manifests, runs, strict=True):
        run, attack, data = opened(), manifest.attack, manifest.data
        names = {
            "dataset": datasets[data["hash"]] + GENERATED * bool(attack["generator"]),
            "model": models[model_key(manifest.model)].label,
            "corruption": attack["name"],
            "severity": attack["severity"],
        }
        if not run.missing and len(run.records):  # an unfinished set counts as missing
            rows[(*names.values(),)] = names | {
                "n": len(run.records),
                "right": int(run.records["correct"].sum()),
                "skipped": run.skipped,
                "generator": attack["generator"] or "",
                "has_mce": data["name"] == "imagenetc" and data["logits"] == "all",
                "model_hash": manifest.model["hash"],
            }
    # Data sets and models keep the order in which they first ran.
    rank = {pair: at for at, pair in enumerate(dict.fromkeys(key[:2] for key in rows))}
    keys = sorted(rows, key=lambda key: (rank[key[:2]], ORDER[key[2]], key[3]))
    return Corruptions(pd.DataFrame([rows[key] for key in keys]))


def _by_study(manifests: list[Manifest]) -> list[Manifest]:
    """With one data hash for each table. Folders share one unless a set differs between them."""

    def differ(same: list[Manifest]) -> bool:
        return all(len({one.data[key] for one in same}) > 1 for key in ("hash", "place"))

    sets = grouped(manifests, lambda one: (one.data["study"], one.settings_hash))
    split = {same[0].data["study"] for same in sets if differ(same)}
    keys = (
        [one.data["study"], one.data["study"] in split and one.data["place"]] for one in manifests
    )
    pairs = zip(manifests, keys, strict=True)
    return [replace(one, data=one.data | {"hash": digest(key)}) for one, key in pairs]


def mean_corruption_error(cells: pd.DataFrame) -> float:
    """Each corruption's error over AlexNet's, averaged over those with all five severities."""
    errors = (1 - cells["right"] / cells["n"]).groupby(cells["corruption"])
    whole = errors.mean()[errors.count() == len(SEVERITIES)]
    return float((whole / pd.Series(ALEXNET_ERRORS)).mean())


@dataclass(frozen=True, eq=False)
class Corruptions:
    counts: pd.DataFrame  # a row for each data set, model, corruption and severity

    def __bool__(self) -> bool:
        return not self.counts.empty

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each model, corruption and severity."""
        if not self:
            return pd.DataFrame(columns=CELL_COLUMNS)
        right, n = self.counts["right"], self.counts["n"]
        low, high = wilson(right.to_numpy(), n.to_numpy())
        more = {"accuracy": right / n, "ci_low": low, "ci_high": high}
        return self.counts.assign(**more, generated=self.counts["generator"] != "")[CELL_COLUMNS]

    @cached_property
    def means(self) -> pd.DataFrame:
        """A row for each model and data set, over the benchmark's corruptions that have run."""
        rows = []
        for cells in (one for same in self._by_dataset for one in _by_model(same)):
            if len(common := _common(cells)):
                first = common.iloc[0]
                mce = mean_corruption_error(common) if first["has_mce"] else np.nan
                row = (first["model"], first["dataset"], common["n"].min(), *_mean(common), mce)
                facts = (len(common), not _missing(cells), bool(first["generator"]))
                rows.append((*row, *facts, first["model_hash"]))
        return pd.DataFrame(rows, columns=MEAN_COLUMNS)

    def tables(self) -> list[Table]:
        return list(map(_table, self._by_dataset))

    def methods(self) -> list[str]:
        """A paragraph for each data set."""
        return list(map(_methods, self._by_dataset))

    def plot(self) -> "Figure":
        """Mean accuracy against severity."""
        return draw(list(map(_plot, self._by_dataset)))

    def files(self) -> dict[str, bytes | str]:
        if not self:
            return {}
        from robench.report.drawing import render

        tables, figure = self.tables(), self.plot()
        latex = latex_tables(tables, "tab:corruptions-", intervals=False)
        texts = csv(self.summary), csv(self.means), markdown_tables(tables), latex
        return dict(zip(FILES, (*texts, render(figure, "png"), render(figure, "pdf")), strict=True))

    @property
    def _by_dataset(self) -> list[pd.DataFrame]:
        return [cells for _, cells in self.counts.groupby("dataset", sort=False)] if self else []


def _by_model(cells: pd.DataFrame) -> list[pd.DataFrame]:
    return [own for _, own in cells.groupby("model", sort=False)]


def _common(cells: pd.DataFrame) -> pd.DataFrame:
    return cells[cells["corruption"].isin(COMMON)]


def _missing(cells: pd.DataFrame) -> str:
    present = map(Corruption, cells["corruption"], cells["severity"])
    return spec.missing_text(spec.checked_corruptions(), present)


def _mean(cells: pd.DataFrame) -> tuple[float, float, float]:
    """All sets corrupt the same images, so the interval is that of one set, which is cautious."""
    accuracy, n = float(share(cells["right"], cells["n"]).mean()), cells["n"].min()
    low, high = wilson(accuracy * n, n)
    return accuracy, float(low), float(high)


def _mean_cell(cells: pd.DataFrame, partial: bool, interval: bool = False) -> Cell:
    if cells.empty:
        return Cell("-")
    accuracy, low, high = map(percent, _mean(cells))
    return Cell(accuracy, interval=f"[{low}, {high}]" * interval, mark=PARTIAL * partial)


def _table(cells: pd.DataFrame) -> Table:
    names, has_mce = sorted(set(cells["corruption"]), key=ORDER.__getitem__), cells["has_mce"].all()
    rows = []
    for own in _by_model(cells):
        partial = bool(_missing(own))
        row = [Cell(own["model"].iloc[0]), _mean_cell(_common(own), partial, interval=True)]
        if has_mce:
            row.append(Cell(percent(mean_corruption_error(own)), mark=PARTIAL * partial))
        for name in names:
            levels = own[own["corruption"] == name]
            row.append(
                _mean_cell(levels, name != spec.CLEAN.name and len(levels) < len(SEVERITIES))
            )
        rows.append(row)
    headings = [name.replace("_", " ").capitalize().replace("Jpeg", "JPEG") for name in names]
    header = ["Model", "Mean", *["mCE"] * int(has_mce), *headings]
    return Table(cells["dataset"].iloc[0], _caption(cells), header, rows, _notes(cells))


def _caption(cells: pd.DataFrame) -> str:
    return (
        f"Accuracy (%) on {cells['dataset'].iloc[0]}, averaged over severities, with "
        f"{cells['n'].max():,} images for each corruption and severity."
    )


def _methods(cells: pd.DataFrame) -> str:
    opening = (
        f"On {cells['dataset'].iloc[0]}, the unmodified float32 model classifies "
        f"{cells['n'].max():,} images for each corruption and severity, and we average the "
        "accuracies."
    )
    return " ".join([opening, *(note.removeprefix(f"{PARTIAL} ") for note in _notes(cells))])


def _origin(cells: pd.DataFrame) -> list[str]:
    return [
        f"These are not the published images: {generator} made them with ImageNet-C's constants, "
        "so the figures are not comparable with published ones."
        for generator in set(cells["generator"]) - {""}
    ]


def _notes(cells: pd.DataFrame) -> list[str]:
    notes, lacking = _origin(cells), dict[str, list[str]]()
    if cells["has_mce"].all():
        notes.append(
            "The mCE is the mean over corruptions of the error divided by AlexNet's on all "
            "50,000 images, and lower is better."
        )
    for own in _by_model(cells):
        lacking.setdefault(_missing(own), []).append(own["model"].iloc[0])
    notes += [
        f"{PARTIAL} This is not the whole benchmark. Missing for {', '.join(models)}: {missing}."
        for missing, models in lacking.items()
        if missing
    ]
    if cells["corruption"].isin(spec.EXTRA).any():
        notes.append("The mean leaves out the corruptions that are meant for validation.")
    if skipped := _by_model(cells)[0]["skipped"].sum():
        notes.append(f"Unreadable images were left out {skipped:,} times.")
    if (fewest := (cells["n"] + cells["skipped"]).min()) < cells["n"].max():
        notes.append(f"The sets differ in size, down to {fewest:,} images. Are all files there?")
    return notes


def _plot(cells: pd.DataFrame) -> Plot:
    lines = []
    for style, own in enumerate(_by_model(cells)):
        # A line that changed its corruptions along the way would mislead.
        corrupted = own[own["severity"] > 0]
        counts = corrupted.groupby("corruption")["severity"].transform("size")
        shown = _common(corrupted) if len(_common(corrupted)) else corrupted
        shown = shown[counts[shown.index] == counts[shown.index].max()]
        levels = pd.concat([own[own["severity"] == 0], shown]).groupby("severity")
        y, low, high = 100 * np.array([_mean(one) for _, one in levels]).T
        label = own["model"].iloc[0] + f" {PARTIAL}" * bool(_missing(own))
        x = np.array(sorted(levels.groups), float)
        lines.append(Line(label, style, x, y, low, high, list(range(len(x))), [], []))
    partial = any(line.label.endswith(PARTIAL) for line in lines)
    notes = _origin(cells) + [f"{PARTIAL} Some corruptions are missing."] * partial
    dataset = cells["dataset"].iloc[0]
    caption = f"Mean accuracy on {dataset}, by severity."
    return Plot(caption, dataset, "Severity", ACCURACY, lines, notes)
