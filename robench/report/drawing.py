"""Matplotlib, at one column's width. Layout is in inches and needs no trial rendering."""

import io
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from robench.report.caveats import THIN, UNRELIABLE
from robench.report.escaping import code_point, one_line
from robench.report.plots import Heatmap, Line, Plot

WIDTH, LEFT, RIGHT, PLOT_HEIGHT, AXIS_LABELS = 3.17, 0.46, 0.1, 1.85, 0.38
FONT, SMALL, LARGE = "DejaVu Sans", 6.5, 8
ROW = 0.115  # of small text
CHARACTER = 0.055  # a generous mean width, in small text
DPI = 300
COLOURS = ["#0072b2", "#d55e00", "#000000", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]
COLOURS += ["#882255", "#999933", "#332288", "#777777", "#8c510a"]
BAR, CLEAN_BAR, WORST_BAR = 0.1, "#c4c4c4", "#222222"
MOST_BANDS = 6  # more would hide the lines
# Shape and dashes tell lines apart without colour.
MARKERS = "os^Dv<>PX*hp"
DASHES: list[Any] = ["-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (2.2, 2.2))]


def draw_panels(panels: Sequence[Plot | Heatmap]) -> Figure:
    """One below the other. A caption is the paper's business, so only several panels get names."""
    layouts = [_Layout.of(panel, named=len(panels) > 1) for panel in panels]
    width = max(WIDTH, *(layout.left + layout.across + RIGHT for layout in layouts))
    figure, top = Figure((width, sum(layout.height for layout in layouts)), DPI / 2), 0.0
    for panel, layout in zip(panels, layouts, strict=True):
        _write(figure, width / 2, top + 0.04, layout.title, ha="center")
        top += _height(layout.title) + 0.08
        axes = _axes(figure, layout.left, top, layout.across, layout.down)
        top += layout.down + AXIS_LABELS
        if isinstance(panel, Heatmap):
            _draw_cells(axes, panel.values, layout.names)
        else:
            handles = (
                _draw_bars(axes, panel, layout.names) if panel.groups else _draw_lines(axes, panel)
            )
            axes.set_xlabel(_wrap(panel.x_label), **_font(LARGE))
            axes.xaxis.set_label_coords(0.5, -0.2 / layout.down)
            axes.set_axisbelow(True)
            axes.spines[["top", "right"]].set_visible(False)
            _draw_legend(figure, axes, handles, layout, top)
        _write(figure, 0.06, top + layout.legend_height, layout.note, color="0.25")
        top += layout.legend_height + _height(layout.note) + 0.02
    return figure


@dataclass(frozen=True)
class _Layout:
    title: str
    note: str
    names: list[str]  # down the left side
    labels: list[str]  # of the legend
    left: float
    across: float
    down: float

    @classmethod
    def of(cls, panel: Plot | Heatmap, named: bool) -> "_Layout":
        title, note = _wrap(panel.panel * named), _wrap(" ".join(panel.notes))
        if isinstance(panel, Heatmap):
            # Rows are numbered, and columns go by those numbers, so that long names fit.
            numbered = enumerate(panel.names, start=1)
            names = [_wrap(f"{row}:\N{NO-BREAK SPACE}{name}", 1.5) for row, name in numbered]
            left = 0.24 + _length(names)
            cell = min(0.5, max(0.19, (WIDTH - left - RIGHT) / len(names)))
            row = max(0.75 * cell, *(_height(name) + 0.02 for name in names))
            return cls(title, note, names, [], left, cell * len(names), row * len(names))
        labels = [line.label for line in panel.lines if not line.faint]
        labels += [line.label for line in panel.lines if line.faint][:1]
        labels = [_wrap(label, WIDTH - 0.55) for label in labels]
        names, left, down = [_wrap(name, 1.3) for name in panel.groups], LEFT, PLOT_HEIGHT
        if names:
            left = 0.14 + 1.1 * _length(names)
            down = len(names) * (max(BAR * len(labels), *map(_height, names)) + 0.08)
        return cls(title, note, names, labels, left, WIDTH - left - RIGHT, down)

    @property
    def columns(self) -> int:
        return max(1, min(4, int(WIDTH / (_length(self.labels) + 0.5))))

    @property
    def legend_height(self) -> float:
        rows = -(-len(self.labels) // self.columns)
        wrapped = sum("\n" in label for label in self.labels)
        return sum(map(_height, self.labels[:rows])) + 0.004 * rows + 0.025 * wrapped + 0.06

    @property
    def height(self) -> float:
        texts = _height(self.title) + _height(self.note)
        return texts + 0.1 + self.down + AXIS_LABELS + self.legend_height


def _draw_lines(axes: Axes, plot: Plot) -> list[Line2D]:
    lines = [line for line in plot.lines if not line.faint]
    handles = [_draw_line(axes, line, len(lines) <= MOST_BANDS) for line in lines]
    for line in plot.lines[len(lines) :]:
        colour = COLOURS[line.style % len(COLOURS)]
        axes.plot(line.x, line.y, color=colour, alpha=0.45, linewidth=0.7)
    handles += [Line2D([], [], color="0.6", linewidth=0.7)] * (len(lines) < len(plot.lines))
    x = np.concatenate([line.x for line in lines])
    if plot.logarithmic or 0 < 100 * x.min() <= x.max():
        axes.set_xscale("log")
    else:
        whole = bool((x == x.round()).all())
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole))
    axes.margins(x=0.025)
    axes.set(ylim=(-3, 103), yticks=range(0, 101, 20))
    axes.set_ylabel(plot.y_label, **_font(LARGE))
    axes.yaxis.set_label_coords(-0.105, 0.5)
    axes.grid(color="0.9", linewidth=0.5)
    return handles


