"""Tables for the terminal."""

import shutil
import textwrap
import unicodedata
from collections.abc import Sequence

from robench.report.caveats import THIN, UNRELIABLE, warnings
from robench.report.escaping import one_line
from robench.report.loading import repeat_key
from robench.report.study import RunGroup, arrange
from robench.report.tables import terminal_tables
from robench.report.tabulation import BOLD_NOTE, Table
from robench.spec.norms import NORM_NAMES, norm_symbol
from robench.store import Check, Run
from robench.store.privacy import public

# Our own symbols, spelt so that a log in any encoding can take them.
PLAIN = {
    **{norm_symbol(norm): norm.capitalize() for norm in NORM_NAMES},
    "ε=": "eps=",
    "∞": "inf",
    **dict(zip("₀₁₂₃₄₅₆₇₈₉", "0123456789", strict=True)),
    THIN: "^",
    UNRELIABLE: "!",
    "±": "+-",
    "“": '"',
    "”": '"',
}
GAP = "  "


def terminal_table(runs: Sequence[Run], asked: Sequence[Run] | None = None) -> str:
    return tables_of(asked_for(arrange(runs), asked) if asked else arrange(runs))


def asked_for(groups: list[RunGroup], asked: Sequence[Run]) -> list[RunGroup]:
    """Only these runs, at their own radii, but with the worst case over all."""
    keys = {repeat_key(public(run.manifest)) for run in asked}
    radii = {radius for run in asked for radius in run.manifest.eps}
    groups = [one.only(lambda curve: repeat_key(curve.manifest) in keys, radii) for one in groups]
    return [group for group in groups if group.curves] or arrange(asked)


def tables_of(groups: list[RunGroup], more: Sequence[Table] = ()) -> str:
    last = dict.fromkeys(note for group in groups for note in warnings(group))
    return as_text([*terminal_tables(groups), *more], list(last))


def as_text(tables: Sequence[Table], last: Sequence[str] = ()) -> str:
    """The grids, then their notes, then `last`, where the eye lands."""
    notes = dict.fromkeys(note for table in tables for note in table.all_notes)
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
        [
            f"{cell.text}{'*' * cell.bold}{cell.mark} {cell.spread or cell.interval}".rstrip()
            for cell in row
        ]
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
