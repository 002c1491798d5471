"""The report's figures. Matplotlib is imported only when one is drawn."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from robench.report.curves import grouped
from robench.report.plots import (
    Heatmap,
    Plot,
    accuracy_plot,
    attacks_plot,
    rows_of,
    success_plot,
    transfer_heatmap,
)
from robench.report.study import RunGroup, arrange, principal
from robench.report.trends import effort_plot, trend_plots
from robench.store import Run, digest

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_ROWS = 12  # that each get a figure of their attacks


def accuracy_figure(runs: Sequence[Run], x: str | None = None) -> "Figure":
    """Each model's worst case against eps or `x`, in a panel for each set of images and norm."""
    return draw(next(report_figures(arrange(runs), x))[1])


def draw(panels: list[Plot] | list[Heatmap]) -> "Figure":
    from robench.report.drawing import draw_panels

    return draw_panels(panels)


def example_figure(
    clean: np.ndarray, adversarial: np.ndarray, before: str, after: str, caption: str
) -> "Figure":
    """The original, the amplified perturbation and the adversarial image, from HWC arrays."""
    from robench.report.drawing import draw_images

    perturbation, title = amplified(clean, adversarial)
    titles = [f"Original\n{before}", title, f"Adversarial\n{after}"]
    return draw_images([clean, perturbation, adversarial], titles, caption)


def amplified(clean: np.ndarray, adversarial: np.ndarray) -> tuple[np.ndarray, str]:
    """The perturbation stretched around mid-grey, and a title that says how far."""
    change = adversarial.astype(float) - clean
    if not change.any():
        return change + 0.5, "No perturbation"
    gain = 0.5 / np.abs(change).max()
    return 0.5 + gain * change, f"Perturbation \N{MULTIPLICATION SIGN}{gain:.3g}"


def report_figures(
    groups: list[RunGroup], x: str | None = None
) -> Iterator[tuple[str, list[Plot] | list[Heatmap]]]:
    """The panels of each figure that applies, with the stem of its files."""
    main = principal(groups)
    yield "accuracy", trend_plots(main, x) if x and x != "eps" else list(map(accuracy_plot, main))
    blocks = [(group, block) for group in groups for block in group.by_attack]
    if successes := [success_plot(*one) for one in blocks if one[1].curves[0].targeted]:
        yield "targeted_success", successes
    if queries := [plot for one in groups if (plot := effort_plot(one, "queries", success=True))]:
        yield "queries", queries
    if heatmaps := [transfer_heatmap(one, cells) for one in groups for cells in one.transfers]:
        yield "transfer", heatmaps
    side_by_side = [
        (row[0].model.row, plot)
        for group in main
        for row in rows_of(group.worst)[:MOST_ROWS]
        if (plot := attacks_plot(group, row))
    ]
    stems = set()
    for same in grouped(side_by_side, lambda pair: pair[0]):
        label = same[0][0]
        stem = "attacks_" + re.sub(r"[^a-z0-9]+", "_", label.lower())[-60:].strip("_")
        stem += f"_{digest(label)[:6]}" if stem in stems else ""
        stems.add(stem)
        yield stem, [plot for _, plot in same]
