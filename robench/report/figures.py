"""The report's figures. Matplotlib is imported only when one is drawn."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from robench.report.curves import grouped
from robench.report.plots import accuracy_plot, attacks_plot, success_plot, transfer_heatmap
from robench.report.study import RunGroup, arrange
from robench.store import Run, digest

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def accuracy_figure(runs: Sequence[Run]) -> "Figure":
    """Each model's worst case against eps, in a panel for each set of images and norm."""
    return next(report_figures(arrange(runs)))[1]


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


def report_figures(groups: list[RunGroup]) -> Iterator[tuple[str, "Figure"]]:
    """Each figure that applies, with the stem of its files."""
    from robench.report.drawing import draw_heatmaps, draw_plots

    yield "accuracy", draw_plots([accuracy_plot(group) for group in groups])
    successes = [
        success_plot(group, block)
        for group in groups
        for block in group.by_attack
        if block.curves[0].targeted
    ]
    if successes:
        yield "targeted_success", draw_plots(successes)
    if heatmaps := [transfer_heatmap(one, cells) for one in groups for cells in one.transfers]:
        yield "transfer", draw_heatmaps(heatmaps)
    side_by_side = [
        (worst.model.label, plot)
        for group in groups
        for worst in group.worst
        if (plot := attacks_plot(group, worst))
    ]
    stems = set()
    for same in grouped(side_by_side, lambda pair: pair[0]):
        label = same[0][0]
        stem = "attacks_" + re.sub(r"[^a-z0-9]+", "_", label.lower())[-60:].strip("_")
        stem += f"_{digest(label)[:6]}" if stem in stems else ""
        stems.add(stem)
        yield stem, draw_plots([plot for _, plot in same])