def _draw_line(axes: Axes, line: Line, band: bool) -> Line2D:
    colour = COLOURS[line.style % len(COLOURS)]
    look: dict[str, Any] = {
        "color": colour,
        "marker": MARKERS[line.style % len(MARKERS)],
        "markersize": 3.8,
        "markeredgewidth": 0.7,
    }
    stroke: dict[str, Any] = {"linestyle": DASHES[line.style % len(DASHES)], "linewidth": 1.1}
    if band:
        axes.fill_between(line.x, line.low, line.high, color=colour, alpha=0.15, linewidth=0)
    axes.plot(line.x, line.y, markevery=line.solid, **look, **stroke)
    if line.hollow:
        axes.plot(line.x[line.hollow], line.y[line.hollow], linestyle="", mfc="white", **look)
    return Line2D([], [], **look, **stroke)


def _draw_bars(axes: Axes, plot: Plot, names: list[str]) -> list[Patch]:
    """Lying down, so that names of any length fit."""
    hues = [colour for colour in COLOURS if colour != "#000000"]
    colours = [CLEAN_BAR, *(hues[at % len(hues)] for at in range(len(plot.lines) - 1))]
    if len(plot.lines) > 2:
        colours[-1] = WORST_BAR
    thickness = 0.8 / len(plot.lines)
    for line, colour in zip(plot.lines, colours, strict=True):
        places = line.x + (line.style + 0.5) * thickness - 0.4
        axes.barh(places, line.y, 0.9 * thickness, color=colour)
        axes.hlines(places, line.low, line.high, color="0.45", linewidth=0.7)
        for at, end in enumerate(np.fmax(line.y, line.high).clip(0, 100)):
            marks = THIN * (at in line.hollow) + UNRELIABLE * (at in line.doubted)
            if np.isfinite(end):
                axes.text(
                    end + 1,
                    places[at],
                    f"{line.y[at]:.1f}{marks}",
                    va="center_baseline",
                    **_font(6),
                )
    axes.set(xlim=(0, 112), xticks=range(0, 101, 20), ylim=(len(names) - 0.5, -0.5))
    axes.set_yticks(range(len(names)), names, **_font())
    axes.tick_params("y", length=0, pad=3)
    axes.grid(axis="x", color="0.9", linewidth=0.5)
    return [Patch(color=colour) for colour in colours]


def _draw_legend(figure: Figure, axes: Axes, handles: Any, layout: _Layout, top: float) -> None:
    legend = axes.legend(
        handles,
        ["."] * len(handles),  # a label that starts with an underscore would be dropped
        loc="upper center",
        bbox_to_anchor=(0.5, 1 - top / figure.get_figheight()),
        bbox_transform=figure.transFigure,
        ncols=layout.columns,
        fontsize=SMALL,
        frameon=False,
        handlelength=1.2 if layout.names else 3.4,
        labelspacing=0.3,
        columnspacing=1,
        borderpad=0,
        borderaxespad=0,
    )
    for text, label in zip(legend.get_texts(), layout.labels, strict=True):
        text.set(text=label, **_font())


