"""Tables for the terminal."""

import shutil
import textwrap
import unicodedata
from collections.abc import Sequence

from robench.report.caveats import THIN, warnings
from robench.report.escaping import one_line
from robench.report.naming import NORM_SYMBOLS
from robench.report.study import arrange
from robench.report.tables import BOLD_NOTE, Table, result_tables
from robench.store import Check, Run

# Our own symbols, spelt so that a log in any encoding can take them.
PLAIN = {
    NORM_SYMBOLS["linf"]: "Linf",
    NORM_SYMBOLS["l2"]: "L2",
    "ε=": "eps=",
    "∞": "inf",
    THIN: "^",
    "“": '"',
    "”": '"',
}
GAP = "  "


def terminal_table(runs: Sequence[Run]) -> str:
    groups = arrange(runs)
    tables = result_tables(groups)
    # Warnings go last, where the eye lands.
    last = warnings(curve for group in groups for curve in group.curves)
    notes = dict.fromkeys(note for table in tables for note in table.notes if note not in last)
    legend = [note.replace("Bold:", "*") if note == BOLD_NOTE else note for note in notes]
    texts = ["\n".join(map(_wrap, lines)) for lines in (legend, last) if lines]
    return "\n\n".join([*map(_render, tables), *texts])


def checks_table(checks: Sequence[Check]) -> str:
    indent, lines = " " * len(f"not run{GAP}"), []
    for check in checks:
        status = "FAIL" if check.status == "fail" else check.status
        lines.append(status.ljust(len(indent)) + one_line(check.name))
        lines += [_wrap(check.evidence, indent)] if check.evidence else []
        # Not wrapped, so that a command can be copied.
        lines += [f"{indent}Next: {one_line(check.next)}"] if check.next else []
    return "\n".join(lines)


def _render(table: Table) -> str:
    """Columns that the window cannot hold go on below."""
    texts = [
        [f"{cell.text}{'*' * cell.bold}{cell.mark} {cell.interval}".rstrip() for cell in row]
        for row in table.rows
    ]
    names, *columns = map(_padded, zip(table.header, *texts, strict=True))
    parts = [names]
    for column in columns:
        if parts[-1] is not names and _width(parts[-1][0] + GAP + column[0]) > _window():
            parts.append(names)
        parts[-1] = [left + GAP + right for left, right in zip(parts[-1], column, strict=True)]
    grids = ["\n".join(line.rstrip() for line in part) for part in parts]
    return _wrap(table.caption) + "\n" + "\n\n".join(grids)


def _padded(column: Sequence[str]) -> list[str]:
    texts = list(map(_plain, column))
    width = max(map(_width, texts))
    return [text + " " * (width - _width(text)) for text in [texts[0], "-" * width, *texts[1:]]]


def _plain(text: str) -> str:
    for symbol, spelling in PLAIN.items():
        text = text.replace(symbol, spelling)
    return one_line(text)


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def _window() -> int:
    return shutil.get_terminal_size((120, 24)).columns


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(
        _plain(text),
        _window(),
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
