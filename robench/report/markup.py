"""Tables in LaTeX and Markdown."""

import re
import textwrap
from collections import Counter
from functools import cache

import numpy as np

from robench.report.escaping import latex, latex_file, markdown
from robench.report.tabulation import Cell, Table

# In points, for \small type in a two-column article. A capital is about one and a half letters.
ONE_COLUMN, TWO_COLUMNS, LETTER, PADDING = 229, 469, 4.7, 8
LONGEST_NAME, LONGEST_HEADING = 30, 14  # longer ones wrap
MOST_LINES = 38  # on a page
LATEX_HEAD = r"""% Needs booktabs. With graphicx, a table that is too wide shrinks to fit.
\providecommand{\robenchfit}[1]{\sbox0{#1}%
  \ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi\usebox0}
"""
FLOATS_AT_ONCE = 12  # LaTeX can hold back only so many


def latex_tables(tables: list[Table], prefix: str = "tab:robench-", intervals: bool = True) -> str:
    floats, seen = [], Counter[str]()
    for table in tables:
        key = re.sub(r"[^a-z0-9]+", "-", table.key.lower()).strip("-")
        seen[key] += 1
        floats += _floats(table, prefix + key + f".{seen[key]}" * (seen[key] > 1), intervals)
    for at in range(FLOATS_AT_ONCE, len(floats), FLOATS_AT_ONCE):
        floats[at] = "\\clearpage\n" + floats[at]
    return latex_file("\n".join([LATEX_HEAD, *floats]))


def markdown_tables(tables: list[Table]) -> str:
    return "\n".join(map(_markdown_table, tables))


def _floats(table: Table, label: str, intervals: bool) -> list[str]:
    """One, unless a page cannot hold it."""
    header = [_stack(one, LONGEST_HEADING) for one in table.header]
    rows = [
        [_stack(cell.text, LONGEST_NAME) for cell in row[: table.names]]
        + [_figure(cell, intervals) for cell in row[table.names :]]
        for row in table.rows
    ]
    widths = [
        PADDING + max(width for cell in column for _, width in cell)
        for column in zip(header, *rows, strict=True)
    ]
    names = list(range(table.names))
    figures = range(table.names, len(widths))
    for count in range(1, len(figures) + 1):  # the fewest parts, one below the other, that fit
        parts = [names + part.tolist() for part in np.array_split(figures, count)]
        if all(sum(widths[at] for at in part) <= TWO_COLUMNS for part in parts):
            break
    pages: list[list[list[_Lines]]] = [[]]
    for row in rows:
        lines = sum(max(map(len, one)) for one in [header, *pages[-1], row]) + 1
        if pages[-1] and lines * len(parts) > MOST_LINES:
            pages.append([])
        pages[-1].append(row)
    environment = "table*" if sum(widths) > ONE_COLUMN else "table"
    notes = " ".join(map(latex, table.all_notes if intervals else table.notes))
    return [
        "\n".join(
            [
                rf"\begin{{{environment}}}[tp]",
                rf"\caption{{{latex(table.caption)}{' Continued.' * bool(number)}}}",
                rf"\label{{{label}{f':{number + 1}' * bool(number)}}}",
                r"\smallskip\centering\small\setlength{\tabcolsep}{4pt}",
                "\n\\par\\medskip\n".join(
                    _tabular([header, *page], part, table.names) for part in parts
                ),
                rf"\par\smallskip{{\footnotesize\raggedright {notes}\par}}",
                rf"\end{{{environment}}}",
                "",
            ]
        )
        for number, page in enumerate(pages)
    ]


_Lines = list[tuple[str, float]]  # of one cell: each line's LaTeX, and about how wide it is


def _stack(text: str, longest: int) -> _Lines:
    return [(latex(line), _width(line)) for line in textwrap.wrap(text, longest) or [""]]


@cache
def _width(text: str) -> float:
    wide = {True: 1.5, False: 1}
    return LETTER * sum(
        8 if r"\robenchchar" in latex(one) else wide[one.isupper() or one in "mw=%&±∞"]
        for one in text
    )


def _figure(cell: Cell, intervals: bool) -> _Lines:
    text = rf"\textbf{{{latex(cell.text)}}}" if cell.bold else latex(cell.text)
    text += rf"{{\scriptsize\,{latex(cell.spread).replace(' ', '', 1)}}}" if cell.spread else ""
    text += rf"\rlap{{\textsuperscript{{{latex(cell.mark)}}}}}" if cell.mark else ""
    lines = [(text, 1.1 * _width(cell.text) + 0.75 * _width(cell.spread))]
    if intervals and cell.interval:
        lines.append((rf"{{\scriptsize {cell.interval}}}", 0.75 * _width(cell.interval)))
    return lines


def _tabular(rows: list[list[_Lines]], columns: list[int], names: int) -> str:
    lines = [
        rf"\robenchfit{{\begin{{tabular}}{{{'l' * names}{'c' * (len(columns) - names)}}}",
        r"\toprule",
    ]
    for row in rows:
        cells = [row[column] for column in columns]
        for at in range(max(map(len, cells))):
            lines.append(
                " & ".join(cell[at][0] if at < len(cell) else "" for cell in cells) + r" \\"
            )
        lines += [r"\midrule"] * (row is rows[0])
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}}"])


def _markdown_table(table: Table) -> str:
    rows = [
        list(map(markdown, table.header)),
        [":--"] * table.names + ["--:"] * (len(table.header) - table.names),
        *(list(map(_markdown_cell, row)) for row in table.rows),
    ]
    grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join([markdown(table.caption), grid, *map(markdown, table.all_notes)]) + "\n"


def _markdown_cell(cell: Cell) -> str:
    text = f"**{markdown(cell.text)}**" if cell.bold else markdown(cell.text)
    return f"{text}{cell.mark} {cell.spread or cell.interval}".rstrip()