def _draw_cells(axes: Axes, values: np.ndarray, names: list[str]) -> None:
    edges = np.arange(len(names) + 1) - 0.5
    axes.pcolormesh(edges, edges, values, cmap="cividis", vmin=0, vmax=100)
    axes.invert_yaxis()
    digits = 1 if len(names) <= 5 else 0
    for (row, column), value in np.ndenumerate(values):
        text = "-" if np.isnan(value) else f"{value:.{digits}f}"
        colour = "white" if value < 50 else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour, **_font())
    axes.set_xticks(range(len(names)), [str(row + 1) for row in range(len(names))], **_font())
    axes.set_yticks(range(len(names)), names, **_font())
    axes.set_xlabel("Scored on", **_font(LARGE))
    axes.set_ylabel("Made on", labelpad=2, **_font(LARGE))
    axes.tick_params(length=0)


def draw_images(images: list[np.ndarray], titles: list[str], caption: str) -> Figure:
    """Side by side, across two columns."""
    side, gap = 2.1, 0.1
    width = len(images) * (side + gap) + gap
    titles = [_wrap(title, side * SMALL / LARGE) for title in titles]
    caption = _wrap(caption, width * SMALL / LARGE)
    above = max(map(_height, titles)) * LARGE / SMALL + 0.12
    down = side * min(1, images[0].shape[0] / images[0].shape[1])
    figure = Figure((width, above + down + _height(caption) * LARGE / SMALL + 0.16), DPI / 2)
    for place, (image, title) in enumerate(zip(images, titles, strict=True)):
        left = gap + place * (side + gap)
        axes = _axes(figure, left, above, side, down)
        axes.imshow(image.clip(0, 1), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set_axis_off()
        axes.set_title(title, y=1, pad=4, **_font(LARGE))
    _write(figure, width / 2, above + down + 0.08, caption, LARGE, ha="center")
    return figure


def render(figure: Figure, kind: str) -> bytes:
    content = io.BytesIO()
    # Publishers refuse Type 3 fonts. Without a date, the same records give the same file.
    options: dict[str, Any] = {"metadata": {"CreationDate": None}} if kind == "pdf" else {}
    with matplotlib.rc_context({"pdf.fonttype": 42, "savefig.bbox": "standard"}):
        figure.savefig(content, format=kind, dpi=DPI, **options)
    return content.getvalue()


def _axes(figure: Figure, left: float, top: float, across: float, down: float) -> Axes:
    width, height = figure.get_size_inches()
    axes = figure.add_axes((left / width, 1 - (top + down) / height, across / width, down / height))
    axes.tick_params(labelsize=7, labelfontfamily=FONT, length=2.5, width=0.6, pad=2)
    axes.spines[:].set_linewidth(0.6)
    axes.set_title("", y=1)  # a fixed place saves measuring every label at each rendering
    return axes


def _write(
    figure: Figure, left: float, top: float, text: str, size: float = SMALL, **style: Any
) -> None:
    width, height = figure.get_size_inches()
    figure.text(left / width, 1 - top / height, text, va="top", **_font(size), **style)


def _font(size: float = SMALL) -> dict[str, Any]:
    return {"fontsize": size, "fontfamily": FONT, "parse_math": False, "usetex": False}


def _height(text: str) -> float:
    return ROW * len(text.splitlines())


def _length(texts: list[str]) -> float:
    return CHARACTER * max((len(line) for text in texts for line in text.splitlines()), default=0)


def _wrap(text: str, inches: float = WIDTH) -> str:
    return "\n".join(
        textwrap.fill("".join(map(_drawable, one_line(line))), int(inches / CHARACTER))
        for line in text.splitlines()
    )


@cache
def _drawable(character: str) -> str:
    """Empty boxes would make different names look the same."""
    known = get_font(findfont(FONT)).get_char_index(ord(character))
    return character if known else f"[{code_point(character)}]"
